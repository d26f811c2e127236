"""What the training loop needs from an algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.schema import Schema

Metrics = dict[str, Tensor]


@dataclass(frozen=True)
class Context:
    """What an agent is told about its run."""

    observation_shape: tuple[int, int, int]
    action_dim: int
    chunk_length: int
    warmup_decisions: int = 0
    update_every: int = 1
    conv_dtype: torch.dtype = torch.float32


class Agent(nn.Module):
    """An algorithm. A subclass takes `(settings, context)` and writes `policy` and `update`.

    A checkpoint holds every parameter and buffer, and every torch optimiser that is an attribute
    of the agent or of a submodule. Keep all state there, and draw from the global generators: the
    run then resumes exactly. The constructor runs with the run's device as torch's default.
    """

    Settings: ClassVar[type[Schema]] = Schema
    """The types and ranges of the `agent.*` keys."""

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        self.context = context

    def policy(self) -> TensorDictModuleBase:
        """`"pixels"` to `"action"` in [-1, 1]. It explores under `ExplorationType.RANDOM` alone."""
        raise NotImplementedError

    def update(self, chunks: TensorDictBase, index: int) -> Metrics:
        """Take gradient step number `index` on `[B, L]` chunks, and return scalars to log."""
        raise NotImplementedError

    def schedule(self, index: int) -> None:
        """Write into buffers whatever follows a schedule. It runs before update number `index`."""

    def period(self) -> int:
        """An n for which `update` runs the same operations at `index` and at `index + n`.

        `compile` and `cuda_graphs` record n updates, and from then on run none of their Python.
        """
        raise RotocError(
            f"{type(self).__name__} has no period(), which compile and cuda_graphs need"
        )

    def memory(self) -> dict[str, int]:
        """The vectors that a recurrent policy reads and rewrites at each step, with their sizes."""
        return {}

    def represent(self, pixels: Tensor) -> dict[str, Tensor]:
        """For the probes: the features `"c"`, and the mean `"z"` and `"z_scale"` of any latent."""
        raise RotocError(f"{type(self).__name__} has no represent(), which the probes need")

    def weights(self) -> dict[str, Tensor]:
        """Every parameter and buffer, target networks included, by name."""
        named = (*self.named_parameters(), *self.named_buffers())
        return {name: tensor.data for name, tensor in named}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Copy `weights` in place, so that optimisers and target updaters keep their tensors."""
        own = self.weights()
        for name in own.keys() | weights.keys():
            if name not in own or name not in weights or own[name].shape != weights[name].shape:
                raise RotocError(f"the stored weights do not fit the run's config, at {name}")
        for name, tensor in own.items():
            tensor.copy_(weights[name])

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in self.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, torch.optim.Optimizer)
        }
