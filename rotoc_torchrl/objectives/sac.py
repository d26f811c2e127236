"""TorchRL's SAC loss with the temperature objective of SAC-AE."""

from torch import Tensor
from torchrl.objectives import SACLoss


class PixelSACLoss(SACLoss):
    """`SACLoss` whose temperature loss is linear in α, where TorchRL's is linear in log α."""

    def _alpha_loss(self, log_prob: Tensor) -> Tensor:
        return -self.log_alpha.exp() * (log_prob + self.target_entropy)
