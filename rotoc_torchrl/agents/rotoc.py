"""ROTOC: Algorithm 1 with `ROTOCLoss` as the representation loss."""

from typing import Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from rotoc_torchrl.agents.auxiliary import AuxiliaryAgent, AuxiliarySettings
from rotoc_torchrl.agents.pixels import with_latent
from rotoc_torchrl.modules.heads import GaussianKind
from rotoc_torchrl.objectives import ROTOCLoss


class ROTOCSettings(AuxiliarySettings):
    latent_dim: PositiveInt
    horizon: PositiveInt
    kl_weight: NonNegativeFloat
    infonce_weight: NonNegativeFloat
    reward_weight: NonNegativeFloat
    gaussian_head: GaussianKind

    @model_validator(mode="after")
    def _reward_needs_infonce(self) -> Self:
        if self.intrinsic_weight and not self.infonce_weight:
            raise ValueError(
                "the intrinsic reward is the InfoNCE loss: with agent.infonce_weight=0, "
                "set agent.intrinsic_weight=0 too"
            )
        return self


class ROTOCAgent(AuxiliaryAgent):
    Settings = ROTOCSettings
    settings: ROTOCSettings

    def represent(self, pixels: Tensor) -> dict[str, Tensor]:
        return with_latent(self.encoder.module(pixels), self.representation.stochastic_encoder)

    def make_representation(self) -> ROTOCLoss:
        self.require_chunk_of("horizon", self.settings.horizon)
        return ROTOCLoss(
            self.encoder,
            self.settings.feature_dim,
            self.context.action_dim,
            latent_dim=self.settings.latent_dim,
            hidden_dim=self.settings.hidden_dim,
            horizon=self.settings.horizon,
            kl_weight=self.settings.kl_weight,
            infonce_weight=self.settings.infonce_weight,
            reward_weight=self.settings.reward_weight,
            gaussian_head=self.settings.gaussian_head,
        )
