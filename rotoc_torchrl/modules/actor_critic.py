"""SAC's actor and Q-functions, on features."""

from tensordict.nn import InteractionType, TensorDictModule
from torch import Tensor, nn
from torchrl.modules import ProbabilisticActor, TanhNormal

from rotoc_torchrl.modules.layers import mlp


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
        distribution_class=TanhNormal,
        distribution_kwargs={"safe_tanh": False},
        default_interaction_type=InteractionType.DETERMINISTIC,
    )


def make_qvalue(feature_dim: int, action_dim: int, hidden_dim: int = 1024) -> TensorDictModule:
    """Q(c, a): `"features"` and `"action"` to `"state_action_value"`."""
    network = mlp(feature_dim + action_dim, hidden_dim, hidden_dim, 1)
    return TensorDictModule(network, ["features", "action"], ["state_action_value"])
