"""Encoders and heads, as TensorDict modules."""

from rotoc_torchrl import _torchrl  # noqa: F401
from rotoc_torchrl.modules.actor_critic import make_actor, make_qvalue
from rotoc_torchrl.modules.encoder import Convolutions, PixelEncoder, make_trunk
from rotoc_torchrl.modules.heads import (
    GaussianHead,
    make_prediction_head,
    make_projection_head,
    make_stochastic_encoder,
    make_transition_model,
)
from rotoc_torchrl.modules.layers import mlp

__all__ = [
    "Convolutions",
    "GaussianHead",
    "PixelEncoder",
    "make_actor",
    "make_prediction_head",
    "make_projection_head",
    "make_qvalue",
    "make_stochastic_encoder",
    "make_transition_model",
    "make_trunk",
    "mlp",
]
