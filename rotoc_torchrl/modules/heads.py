"""The small networks that ROTOC puts on top of the encoder's features (paper, B.2)."""

from typing import Literal, get_args

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torch.nn import functional as F
from torchrl.envs import ExplorationType, exploration_type

from rotoc_torchrl.errors import unknown
from rotoc_torchrl.modules.layers import mlp

GaussianKind = Literal["softplus", "layernorm_exp"]


def sample(loc: Tensor, scale: Tensor) -> Tensor:
    """A reparameterised draw. A probabilistic module would return its mean inside a loss."""
    return loc + scale * torch.randn_like(loc)


def exploring() -> bool:
    """Whether a policy is being asked to sample, rather than for its best guess."""
    return exploration_type() == ExplorationType.RANDOM


class GaussianHead(nn.Module):
    """Splits `2 * size` outputs into the mean and standard deviation of a diagonal Gaussian.

    `"softplus"` gives σ = softplus(x) + 0.1. `"layernorm_exp"` normalises all the outputs
    together and gives σ = exp(x).
    """

    MIN_SCALE = 0.1

    def __init__(self, size: int, kind: GaussianKind = "softplus") -> None:
        super().__init__()
        if kind not in get_args(GaussianKind):
            raise unknown("Gaussian head", kind, get_args(GaussianKind))
        self.norm = nn.LayerNorm(2 * size) if kind == "layernorm_exp" else None

    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.norm is None:
            loc, raw_scale = outputs.chunk(2, -1)
            return loc, F.softplus(raw_scale) + self.MIN_SCALE
        loc, log_scale = self.norm(outputs).chunk(2, -1)
        return loc, log_scale.exp()


def make_stochastic_encoder(
    feature_dim: int, latent_dim: int, hidden_dim: int, head: nn.Module
) -> TensorDictModule:
    """g(z | c): `"features"` to `"loc"` and `"scale"`."""
    network = mlp(feature_dim, hidden_dim, 2 * latent_dim).append(head)
    return TensorDictModule(network, ["features"], ["loc", "scale"])


def make_transition_model(
    latent_dim: int, action_dim: int, hidden_dim: int, head: nn.Module
) -> TensorDictModule:
    """q(z' | z, a): `"latent"` and `"action"` to `"loc"` and `"scale"`."""
    network = mlp(latent_dim + action_dim, hidden_dim, hidden_dim, 2 * latent_dim).append(head)
    return TensorDictModule(network, ["latent", "action"], ["loc", "scale"])


def make_projection_head(latent_dim: int, action_dim: int) -> TensorDictModule:
    """d(z, a): `"latent"` and `"action"` to `"projection"`."""
    network = mlp(latent_dim + action_dim, latent_dim)
    return TensorDictModule(network, ["latent", "action"], ["projection"])


def make_prediction_head(latent_dim: int, hidden_dim: int) -> TensorDictModule:
    """f: `"projection"` to `"prediction"`. Its momentum copy reads the next latent instead."""
    return TensorDictModule(mlp(latent_dim, hidden_dim, latent_dim), ["projection"], ["prediction"])
