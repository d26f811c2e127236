"""Decoding clips into the fixed pool of frames that a video background plays."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from torch import Tensor

from rotoc_torchrl.envs.clips import Clip
from rotoc_torchrl.errors import RotocError


@dataclass(frozen=True)
class FramePool:
    """uint8 `frames` `[N, 3, H, W]`, and how many opening frames each clip gave, in order."""

    frames: Tensor
    sources: list[tuple[Path, int]]
    _copies: dict[torch.device, Tensor] = field(default_factory=dict, repr=False)

    def frames_on(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            self._copies[device] = self.frames.to(device)
        return self._copies[device]

    def describe(self) -> dict[str, Any]:
        return {
            "clips": [{"path": str(path), "frames": count} for path, count in self.sources],
            "sha256": hashlib.sha256(self.frames.numpy().data).hexdigest(),
        }


def read_pool(clips: Sequence[Clip], size: int, height: int, width: int, seed: int) -> FramePool:
    """Shuffle the clips and join them until there are `size` frames. The rest are never opened."""
    frames: list[np.ndarray] = []
    sources = []
    for clip in random.Random(seed).sample(clips, len(clips)):
        decoded = (frame for file in clip.files for frame in read_frames(file, height, width))
        taken = list(islice(decoded, size - len(frames)))
        frames += taken
        sources.append((clip.path, len(taken)))
        if len(frames) == size:
            break
    return FramePool(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2).contiguous(), sources)


def read_frames(path: Path, height: int, width: int) -> Iterator[np.ndarray]:
    """The upright RGB frames `[height, width, 3]` of a video or an image, resized whole."""
    found = False
    try:
        # An open file keeps FFmpeg from reading "%d" or "name:" in a path as a pattern or a URL.
        with path.open("rb") as file, av.open(file, "r") as container:
            if isinstance(stream := container.streams.best("video"), av.VideoStream):
                stream.codec_context.thread_type = "AUTO"
                # One reformatter keeps the scaler's tables from frame to frame.
                scaler = av.video.reformatter.VideoReformatter()
                for frame in container.decode(stream):
                    turns = round(frame.rotation / 90)
                    size = (height, width) if turns % 2 else (width, height)
                    resized = scaler.reformat(frame, *size, "rgb24", interpolation="BILINEAR")
                    found = True
                    yield np.rot90(resized.to_ndarray(), turns)
    except (av.FFmpegError, OSError) as error:
        raise RotocError(f"cannot read the clip {path}: {error.strerror}") from error
    if not found:
        raise RotocError(f"cannot read the clip {path}: it holds no video frames")
