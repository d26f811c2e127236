"""SAC with a representation loss that also yields an intrinsic reward: the paper's Algorithm 1."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from tensordict import TensorDictBase

from rotoc_torchrl.agents.base import Context, Metrics
from rotoc_torchrl.agents.optim import Adam, step_together
from rotoc_torchrl.agents.sac import SACAgent, SACSettings
from rotoc_torchrl.schema import Rate


class AuxiliarySettings(SACSettings):
    aux_lr: Rate
    aux_encoder_lr: Rate
    intrinsic_weight: NonNegativeFloat


class AuxiliaryAgent(SACAgent):
    """A subclass supplies the loss, in `make_representation`."""

    Settings: ClassVar[type[AuxiliarySettings]] = AuxiliarySettings
    settings: AuxiliarySettings

    def __init__(self, settings: AuxiliarySettings, context: Context) -> None:
        super().__init__(settings, context)
        self.aux_optimizer = Adam([self.encoder], settings.aux_encoder_lr)
        self.aux_optimizer.add([self.representation], settings.aux_lr)

    def update(self, chunks: TensorDictBase, index: int) -> Metrics:
        first, bootstrap = self.encode_chunks(chunks)
        terms = dict(self.representation.feature_loss(chunks))
        loss_aux = torch.stack([v for key, v in terms.items() if key.startswith("loss_")]).sum()

        reward = chunks["next", "reward"]
        if self.settings.intrinsic_weight:
            reward = reward + self.settings.intrinsic_weight * chunks["next", "intrinsic_reward"]
        transitions = self.first_transitions(chunks, reward).update(first)
        transitions["next"].update(bootstrap)
        loss_critic = self.sac.critic_loss(transitions)

        step_together((self.aux_optimizer, loss_aux), (self.sac.critic_optimizer, loss_critic))
        delayed = self.update_actor_and_targets(transitions, index)
        return {**terms, "loss_critic": loss_critic, **delayed}

    def encode_chunks(self, chunks: TensorDictBase) -> tuple[TensorDictBase, TensorDictBase]:
        """Write φ(s) and φ_m(s') into the chunks, and return SAC's two states of each."""
        n = self.settings.n_step
        # A pass per time step keeps the critic's backward pass to the first states.
        states = [self.encode(pixels) for pixels in chunks["pixels"].unbind(1)]
        next_pixels = [self.shift(pixels) for pixels in chunks["next", "pixels"].unbind(1)]
        targets = [self.encode_target(pixels) for pixels in next_pixels]
        chunks["features"] = torch.stack([state["features"] for state in states], 1)
        chunks["next", "features"] = torch.stack(targets, 1)

        with torch.no_grad():
            # Inside the chunk, the state n steps on has been encoded already.
            online = states[n] if n < len(states) else self._encode_shifted(next_pixels[-1])
        return states[0], online.select("actor_input").set("features", targets[n - 1])
