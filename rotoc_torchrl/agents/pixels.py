"""What the model-free agents share: the convolutions, the shift and the n-step transition."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor

from rotoc_torchrl.agents.base import Agent, Context, Metrics
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules import Convolutions
from rotoc_torchrl.modules.encoder import ConvInit
from rotoc_torchrl.replay import RandomShift
from rotoc_torchrl.schema import Fraction, Schema


class PixelSettings(Schema):
    strides: Annotated[list[PositiveInt], Field(min_length=1)]
    channels: PositiveInt
    centre_input: bool
    motion_input: bool
    conv_init: ConvInit
    feature_dim: PositiveInt
    hidden_dim: PositiveInt
    shift: NonNegativeInt
    discount: Fraction
    n_step: PositiveInt


class PixelAgent(Agent):
    """An agent that learns Q-functions from shifted frame stacks."""

    settings: PixelSettings

    def __init__(self, settings: PixelSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.require_chunk_of("n_step", settings.n_step)
        self.shift = RandomShift(settings.shift, channels_last=False).shift

    def require_chunk_of(self, key: str, length: int) -> None:
        if length > self.context.chunk_length:
            raise RotocError(
                f"agent.{key}={length} needs a chunk_length of at least that, "
                f"not {self.context.chunk_length}"
            )

    def make_convolutions(self) -> Convolutions:
        return Convolutions(
            self.context.observation_shape,
            self.settings.strides,
            self.settings.channels,
            centre=self.settings.centre_input,
            init=self.settings.conv_init,
            dtype=self.context.conv_dtype,
            motion=self.settings.motion_input,
        )

    def first_transitions(self, chunks: TensorDictBase, reward: Tensor) -> TensorDictBase:
        """Each chunk's first action, with `reward` `[B, L, 1]` discounted over n steps."""
        n = self.settings.n_step
        discounts = self.settings.discount ** torch.arange(n, device=reward.device)
        return TensorDict(
            action=chunks["action"][:, 0],
            next={
                "reward": (reward[:, :n] * discounts.unsqueeze(-1)).sum(1),
                "done": chunks["next", "done"][:, n - 1],
                "terminated": chunks["next", "terminated"][:, n - 1],
            },
            batch_size=chunks.batch_size[:1],
        )


def with_latent(features: Tensor, stochastic_encoder: TensorDictModule) -> dict[str, Tensor]:
    """What `represent` returns for an agent with a Gaussian latent."""
    loc, scale = stochastic_encoder.module(features)
    return {"c": features, "z": loc, "z_scale": scale}


@torch.no_grad()
def collapse_metrics(conv_features: Tensor, features: Tensor) -> Metrics:
    """Signs of a collapsed encoder: features that do not vary, and units that never fire."""
    return {
        "feature_spread": features.std(0, correction=0).mean(),
        "dead_units": (conv_features.amax(0) == 0).float().mean(),
    }
