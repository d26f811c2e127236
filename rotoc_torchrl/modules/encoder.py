"""The deterministic encoder φ: convolutions, then a linear trunk."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Literal

import torch
from tensordict import NestedKey
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torch.nn import functional as F

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules.layers import linear

ConvInit = Literal["delta_orthogonal", "orthogonal"]
# With `motion`, what changes between frames starts eight times as loud as the picture.
CHANGE_GAIN, PICTURE_GAIN = 2.0, 0.25


class Convolutions(nn.Module):
    """Unpadded ReLU convolutions: uint8 `[..., C, H, W]` to float32 `[..., out_features]`.

    Args:
        shape: `(C, H, W)` of one observation.
        strides: one per layer.
        channels: the width of every layer, or of each.
        kernel_size: the side of every kernel.
        centre: read pixels as x/255 - 0.5 rather than x/255.
        init: `"delta_orthogonal"` fills the centre tap alone, `"orthogonal"` the whole kernel.
        dtype: the precision of the arithmetic. Weights and outputs stay float32.
        motion: read a stack of RGB frames as their differences, and a faint copy of the last.
    """

    def __init__(
        self,
        shape: Sequence[int] = (9, 84, 84),
        strides: Sequence[int] = (2, 1, 1, 1),
        channels: int | Sequence[int] = 32,
        kernel_size: int = 3,
        centre: bool = False,
        init: ConvInit = "delta_orthogonal",
        dtype: torch.dtype = torch.float32,
        motion: bool = False,
    ) -> None:
        super().__init__()
        if motion and (shape[0] < 6 or shape[0] % 3):
            raise RotocError(
                f"motion input needs a stack of at least 2 RGB frames, got {shape[0]} channels"
            )
        self.motion = motion
        self.shape = tuple(shape)
        self.centre = centre
        self.dtype = dtype
        self.layers: Any = nn.ModuleList()
        depth, height, width = shape
        widths = [channels] * len(strides) if isinstance(channels, int) else channels
        for stride, out_channels in zip(strides, widths, strict=True):
            self.layers.append(_convolution(depth, out_channels, kernel_size, stride, init))
            height, width = ((side - kernel_size) // stride + 1 for side in (height, width))
            depth = out_channels
            if min(height, width) < 1:
                raise RotocError(
                    f"a {shape[1]} x {shape[2]} image is too small for strides {list(strides)}"
                )
        self.out_features = depth * height * width

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.dtype != torch.uint8 or pixels.shape[-3:] != self.shape:
            raise RotocError(
                f"expected uint8 pixels of shape [..., {', '.join(map(str, self.shape))}], "
                f"got {pixels.dtype} {list(pixels.shape)}"
            )
        # Transposing bytes is cheaper than transposing floats.
        x = pixels.reshape(-1, *self.shape).permute(0, 2, 3, 1)
        first_kernel = self._first_kernel()
        if x.is_cuda:
            # Tensor cores read 16 bytes of channels at a time. The spare ones have no weight.
            spare = -self.shape[0] % (16 // self.dtype.itemsize)
            x, first_kernel = F.pad(x, (0, spare)), F.pad(first_kernel, (0, 0, 0, 0, 0, spare))
        x = x.contiguous().to(self.dtype).permute(0, 3, 1, 2)
        if self.centre:
            x = x.sub_(127.5)
        for index, layer in enumerate(self.layers):
            weight = first_kernel if index == 0 else layer.weight
            x = F.conv2d(x, weight.to(self.dtype), layer.bias.to(self.dtype), layer.stride).relu_()
        return x.permute(0, 2, 3, 1).reshape(*pixels.shape[:-3], self.out_features).float()

    def _first_kernel(self) -> Tensor:
        # A linear map of the kernel, in place of one of the images, saves a pass over them.
        kernel = self.layers[0].weight / 255
        if not self.motion:
            return kernel
        changes, picture = CHANGE_GAIN * kernel[:, :-3], PICTURE_GAIN * kernel[:, -3:]
        return torch.cat([changes, picture], 1) - F.pad(changes, (0, 0, 0, 0, 3, 0))


def _convolution(depth: int, channels: int, size: int, stride: int, init: ConvInit) -> nn.Conv2d:
    layer = nn.Conv2d(depth, channels, size, stride)
    gain = nn.init.calculate_gain("relu")
    with torch.no_grad():
        assert layer.bias is not None
        layer.bias.zero_()
        if init == "orthogonal":
            nn.init.orthogonal_(layer.weight, gain)
        else:
            tap = nn.init.orthogonal_(torch.empty(channels, depth), gain)
            layer.weight.zero_()[:, :, size // 2, size // 2] = tap
    return layer


def make_trunk(in_features: int, feature_dim: int, tanh: bool = False) -> nn.Sequential:
    """Linear and LayerNorm, from convolution features to a small vector."""
    trunk = nn.Sequential(linear(in_features, feature_dim), nn.LayerNorm(feature_dim))
    return trunk.append(nn.Tanh()) if tanh else trunk


class PixelEncoder(TensorDictModule):
    """c = φ(s): reads `in_key` (uint8 frames) and writes `out_key` (`feature_dim` floats)."""

    def __init__(
        self,
        convolutions: Convolutions | None = None,
        feature_dim: int = 50,
        in_key: NestedKey = "pixels",
        out_key: NestedKey = "features",
    ) -> None:
        convolutions = convolutions or Convolutions()
        trunk = make_trunk(convolutions.out_features, feature_dim)
        network = nn.Sequential(OrderedDict(convolutions=convolutions, trunk=trunk))
        super().__init__(network, in_keys=[in_key], out_keys=[out_key])

    @property
    def convolutions(self) -> Convolutions:
        return self.module.convolutions

    @property
    def trunk(self) -> nn.Sequential:
        return self.module.trunk
