"""DB: Algorithm 1 with the Dynamic Bottleneck as the representation loss."""

from pydantic import NonNegativeFloat, PositiveInt

from rotoc_torchrl.agents.auxiliary import AuxiliaryAgent, AuxiliarySettings
from rotoc_torchrl.objectives.db import DBLoss


class DBSettings(AuxiliarySettings):
    latent_dim: PositiveInt
    projection_dim: PositiveInt
    kl_weight: NonNegativeFloat
    prediction_weight: NonNegativeFloat
    infonce_weight: NonNegativeFloat


class DBAgent(AuxiliaryAgent):
    Settings = DBSettings
    settings: DBSettings

    def make_representation(self) -> DBLoss:
        return DBLoss(
            self.encoder,
            self.settings.feature_dim,
            self.context.action_dim,
            latent_dim=self.settings.latent_dim,
            hidden_dim=self.settings.hidden_dim,
            projection_dim=self.settings.projection_dim,
            kl_weight=self.settings.kl_weight,
            prediction_weight=self.settings.prediction_weight,
            infonce_weight=self.settings.infonce_weight,
        )
