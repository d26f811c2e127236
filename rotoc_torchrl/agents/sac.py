"""SAC from pixels: ROTOC's encoder, trained by the critic alone."""

from typing import ClassVar, Literal

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import SoftUpdate

from rotoc_torchrl.agents.actor_critic import ActorCriticSettings, SoftActorCritic
from rotoc_torchrl.agents.base import Context, Metrics
from rotoc_torchrl.agents.pixels import PixelAgent, collapse_metrics
from rotoc_torchrl.modules import PixelEncoder, make_trunk
from rotoc_torchrl.objectives import MomentumEncoderLoss


class SACSettings(ActorCriticSettings):
    actor_input: Literal["own_trunk", "shared"]


class SACAgent(PixelAgent):
    """Also the base of the agents that add a representation loss to it."""

    Settings: ClassVar[type[SACSettings]] = SACSettings
    settings: SACSettings

    def __init__(self, settings: SACSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.encoder = PixelEncoder(self.make_convolutions(), settings.feature_dim)
        self.own_trunk = settings.actor_input == "own_trunk"
        conv_size = self.encoder.convolutions.out_features
        trunk = make_trunk(conv_size, settings.feature_dim) if self.own_trunk else None
        self.sac = SoftActorCritic(settings, context.action_dim, trunk, [self.encoder])
        self.representation = self.make_representation()
        self.momentum = SoftUpdate(self.representation, tau=settings.encoder_tau)

    def make_representation(self) -> MomentumEncoderLoss:
        return MomentumEncoderLoss(self.encoder)

    def policy(self) -> TensorDictModuleBase:
        return self.sac.policy(self.encoder.convolutions if self.own_trunk else self.encoder.module)

    def period(self) -> int:
        return self.settings.period

    def represent(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"c": self.encoder.module(pixels)}

    def update(self, chunks: TensorDictBase, index: int) -> Metrics:
        first = self.encode(chunks["pixels"][:, 0])
        transitions = self.first_transitions(chunks, chunks["next", "reward"]).update(first)
        transitions["next"].update(self.encode_bootstrap(chunks))

        loss_critic = self.sac.critic_loss(transitions)
        self.sac.critic_optimizer.minimise(loss_critic)
        return {"loss_critic": loss_critic, **self.update_actor_and_targets(transitions, index)}

    def encode(self, pixels: Tensor) -> TensorDictBase:
        """Shift the observations, and encode them with the online encoder."""
        return self._encode_shifted(self.shift(pixels))

    @torch.no_grad()
    def encode_bootstrap(self, chunks: TensorDictBase) -> TensorDictBase:
        """The state n steps on: online features for the actor, target features for the critic."""
        pixels = self.shift(chunks["next", "pixels"][:, self.settings.n_step - 1])
        return self._encode_shifted(pixels).set("features", self.encode_target(pixels))

    def encode_target(self, shifted: Tensor) -> Tensor:
        observations = TensorDict(pixels=shifted, batch_size=shifted.shape[:-3])
        return self.representation.target_features(observations)

    def _encode_shifted(self, pixels: Tensor) -> TensorDictBase:
        conv_features = self.encoder.convolutions(pixels)
        features = self.encoder.trunk(conv_features)
        return TensorDict(
            conv_features=conv_features,
            features=features,
            actor_input=(conv_features if self.own_trunk else features).detach(),
            batch_size=pixels.shape[:-3],
        )

    def update_actor_and_targets(self, transitions: TensorDictBase, index: int) -> Metrics:
        """The steps that run on every n-th update only."""
        metrics = {}
        if index % self.settings.actor_every == 0:
            metrics = self.sac.update_actor(transitions)
            metrics |= collapse_metrics(transitions["conv_features"], transitions["features"])
        if index % self.settings.target_every == 0:
            self.sac.target_updater.step()
            self.momentum.step()
        return metrics
