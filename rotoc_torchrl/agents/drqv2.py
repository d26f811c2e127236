"""DrQ-v2: n-step DDPG from shifted pixels, with exploration noise on a schedule."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.objectives import SoftUpdate

from rotoc_torchrl.agents.base import Context, Metrics
from rotoc_torchrl.agents.optim import Adam
from rotoc_torchrl.agents.pixels import PixelAgent, PixelSettings, collapse_metrics
from rotoc_torchrl.modules import heads, make_trunk, mlp
from rotoc_torchrl.objectives.drqv2 import DrQV2Loss, TwinCritic
from rotoc_torchrl.schema import Rate


class DrQV2Settings(PixelSettings):
    critic_lr: Rate
    actor_lr: Rate
    critic_tau: Rate
    noise_start: NonNegativeFloat
    noise_end: NonNegativeFloat
    noise_decisions: PositiveInt
    noise_clip: NonNegativeFloat


class ActionNoise(nn.Module):
    """Adds Gaussian noise while exploring. It follows `std` as that tensor changes."""

    std: Tensor

    def __init__(self, std: Tensor) -> None:
        super().__init__()
        self.register_buffer("std", std)

    def forward(self, action: Tensor) -> Tensor:
        return heads.sample(action, self.std).clamp(-1, 1) if heads.exploring() else action


class DrQV2Agent(PixelAgent):
    Settings = DrQV2Settings
    settings: DrQV2Settings

    def __init__(self, settings: DrQV2Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.convolutions = self.make_convolutions()
        size, width = self.convolutions.out_features, settings.hidden_dim
        self.actor = nn.Sequential(
            make_trunk(size, settings.feature_dim, tanh=True),
            mlp(settings.feature_dim, width, width, context.action_dim),
            nn.Tanh(),
        )
        self.loss = DrQV2Loss(
            self.actor,
            TwinCritic(size, context.action_dim, settings.feature_dim, width),
            discount=settings.discount**settings.n_step,
            noise_std=self.noise_std(0),
            noise_clip=settings.noise_clip,
        )
        self.target_updater = SoftUpdate(self.loss, tau=settings.critic_tau)
        self.critic_optimizer = Adam([self.convolutions, self.loss.critic], settings.critic_lr)
        self.actor_optimizer = Adam([self.actor], settings.actor_lr)

    def policy(self) -> TensorDictModuleBase:
        network = nn.Sequential(self.convolutions, self.actor, ActionNoise(self.loss.noise_std))
        return TensorDictModule(network, ["pixels"], ["action"])

    def represent(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"c": self.loss.critic.module.trunk(self.convolutions(pixels))}

    def noise_std(self, index: int) -> float:
        """The schedule at update `index`. It counts decisions, the warm-up's included."""
        settings = self.settings
        decisions = self.context.warmup_decisions + index * self.context.update_every
        elapsed = min(1.0, decisions / settings.noise_decisions)
        return settings.noise_start + elapsed * (settings.noise_end - settings.noise_start)

    def schedule(self, index: int) -> None:
        self.loss.noise_std.fill_(self.noise_std(index))

    def period(self) -> int:
        return 1

    def update(self, chunks: TensorDictBase, index: int) -> Metrics:
        transitions = self.first_transitions(chunks, chunks["next", "reward"])
        transitions["features"] = features = self.convolutions(self.shift(chunks["pixels"][:, 0]))
        with torch.no_grad():
            last = self.shift(chunks["next", "pixels"][:, self.settings.n_step - 1])
            transitions["next", "features"] = self.convolutions(last)

        loss_critic = self.loss.critic_loss(transitions)
        self.critic_optimizer.minimise(loss_critic)
        loss_actor = self.loss.actor_loss(transitions)
        self.actor_optimizer.minimise(loss_actor)
        self.target_updater.step()
        return {
            "loss_critic": loss_critic,
            "loss_actor": loss_actor,
            "noise_std": self.loss.noise_std,
            **collapse_metrics(features, self.loss.critic.module.trunk(features.detach())),
        }
