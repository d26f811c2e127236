"""RPC: SAC whose actor reads a latent z, and pays for the information that z carries."""

import torch
from pydantic import PositiveFloat
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.objectives import SoftUpdate

from rotoc_torchrl.agents.actor_critic import ActorCriticSettings, SoftActorCritic
from rotoc_torchrl.agents.base import Context, Metrics
from rotoc_torchrl.agents.optim import Adam
from rotoc_torchrl.agents.pixels import PixelAgent, collapse_metrics, with_latent
from rotoc_torchrl.modules import PixelEncoder, heads
from rotoc_torchrl.objectives.rpc import RPCLoss
from rotoc_torchrl.schema import Rate


class RPCSettings(ActorCriticSettings):
    kl_constraint: PositiveFloat
    dual_init: PositiveFloat
    dual_lr: Rate
    aux_lr: Rate


class Latent(nn.Module):
    """z ~ g(c) while exploring or learning, and its mean otherwise."""

    def __init__(self, stochastic_encoder: nn.Module) -> None:
        super().__init__()
        self.stochastic_encoder = stochastic_encoder

    def forward(self, features: Tensor) -> Tensor:
        loc, scale = self.stochastic_encoder(features)
        return heads.sample(loc, scale) if heads.exploring() else loc


class RPCAgent(PixelAgent):
    Settings = RPCSettings
    settings: RPCSettings

    def __init__(self, settings: RPCSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.encoder = PixelEncoder(self.make_convolutions(), settings.feature_dim)
        self.representation = loss = RPCLoss(
            self.encoder,
            settings.feature_dim,
            context.action_dim,
            hidden_dim=settings.hidden_dim,
            kl_constraint=settings.kl_constraint,
            dual_init=settings.dual_init,
        )
        self.momentum = SoftUpdate(loss, tau=settings.encoder_tau)
        latent = Latent(loss.stochastic_encoder.module)
        self.sac = SoftActorCritic(settings, context.action_dim, latent, [self.encoder])
        # The actor's loss trains g and q too, at their own rate.
        self.sac.actor_optimizer = Adam([latent, loss.transition_model], settings.aux_lr)
        self.sac.actor_optimizer.add([self.sac.actor], settings.actor_lr)
        self.dual_optimizer = Adam([loss.log_dual], settings.dual_lr)

    def policy(self) -> TensorDictModuleBase:
        return self.sac.policy(self.encoder.module)

    def period(self) -> int:
        return self.settings.period

    def represent(self, pixels: Tensor) -> dict[str, Tensor]:
        return with_latent(self.encoder.module(pixels), self.representation.stochastic_encoder)

    def update(self, chunks: TensorDictBase, index: int) -> Metrics:
        settings, last = self.settings, self.settings.n_step - 1
        conv_features = self.encoder.convolutions(self.shift(chunks["pixels"][:, 0]))
        first = self.encoder.trunk(conv_features)
        with torch.no_grad():
            next_pixels = self.shift(chunks["next", "pixels"])
            following = self.encoder.module(next_pixels)
            chunks["features"] = torch.cat([first.unsqueeze(1), following[:, :-1]], 1)
            chunks["next", "features"] = following
        target = self.representation.target_features(TensorDict(pixels=next_pixels[:, last]))

        terms = dict(self.representation.feature_loss(chunks))
        self.dual_optimizer.minimise(terms["loss_dual"])
        self.representation.clamp_dual()

        reward = chunks["next", "reward"] + chunks["next", "intrinsic_reward"]
        transitions = self.first_transitions(chunks, reward).set("features", first)
        transitions["next"].update({"features": target, "actor_input": following[:, last]})
        metrics = {**terms, "loss_critic": self.sac.critic_loss(transitions)}
        self.sac.critic_optimizer.minimise(metrics["loss_critic"])

        if index % settings.actor_every == 0:
            # The actor learns at s', the state whose latent the KL charges for.
            states = TensorDict(features=following[:, 0], actor_input=following[:, 0])
            metrics |= self.sac.update_actor(states.auto_batch_size_(1), penalty=terms["loss_kl"])
            metrics |= collapse_metrics(conv_features, first)
        if index % settings.target_every == 0:
            self.sac.target_updater.step()
            self.momentum.step()
        return metrics
