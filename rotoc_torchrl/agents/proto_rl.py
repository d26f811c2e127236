"""Proto-RL without its pre-training phase: both of its losses run from the first update."""

import math

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.objectives import SoftUpdate

from rotoc_torchrl.agents.actor_critic import ActorCriticSettings, SoftActorCritic
from rotoc_torchrl.agents.base import Context, Metrics
from rotoc_torchrl.agents.optim import Adam, step_together
from rotoc_torchrl.agents.pixels import PixelAgent, collapse_metrics
from rotoc_torchrl.modules import make_trunk
from rotoc_torchrl.modules.layers import linear
from rotoc_torchrl.objectives import MomentumEncoderLoss
from rotoc_torchrl.objectives.proto import ProtoLoss
from rotoc_torchrl.schema import Rate


class ProtoSettings(ActorCriticSettings):
    projection_dim: PositiveInt
    predictor_dim: PositiveInt
    prototypes: PositiveInt
    softmax_temperature: PositiveFloat
    queue_size: PositiveInt
    neighbour: PositiveInt
    intrinsic_weight: NonNegativeFloat
    aux_lr: Rate
    aux_every: PositiveInt
    critic_trains_convolutions: bool


class ProtoAgent(PixelAgent):
    Settings = ProtoSettings
    settings: ProtoSettings

    def __init__(self, settings: ProtoSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.convolutions = self.make_convolutions()
        size = self.convolutions.out_features
        self.projector = linear(size, settings.projection_dim)
        encoder = nn.Sequential(self.convolutions, self.projector)
        self.representation = ProtoLoss(
            TensorDictModule(encoder, ["pixels"], ["features"]),
            settings.projection_dim,
            hidden_dim=settings.predictor_dim,
            prototypes=settings.prototypes,
            temperature=settings.softmax_temperature,
            queue_size=settings.queue_size,
            neighbour=settings.neighbour,
        )
        self.momentum = SoftUpdate(self.representation, tau=settings.encoder_tau)
        self.aux_optimizer = Adam([self.representation], settings.aux_lr)

        # The two Q-functions share a trunk, whose target moves with theirs.
        trunk = TensorDictModule(make_trunk(size, settings.feature_dim), ["conv"], ["features"])
        self.critic_trunk = MomentumEncoderLoss(trunk)
        self.trunk_updater = SoftUpdate(self.critic_trunk, tau=settings.critic_tau)
        below = [trunk, self.convolutions] if settings.critic_trains_convolutions else [trunk]
        actor_trunk = make_trunk(size, settings.feature_dim)
        self.sac = SoftActorCritic(settings, context.action_dim, actor_trunk, below)

    def policy(self) -> TensorDictModuleBase:
        return self.sac.policy(self.convolutions)

    def period(self) -> int:
        return math.lcm(self.settings.period, self.settings.aux_every)

    def represent(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"c": self.projector(self.convolutions(pixels))}

    def update(self, chunks: TensorDictBase, index: int) -> Metrics:
        settings, loss = self.settings, self.representation
        trains_prototypes = index % settings.aux_every == 0
        with torch.set_grad_enabled(trains_prototypes or settings.critic_trains_convolutions):
            first = self.convolutions(self.shift(chunks["pixels"][:, 0]))
        with torch.no_grad():
            next_pixels = self.shift(chunks["next", "pixels"])
            following = self.convolutions(next_pixels)
            bonus = loss.entropy_reward(self.projector(following))

        reward = chunks["next", "reward"] + settings.intrinsic_weight * bonus
        transitions = self.first_transitions(chunks, reward)
        seen = first if settings.critic_trains_convolutions else first.detach()
        transitions["features"] = self.critic_trunk.online_features(TensorDict(conv=seen))
        transitions["actor_input"] = first
        last = following[:, settings.n_step - 1]
        transitions["next", "features"] = self.critic_trunk.target_features(TensorDict(conv=last))
        transitions["next", "actor_input"] = last
        metrics = {"loss_critic": self.sac.critic_loss(transitions), "bonus": bonus.mean()}

        objectives = [(self.sac.critic_optimizer, metrics["loss_critic"])]
        if trains_prototypes:
            target = loss.target_features(TensorDict(pixels=next_pixels[:, 0]))
            pairs = TensorDict(features=self.projector(first), next={"features": target})
            metrics |= loss.feature_loss(pairs.auto_batch_size_(1))
            objectives.append((self.aux_optimizer, metrics["loss_proto"]))
        step_together(*objectives)
        if trains_prototypes:
            loss.normalise_prototypes()
            self.momentum.step()

        if index % settings.actor_every == 0:
            metrics |= self.sac.update_actor(transitions)
            metrics |= collapse_metrics(first, transitions["features"])
        if index % settings.target_every == 0:
            self.sac.target_updater.step()
            self.trunk_updater.step()
        return metrics
