"""How well a frozen representation predicts its own future (paper, Tables 4, D.1 and D.2)."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional as F
from tqdm import tqdm

from rotoc_torchrl.agents import Adam
from rotoc_torchrl.analysis import figures, output
from rotoc_torchrl.analysis.probes import data
from rotoc_torchrl.analysis.statistics import Summary
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules import heads, mlp
from rotoc_torchrl.training.building import pick_device

HORIZONS = (1, 2, 3, 5)
BATCH_SIZE = 256
CHECK_EVERY = 50


def predictability(sources: data.Sources, options: data.ProbeOptions) -> None:
    """Score z and c of each run, on the replay of `options.data` or else of the first run."""
    runs = data.open_runs(sources, options, shared_data=True)
    replay = options.data or runs[0].source
    episodes = data.read_episodes(replay, options)
    device = pick_device(options.device)
    scores: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    rows = []
    for run in tqdm(runs, "runs"):
        torch.manual_seed(options.seed)
        agent = options.agent(run)
        encoded = [data.represent(agent, data.observations(episode, agent)) for episode in episodes]
        codes = {"c": [each["c"] for each in encoded]}
        if "z" in encoded[0]:
            codes = {"z": [heads.sample(each["z"], each["z_scale"]) for each in encoded], **codes}
        for name, n in tqdm([(name, n) for name in codes for n in HORIZONS], "models", leave=False):
            score = log_likelihood([code.to(device) for code in codes[name]], n, options.updates)
            scores[name, data.name_of(run, runs)][n].append(score)
            rows.append([str(run.source), run.method, run.seed, name, n, round(score, 3)])

    header = ["run", "method", "seed", "representation", "n", "log_likelihood"]
    output.Table("predictability-runs", "", header, rows).write_csv(options.out)
    summaries = {
        key: [Summary.of(by_n[n]) for n in HORIZONS] for key, by_n in sorted(scores.items())
    }
    output.Table(
        "predictability",
        f"Held-out log-likelihood n decisions on, in {replay}: mean ± standard error.",
        ["method", "representation", *(f"n = {n}" for n in HORIZONS)],
        [[method, name, *(s.text(1) for s in row)] for (name, method), row in summaries.items()],
    ).write(options.out)

    names = sorted({name for name, _ in scores}, reverse=True)
    methods = sorted({method for _, method in scores})
    with output.styled():
        figure, axes = figures.panels([f"predicting {name}" for name in names], methods, methods)
        for (name, method), row in summaries.items():
            _, means, errors = zip(*row, strict=True)
            panel = axes[names.index(name)]
            panel.errorbar(
                HORIZONS, means, errors, **figures.look(method, methods) | {"marker": "o"}
            )
            panel.set(xlabel="decisions ahead", ylabel="held-out log-likelihood", xticks=HORIZONS)
        output.save_figure(figure, options.out, "predictability")


def log_likelihood(episodes: Sequence[Tensor], horizon: int, updates: int) -> float:
    """Fit a Gaussian MLP from x_t to x_{t+horizon}, and score it on the last fifth of the episodes.

    A fifth of the others picks the best moment to stop. The score is summed over dimensions.
    """
    rest, held_out = data.hold_out(episodes)
    training, validation, test = (
        _pairs(part, horizon) for part in (*data.hold_out(rest), held_out)
    )
    size = training.shape[-1]
    model = mlp(size, 512, 512, 2 * size).to(training.device)
    optimizer = Adam([model], 1e-3)
    best, best_score = model, -torch.inf
    for update in range(1, updates + 1):
        optimizer.minimise(-_score(model, training[torch.randint(len(training), (BATCH_SIZE,))]))
        if update % CHECK_EVERY == 0 or update == updates:
            with torch.no_grad():
                if (score := _score(model, validation).item()) > best_score:
                    best, best_score = copy.deepcopy(model), score
    with torch.no_grad():
        return _score(best, test).item()


def _pairs(episodes: Sequence[Tensor], horizon: int) -> Tensor:
    pairs = torch.cat([torch.stack([x[:-horizon], x[horizon:]], 1) for x in episodes])
    if len(pairs) == 0:
        raise RotocError(f"the episodes are too short to predict {horizon} decisions ahead")
    return pairs


def _score(model: nn.Module, pairs: Tensor) -> Tensor:
    loc, raw_scale = model(pairs[:, 0]).chunk(2, -1)
    return Normal(loc, F.softplus(raw_scale) + 1e-3).log_prob(pairs[:, 1]).sum(-1).mean()
