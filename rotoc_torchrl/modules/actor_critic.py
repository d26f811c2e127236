"""SAC's actor and Q-functions, on features."""

import math
from collections.abc import Sequence

import torch
from tensordict.nn import InteractionType, TensorDictModule
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional as F
from torchrl.modules import ProbabilisticActor

from rotoc_torchrl.modules.layers import mlp


class SquashedNormal(Distribution):
    """tanh of a diagonal Gaussian.

    TorchRL's `TanhNormal` reads its bounds back from the device each time it is built, which
    stalls a GPU three times in every update.
    """

    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)
        self.loc, self.scale = loc, scale

    @property
    def deterministic_sample(self) -> Tensor:
        return self.loc.tanh()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample_and_log_prob(sample_shape)[0]

    def rsample_and_log_prob(self, sample_shape: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
        noise = torch.randn_like(self.loc.expand(*sample_shape, *self.loc.shape))
        raw = self.loc + self.scale * noise
        # log(1 - tanh²), in a form that stays finite where tanh saturates.
        log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
        log_density = -noise.square() / 2 - self.scale.log() - math.log(2 * math.pi) / 2
        return raw.tanh(), (log_density - log_slope).sum(-1)


class SquashedLogStd(nn.Module):
    """Splits outputs into a mean and a standard deviation whose log is squashed into `bounds`."""

    def __init__(self, bounds: tuple[float, float]) -> None:
        super().__init__()
        self.low, self.high = bounds

    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        loc, raw = outputs.chunk(2, -1)
        return loc, (self.low + (self.high - self.low) * (raw.tanh() + 1) / 2).exp()


def make_actor(
    feature_dim: int,
    action_dim: int,
    hidden_dim: int = 1024,
    log_std_bounds: tuple[float, float] = (-10, 2),
    trunk: nn.Module | None = None,
    in_key: str = "features",
) -> ProbabilisticActor:
    """A tanh-Gaussian policy on `in_key`, read through `trunk` if there is one."""
    network = nn.Sequential(
        trunk or nn.Identity(),
        mlp(feature_dim, hidden_dim, hidden_dim, 2 * action_dim),
        SquashedLogStd(log_std_bounds),
    )
    return ProbabilisticActor(
        TensorDictModule(network, [in_key], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=SquashedNormal,
        default_interaction_type=InteractionType.DETERMINISTIC,
    )


def make_qvalue(feature_dim: int, action_dim: int, hidden_dim: int = 1024) -> TensorDictModule:
    """Q(c, a): `"features"` and `"action"` to `"state_action_value"`."""
    network = mlp(feature_dim + action_dim, hidden_dim, hidden_dim, 1)
    return TensorDictModule(network, ["features", "action"], ["state_action_value"])
