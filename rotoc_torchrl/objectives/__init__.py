"""The bounds as pure functions, and the loss modules built from them."""

from rotoc_torchrl import _torchrl  # noqa: F401
from rotoc_torchrl.objectives.bounds import bilinear_infonce, gaussian_kl
from rotoc_torchrl.objectives.momentum import MomentumEncoderLoss
from rotoc_torchrl.objectives.rotoc import ROTOCLoss

__all__ = ["MomentumEncoderLoss", "ROTOCLoss", "bilinear_infonce", "gaussian_kl"]
