"""SAC on features, shared by every method that the paper builds on it."""

import math
from collections.abc import Sequence

from pydantic import PositiveFloat, PositiveInt, field_validator
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase, TensorDictSequential
from torch import Tensor, nn
from torchrl.objectives import SoftUpdate

from rotoc_torchrl.agents.base import Metrics
from rotoc_torchrl.agents.optim import Adam
from rotoc_torchrl.agents.pixels import PixelSettings
from rotoc_torchrl.modules import make_actor, make_qvalue
from rotoc_torchrl.objectives.sac import PixelSACLoss
from rotoc_torchrl.schema import Rate


class ActorCriticSettings(PixelSettings):
    critic_lr: Rate
    critic_tau: Rate
    actor_lr: Rate
    actor_every: PositiveInt
    log_std_bounds: tuple[float, float]
    temperature: PositiveFloat
    temperature_lr: Rate
    encoder_tau: Rate
    target_every: PositiveInt

    @field_validator("log_std_bounds")
    @classmethod
    def _ordered(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] >= bounds[1]:
            raise ValueError("the lower bound must come first")
        return bounds

    @property
    def period(self) -> int:
        return math.lcm(self.actor_every, self.target_every)


class SoftActorCritic(nn.Module):
    """The actor, two Q-functions and the temperature, with `SACLoss` and their optimisers.

    The Q-functions read `"features"` and the actor reads `"actor_input"`, so that under `"next"`
    one can have target features and the other online ones.

    Args:
        actor_trunk: what the actor puts its input through, if anything.
        critic_trains: the modules below the Q-functions that the critic's loss trains too.
    """

    def __init__(
        self,
        settings: ActorCriticSettings,
        action_dim: int,
        actor_trunk: nn.Module | None = None,
        critic_trains: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        sizes = (settings.feature_dim, action_dim, settings.hidden_dim)
        self.actor = make_actor(*sizes, settings.log_std_bounds, actor_trunk, "actor_input")
        # A list keeps the networks' initial weights; a single network would be drawn again.
        self.loss = PixelSACLoss(
            self.actor,
            [make_qvalue(*sizes), make_qvalue(*sizes)],
            loss_function="l2",
            alpha_init=settings.temperature,
            target_entropy=-float(action_dim),
        )
        self.loss.make_value_estimator(gamma=settings.discount**settings.n_step)
        self.loss.target_entropy  # noqa: B018 (registers its buffer now, so that checkpoints match)
        self.target_updater = SoftUpdate(self.loss, tau=settings.critic_tau)
        self.critic_optimizer = Adam(
            [self.loss.qvalue_network_params, *critic_trains], settings.critic_lr
        )
        self.actor_optimizer = Adam([self.actor], settings.actor_lr)
        self.temperature_optimizer = Adam([self.loss.log_alpha], settings.temperature_lr)

    def policy(self, encoder: nn.Module) -> TensorDictModuleBase:
        """The actor on top of `encoder`, from `"pixels"` to `"action"`."""
        encode = TensorDictModule(encoder, ["pixels"], ["actor_input"])
        return TensorDictSequential(encode, self.actor, selected_out_keys=["action"])

    def critic_loss(self, transitions: TensorDictBase) -> Tensor:
        return self.loss.qvalue_v2_loss(transitions)[0]

    def update_actor(self, states: TensorDictBase, penalty: Tensor | float = 0.0) -> Metrics:
        """One step of the actor, on its loss plus `penalty`, and one of the temperature."""
        # Detached, or the actor's loss would reach the encoder through the Q-functions' input.
        loss_actor, metadata = self.loss.actor_loss(
            states.select("features", "actor_input").detach()
        )
        self.actor_optimizer.minimise(loss_actor + penalty)
        loss_alpha = self.loss.alpha_loss(metadata["log_prob"]).mean()
        self.temperature_optimizer.minimise(loss_alpha)
        return {
            "loss_actor": loss_actor,
            "loss_alpha": loss_alpha,
            "alpha": self.loss.log_alpha.exp(),
            "entropy": -metadata["log_prob"].mean(),
        }
