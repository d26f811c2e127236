"""How much of the true state, and of the background, a linear map reads from a representation."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from tqdm import tqdm

from rotoc_torchrl.analysis import figures, output
from rotoc_torchrl.analysis.probes import data
from rotoc_torchrl.analysis.statistics import Summary
from rotoc_torchrl.training.folder import RunFolder

TARGETS = ("state", "background")
GRID = 4


def readout(sources: data.Sources, options: data.ProbeOptions) -> None:
    """Score c and the mean of z of each run, on the replay of `options.data` or else on its own."""
    runs = data.open_runs(sources, options, shared_data=False)
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    rows = []
    for run in tqdm(runs, "runs"):
        source = options.data or run.source
        episodes, agent = data.read_episodes(source, options), options.agent(run)
        targets = {"state": [data.states_of(episode) for episode in episodes]}
        if RunFolder(source).config().setting != "standard":
            targets["background"] = [background_colours(episode["frame"]) for episode in episodes]
        encoded = [data.represent(agent, data.observations(episode, agent)) for episode in episodes]
        for name in sorted({"c", "z"} & encoded[0].keys()):
            for target, values in targets.items():
                score = explained_variance([each[name] for each in encoded], values)
                scores[f"{data.name_of(run, runs)}: {name}"][target].append(score)
                rows.append([str(run.source), run.method, run.seed, name, target, round(score, 4)])

    header = ["run", "method", "seed", "representation", "target", "r2"]
    output.Table("readout-runs", "", header, rows).write_csv(options.out)
    summaries = {
        label: {t: Summary.of(v) for t, v in each.items()} for label, each in scores.items()
    }
    output.Table(
        "readout",
        f"Held-out R² of a linear read-out, in the replay of {options.data or 'each run'}: "
        "mean ± standard error.",
        ["representation", *TARGETS],
        [
            [label, *(s[t].text(2) if t in s else "–" for t in TARGETS)]
            for label, s in summaries.items()
        ],
    ).write(options.out)

    labels = list(summaries)
    with output.styled():
        figure, (panel,) = figures.panels(["linear read-out"], labels, labels)
        for place, (label, each) in enumerate(summaries.items()):
            for target, (_, mean, sem) in each.items():
                x = TARGETS.index(target) + 0.8 * ((place + 0.5) / len(labels) - 0.5)
                panel.bar(
                    x, mean, 0.8 / len(labels), yerr=sem, color=figures.look(label, labels)["color"]
                )
        panel.set(
            xticks=range(len(TARGETS)), xticklabels=TARGETS, ylabel="held-out R²", ylim=(None, 1)
        )
        output.save_figure(figure, options.out, "readout")


def background_colours(frames: Tensor) -> Tensor:
    """The median colour of each cell of a 4 x 4 grid. A thin body barely moves it."""
    side = frames.shape[-1] // GRID
    cells = frames.unfold(2, side, side).unfold(3, side, side)[:, :, :GRID, :GRID]
    return cells.flatten(-2).median(-1).values.flatten(1).float()


def explained_variance(codes: Sequence[Tensor], targets: Sequence[Tensor]) -> float:
    """R² of a ridge regression on the last fifth of the episodes, averaged over the targets."""
    x, x_test = (torch.cat(list(part)).double().numpy() for part in data.hold_out(codes))
    y, y_test = (torch.cat(list(part)).double().numpy() for part in data.hold_out(targets))
    varying = y_test.std(0) > 1e-6
    if not varying.any():
        return np.nan
    model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 5, 9))).fit(x, y[:, varying])
    return float(r2_score(y_test[:, varying], model.predict(x_test)))
