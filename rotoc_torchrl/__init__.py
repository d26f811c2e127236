"""ROTOC on TorchRL: SAC from pixels with a loss that keeps what is predictable along a rollout."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rotoc_torchrl.envs import NoiseBackground, VideoBackground, make_env
    from rotoc_torchrl.objectives import ROTOCLoss
    from rotoc_torchrl.replay import ChunkSampler, RandomShift
    from rotoc_torchrl.training.evaluation import evaluate
    from rotoc_torchrl.training.loading import load_policy

__version__ = "0.4.5"
__all__ = [
    "ChunkSampler",
    "NoiseBackground",
    "ROTOCLoss",
    "RandomShift",
    "VideoBackground",
    "evaluate",
    "load_policy",
    "make_env",
]

# Names load on first use, so that `rotoc --help` does not wait for torch.
_HOMES = {
    "ChunkSampler": "replay",
    "NoiseBackground": "envs",
    "ROTOCLoss": "objectives",
    "RandomShift": "replay",
    "VideoBackground": "envs",
    "evaluate": "training.evaluation",
    "load_policy": "training.loading",
    "make_env": "envs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module(f"{__name__}._torchrl")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
