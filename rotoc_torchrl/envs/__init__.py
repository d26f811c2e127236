"""Pixel environments and their backgrounds. MuJoCo loads only when an environment is made."""

from rotoc_torchrl import _torchrl  # noqa: F401
from rotoc_torchrl.envs.backgrounds import NoiseBackground, VideoBackground
from rotoc_torchrl.envs.control import ControlEnv
from rotoc_torchrl.envs.pixels import PixelEnv, make_env

__all__ = ["ControlEnv", "NoiseBackground", "PixelEnv", "VideoBackground", "make_env"]
