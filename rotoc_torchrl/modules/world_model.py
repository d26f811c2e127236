"""Plan2Explore's networks: the recurrent state-space model, its heads and the ensemble."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchrl.data import Unbounded
from torchrl.modules import ObsDecoder, RSSMPosterior, RSSMPrior

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules.encoder import Convolutions
from rotoc_torchrl.modules.heads import GaussianHead, sample
from rotoc_torchrl.modules.layers import ConcatSequential, mlp

# The kernels of stride-2 transposed convolutions that grow one pixel to each size.
DECODER_KERNELS = {16: [6, 6], 32: [5, 6, 6], 64: [5, 5, 6, 6]}


class State(NamedTuple):
    """The stochastic part z and the deterministic part h of the model's state."""

    latent: Tensor
    belief: Tensor

    def detach(self) -> "State":
        return State(self.latent.detach(), self.belief.detach())


def dense(in_features: int, width: int, layers: int, out_features: int) -> ConcatSequential:
    return glorot(mlp(in_features, *[width] * layers, out_features, activation=nn.ELU))


def glorot[Network: nn.Module](module: Network) -> Network:
    """Initialise as TensorFlow does by default, which is what the original relies on."""
    for name, parameter in module.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)
        else:
            nn.init.xavier_uniform_(parameter)
    return module


class CoarseImage(nn.Module):
    """Averages over half-overlapping windows, minus the mean of all that it has returned.

    Two sharp images of a thin body stop overlapping as soon as it moves, so their distance says
    nothing about how far it moved. That of two blurred ones does.
    """

    mean: Tensor
    batches: Tensor

    def __init__(self, shape: Sequence[int], stride: int) -> None:
        super().__init__()
        if 2 * stride > shape[-1]:
            raise RotocError(f"agent.blur={stride} must be at most half the image_size")
        self.stride = stride
        self.register_buffer("mean", torch.zeros(shape[0], *(n // stride - 1 for n in shape[1:])))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, images: Tensor) -> Tensor:
        pooled = F.avg_pool2d(images.flatten(0, -4), 2 * self.stride, self.stride)
        self.mean.lerp_(pooled.mean(0), 1 / self.batches.add_(1))
        return (pooled - self.mean).unflatten(0, images.shape[:-3])


class WorldModel(nn.Module):
    """The encoder, the RSSM, the decoder and the reward head.

    Args:
        dense_decoder: decode with an MLP, which on small images learns thin shapes sooner.
        blur: above 0, the dense decoder predicts a `CoarseImage` with this stride.
    """

    def __init__(
        self,
        shape: Sequence[int],
        action_dim: int,
        channels: int,
        latent_dim: int,
        hidden_dim: int,
        dtype: torch.dtype = torch.float32,
        dense_decoder: bool = False,
        blur: int = 0,
    ) -> None:
        super().__init__()
        if shape[-1] not in DECODER_KERNELS:
            raise RotocError(f"plan2explore takes an image_size of {list(DECODER_KERNELS)}")
        kernels = DECODER_KERNELS[shape[-1]]
        widths = [channels * 2**layer for layer in range(len(kernels))]
        self.latent_dim, self.belief_dim, self.dtype = latent_dim, hidden_dim, dtype
        self.encoder = Convolutions(shape, [2] * len(widths), widths, 4, centre=True, dtype=dtype)
        sizes = {"hidden_dim": hidden_dim, "rnn_hidden_dim": hidden_dim, "state_dim": latent_dim}
        self.prior = RSSMPrior(Unbounded(action_dim), action_dim=action_dim, **sizes)
        self.posterior = RSSMPosterior(obs_embed_dim=self.encoder.out_features, **sizes)
        self.decoder = ObsDecoder(
            channels, len(kernels), kernels, latent_dim + hidden_dim, out_channels=shape[0]
        )
        self.reward = dense(latent_dim + hidden_dim, hidden_dim, 2, 1)
        # TorchRL clamps σ at 0.1 where the original adds 0.1, and puts a ReLU where it has none.
        self.prior.rnn_to_prior_projector[-1] = GaussianHead(latent_dim)
        self.posterior.obs_rnn_to_post_projector[-1] = GaussianHead(latent_dim)
        self.decoder.state_to_latent[-1] = nn.Identity()
        # The same arithmetic as TorchRL's Python cell, in one call.
        self.prior.rnn = nn.GRUCell(hidden_dim, hidden_dim)
        glorot(self)
        self.coarse = CoarseImage(shape, blur) if blur else None
        if dense_decoder:
            decoded = self.coarse.mean.shape if self.coarse else tuple(shape)
            layers = (latent_dim + hidden_dim, 2 * hidden_dim, 2 * hidden_dim, math.prod(decoded))
            self.decoder = mlp(*layers).append(nn.Unflatten(-1, decoded))
        if self.coarse:
            # Start near the mean image: a large first error would slow Adam for a long time.
            self.decoder[-2].weight.data /= 10

    def advance(self, state: State, action: Tensor) -> Tensor:
        """h_t, from the previous state and action."""
        inputs = self.prior.action_state_projector(torch.cat([state.latent, action], -1))
        return self.prior.rnn(inputs, state.belief)

    def predict(self, belief: Tensor) -> tuple[Tensor, Tensor]:
        """The prior's mean and standard deviation for z_t."""
        return self.prior.rnn_to_prior_projector(belief)

    def correct(self, belief: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean and standard deviation for z_t."""
        return self.posterior.obs_rnn_to_post_projector(torch.cat([belief, embedding], -1))

    def decoder_target(self, pixels: Tensor) -> Tensor:
        image = pixels / 255 - 0.5
        return self.coarse(image) if self.coarse else image

    def decode(self, state: State) -> Tensor:
        """The prediction of `decoder_target`."""
        if self.dtype == torch.float32:
            return self.decoder(*state)
        with torch.autocast(state.latent.device.type, self.dtype):
            return self.decoder(*state).float()


class Ensemble(nn.Module):
    """Independent MLPs that each predict the embedding e_t from h_t and the action before it."""

    BLOCK_ROWS = 2500

    def __init__(
        self, members: int, belief_dim: int, action_dim: int, width: int, out: int
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            nn.ModuleList(
                [
                    nn.Linear(belief_dim + action_dim, width),
                    nn.Linear(width + action_dim, width),
                    nn.Linear(width + action_dim, out),
                ]
            )
            for _ in range(members)
        )
        glorot(self)

    def predict(self, member: int, belief: Tensor, action: Tensor) -> Tensor:
        *hidden_layers, last = self.members[member].children()
        hidden = belief
        for layer in hidden_layers:
            hidden = F.relu(layer(torch.cat([hidden, action], -1)))
        return last(torch.cat([hidden, action], -1))

    @torch.no_grad()
    def disagreement(self, belief: Tensor, action: Tensor) -> Tensor:
        """The members' variance, averaged over the embedding: `[..., 1]`."""
        # In blocks: at the paper's size, all the predictions at once take 0.8 GB.
        blocks = (x.reshape(-1, x.shape[-1]).split(self.BLOCK_ROWS) for x in (belief, action))
        variances = []
        for block in zip(*blocks, strict=True):
            predictions = torch.stack([self.predict(k, *block) for k in range(len(self.members))])
            variances.append(predictions.sub_(predictions.mean(0)).square_().mean((0, -1)))
        return torch.cat(variances).view(*belief.shape[:-1], 1)


class DreamActor(nn.Module):
    """A tanh-Gaussian whose mean stays within ±5 and whose σ starts near 5."""

    MEAN_LIMIT = 5.0
    RAW_INITIAL_STD = 4.993239  # softplus⁻¹(5)

    def __init__(self, state_dim: int, action_dim: int, width: int, layers: int) -> None:
        super().__init__()
        self.network = dense(state_dim, width, layers, 2 * action_dim)

    def forward(self, state: State, explore: bool = True) -> Tensor:
        loc, raw_scale = self.network(*state).chunk(2, -1)
        loc = self.MEAN_LIMIT * (loc / self.MEAN_LIMIT).tanh()
        scale = F.softplus(raw_scale + self.RAW_INITIAL_STD) + 1e-4
        return (sample(loc, scale) if explore else loc).tanh()
