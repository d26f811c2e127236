"""ROTOC: Algorithm 1 with `ROTOCLoss` as the representation loss."""

from typing import Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from rotoc_torchrl.agents.auxiliary import AuxiliaryAgent, AuxiliarySettings
from rotoc_torchrl.modules.heads import GaussianKind
from rotoc_torchrl.objectives import ROTOCLoss


class ROTOCSettings(AuxiliarySettings):
    latent_dim: PositiveInt
    kl_weight: NonNegativeFloat
    infonce_weight: NonNegativeFloat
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
        features = self.encoder.module(pixels)
        loc, scale = self.representation.stochastic_encoder.module(features)
        return {"c": features, "z": loc, "z_scale": scale}

    def make_representation(self) -> ROTOCLoss:
        return ROTOCLoss(
            self.encoder,
            self.settings.feature_dim,
            self.context.action_dim,
            latent_dim=self.settings.latent_dim,
            hidden_dim=self.settings.hidden_dim,
            kl_weight=self.settings.kl_weight,
            infonce_weight=self.settings.infonce_weight,
            gaussian_head=self.settings.gaussian_head,
        )
