"""Frame storage, the chunk sampler and the random shift."""

from rotoc_torchrl import _torchrl  # noqa: F401
from rotoc_torchrl.replay.buffer import FrameReplay
from rotoc_torchrl.replay.sampler import ChunkSampler
from rotoc_torchrl.replay.shift import RandomShift

__all__ = ["ChunkSampler", "FrameReplay", "RandomShift"]
