"""Fully connected building blocks, initialised as in SAC-AE."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def linear(in_features: int, out_features: int) -> nn.Linear:
    """A linear layer with orthogonal weights and zero bias."""
    layer = nn.Linear(in_features, out_features)
    nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class ConcatSequential(nn.Sequential):
    """A sequence of layers that joins its inputs along the last dimension."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return super().forward(inputs[0] if len(inputs) == 1 else torch.cat(inputs, -1))


def mlp(*sizes: int, activation: type[nn.Module] = nn.ReLU) -> ConcatSequential:
    """Linear layers through `sizes`, with an activation between each pair."""
    layers = [layer for pair in pairwise(sizes) for layer in (linear(*pair), activation())]
    return ConcatSequential(*layers[:-1])
