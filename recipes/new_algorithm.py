"""A new algorithm in one file: SAC with an inverse-dynamics loss. This script is then `rotoc`:

python recipes/new_algorithm.py train -m algorithm=inverse,sac preset=quick seed=0,1
python recipes/new_algorithm.py report runs
"""

from hydra.core.config_store import ConfigStore
from pydantic import PositiveFloat
from tensordict import TensorDict

from rotoc_torchrl.agents.auxiliary import AuxiliaryAgent, AuxiliarySettings
from rotoc_torchrl.cli import main
from rotoc_torchrl.modules import mlp
from rotoc_torchrl.objectives import MomentumEncoderLoss


class InverseDynamicsLoss(MomentumEncoderLoss):
    """Tell the action from the features before and after it."""

    def __init__(self, encoder, feature_dim, action_dim, weight):
        super().__init__(encoder)
        self.head = mlp(2 * feature_dim, 256, action_dim)
        self.weight = weight

    def feature_loss(self, tensordict):
        guess = self.head(tensordict["features"], tensordict["next", "features"])
        return TensorDict(loss_inverse=self.weight * (guess - tensordict["action"]).square().mean())


class InverseSettings(AuxiliarySettings):
    inverse_weight: PositiveFloat


class InverseAgent(AuxiliaryAgent):
    Settings = InverseSettings

    def make_representation(self):
        sizes = (self.settings.feature_dim, self.context.action_dim)
        return InverseDynamicsLoss(self.encoder, *sizes, self.settings.inverse_weight)


# The same as algorithm/inverse.yaml in a folder given to --config-dir.
ConfigStore.instance().store(
    group="algorithm",
    name="inverse",
    package="_global_",
    node={
        "defaults": ["sac", "_self_"],
        "algorithm": "inverse",
        "agent": {
            "_target_": "new_algorithm.InverseAgent",
            "inverse_weight": 1.0,
            "intrinsic_weight": 0.0,
            "aux_lr": 1e-4,
            "aux_encoder_lr": 1e-4,
        },
    },
)

if __name__ == "__main__":
    main()
