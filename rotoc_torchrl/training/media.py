"""Pictures and clips of what the agent sees."""

import io
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import files

CLIP_SUFFIXES = (".gif", ".mp4")
FRAMES_PER_SECOND = 25
SMALLEST_SIDE = 192


def require_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise RotocError(f"{path} must end in {' or '.join(suffixes)}")


def write_clip(path: Path, frames: Sequence[Tensor]) -> None:
    """uint8 `[3, H, W]` frames as a GIF or an MP4."""
    require_suffix(path, CLIP_SUFFIXES)
    data = io.BytesIO()
    images = (Image.fromarray(_enlarge(frame)) for frame in frames)
    if path.suffix.lower() == ".gif":
        duration = 1000 // FRAMES_PER_SECOND
        next(images).save(
            data, "GIF", save_all=True, append_images=images, duration=duration, loop=0
        )
    else:
        with av.open(data, "w", format="mp4") as container:
            height, width = _enlarge(frames[0]).shape[:2]
            stream = container.add_stream("h264", FRAMES_PER_SECOND, width=width, height=height)
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
            container.mux(stream.encode())
    files.write_atomically(path, data.getvalue())


def write_grid(path: Path, rows: Sequence[Sequence[Tensor]]) -> None:
    """Rows of frames as one PNG, with white gutters."""
    tiles = [
        [np.pad(_enlarge(f), ((2, 2), (2, 2), (0, 0)), constant_values=255) for f in row]
        for row in rows
    ]
    data = io.BytesIO()
    Image.fromarray(np.vstack([np.hstack(row) for row in tiles])).save(data, "PNG")
    files.write_atomically(path, data.getvalue())


def write_curve(
    path: Path, title: str, steps: Sequence[int], returns: Sequence[float], label: str
) -> None:
    """Each episode's return as a dot, and their mean at each step as a line."""
    from matplotlib.figure import Figure

    x, y = np.array(steps), np.array(returns)
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, y, ".", color="C0", alpha=0.3)
    axes.plot(np.unique(x), [y[x == step].mean() for step in np.unique(x)], color="C0")
    axes.set(xlabel="simulator steps", ylabel=label, xlim=(0, None))
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.grid(alpha=0.3)
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=150)
    files.write_atomically(path, data.getvalue())


def _enlarge(frame: Tensor) -> np.ndarray:
    """Whole pixels, repeated an even number of times: H.264 needs even sides."""
    factor = 2 * -(-SMALLEST_SIDE // (2 * frame.shape[-1]))
    return torch.movedim(frame, 0, -1).numpy().repeat(factor, 0).repeat(factor, 1)
