"""Observations laid out by the t-SNE of their representations (paper, Fig. 7 and F.1 to F.4)."""

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.manifold import TSNE
from torch import Tensor
from tqdm import tqdm

from rotoc_torchrl.analysis import output
from rotoc_torchrl.analysis.probes import data

COLUMNS, ROWS = 20, 15
PERPLEXITY = 30


def embedding(sources: data.Sources, options: data.ProbeOptions) -> None:
    """Draw c and the mean of z of each run, for the same observations of one replay."""
    runs = data.open_runs(sources, options, shared_data=True)
    episodes = data.read_episodes(options.data or runs[0].source, options)
    places = [(k, t) for k, episode in enumerate(episodes) for t in range(len(episode))]
    order = np.random.default_rng(options.seed).permutation(len(places))
    chosen = [places[i] for i in order[: COLUMNS * ROWS]]
    for number, run in enumerate(tqdm(runs, "runs")):
        agent = options.agent(run)
        pixels = torch.stack([data.observations(episodes[k], agent)[t].clone() for k, t in chosen])
        for name, codes in data.represent(agent, pixels).items():
            if name in ("c", "z"):
                cells = arrange(codes.numpy(), options.seed)
                title = f"{data.name_of(run, runs)}, seed {run.seed}: t-SNE of {name}"
                stem = f"embedding-{number}-{output.slug(run.source.resolve().name)}-{name}"
                with output.styled():
                    output.save_figure(_draw(pixels[:, -3:], cells, title), options.out, stem)


def arrange(codes: np.ndarray, seed: int = 0) -> np.ndarray:
    """A distinct (row, column) of the grid for each code, as near as can be to its t-SNE place."""
    perplexity = min(PERPLEXITY, (len(codes) - 1) / 3)
    points = TSNE(perplexity=perplexity, init="random", random_state=seed).fit_transform(codes)
    points = (
        (points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-9) * [ROWS - 1, COLUMNS - 1]
    )
    grid = np.indices((ROWS, COLUMNS)).reshape(2, -1).T
    return grid[linear_sum_assignment(cdist(points, grid, "sqeuclidean"))[1]]


def _draw(frames: Tensor, cells: np.ndarray, title: str) -> Figure:
    side = frames.shape[-1] + 1  # with a white gutter
    mosaic = np.full((ROWS, side, COLUMNS, side, 3), 255, np.uint8)
    mosaic[cells[:, 0], 1:, cells[:, 1], 1:] = frames.movedim(1, -1).numpy()
    figure = Figure(figsize=(10.5, 8.2))
    panel = figure.add_subplot(title=title)
    panel.imshow(mosaic.reshape(ROWS * side, COLUMNS * side, 3), interpolation="none")
    panel.set_axis_off()
    return figure
