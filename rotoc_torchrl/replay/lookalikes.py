"""Groups of frames that look alike, and so mostly share their background."""

import torch
from torch import Tensor
from torch.nn import functional as F

THUMBNAIL_SIDE = 4
THUMBNAIL_SIZE = 3 * THUMBNAIL_SIDE**2
# More candidates make tighter groups, and a slower draw.
MOST_CANDIDATES = 4096


def thumbnails(frames: Tensor) -> Tensor:
    """`[N, 3, H, W]` frames as `[N, 48]` mean colours, in which a small body barely shows."""
    return F.adaptive_avg_pool2d(frames.float(), THUMBNAIL_SIDE).flatten(1)


def candidate_count(available: int, groups: int, size: int) -> int:
    """How many candidates to draw: `size` times a power of two, and enough for every group."""
    fitting = max(1, min(available, MOST_CANDIDATES) // size)
    return size << max(fitting.bit_length() - 1, (groups - 1).bit_length())


def lookalike_groups(points: Tensor, groups: int, size: int) -> Tensor:
    """Indices `[groups, size]` of nearby `points` `[candidate_count(...), D]`.

    The points are halved again and again, along the line between two of them. Either half is as
    likely to be kept, so a point with few neighbours is drawn as often as one with many.
    """
    cells = torch.randperm(len(points)).unsqueeze(0)
    while (members := cells.shape[1]) > size:
        ends = points[cells.gather(1, torch.randint(members, (len(cells), 2)))]
        along = F.embedding(cells, points) @ (ends[:, 0] - ends[:, 1]).unsqueeze(-1)
        halves = cells.gather(1, along.squeeze(-1).argsort(stable=True)).view(-1, 2, members // 2)
        if len(cells) < groups:
            cells = halves.flatten(0, 1)
        else:
            cells = halves[torch.arange(len(cells)), torch.randint(2, (len(cells),))]
    return cells[torch.randperm(len(cells))[:groups]]
