"""The random shift of DrQ."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.envs import Transform

from rotoc_torchrl.errors import RotocError


class RandomShift(Transform):
    """Replicate-pads each image by `pad` pixels, then crops it back at a random offset.

    Meant for a replay buffer, where it acts on samples and leaves the storage alone. Every image
    of every key draws its own offset; the channels of a frame stack share one.

    Args:
        pad: the largest shift, in pixels.
        in_keys: images `[..., C, H, W]` of any dtype. Default: `"pixels"`, `("next", "pixels")`.
        out_keys: defaults to `in_keys`.
        seed: for a generator of its own. Without it, offsets come from torch's global generator.
        channels_last: the images are `[..., H, W, C]`. By default the shape decides.
    """

    def __init__(
        self,
        pad: int = 4,
        in_keys: Sequence[NestedKey] | None = None,
        out_keys: Sequence[NestedKey] | None = None,
        *,
        seed: int | None = None,
        channels_last: bool | None = None,
    ) -> None:
        if not isinstance(pad, int) or pad < 0:
            raise RotocError(f"RandomShift expected a whole number of pixels as pad, got {pad!r}")
        in_keys = ["pixels", ("next", "pixels")] if in_keys is None else in_keys
        super().__init__(in_keys=in_keys, out_keys=in_keys if out_keys is None else out_keys)
        self.pad = pad
        self.channels_last = channels_last
        self.generator = None if seed is None else torch.Generator().manual_seed(seed)

    def shift(self, images: Tensor) -> Tensor:
        """Shift a tensor of images."""
        if images.ndim < 3:
            raise RotocError(
                f"RandomShift expected images [..., C, H, W], got {list(images.shape)}"
            )
        if self.pad == 0:
            return images
        last = self.channels_last
        if last is None:
            last = _has_channels_last(*images.shape[-3:])
        if last:
            images = images.movedim(-1, -3)
        *batch, channels, height, width = images.shape
        device = images.device
        source = device if self.generator is None else self.generator.device
        down, right = torch.randint(
            -self.pad, self.pad + 1, (2, *batch, 1), generator=self.generator, device=source
        ).to(device)
        # Clamping the coordinates is the replicate padding, without the padded copy.
        rows = (torch.arange(height, device=device) + down).clamp_(0, height - 1)
        columns = (torch.arange(width, device=device) + right).clamp_(0, width - 1)
        index = (rows.unsqueeze(-1) * width + columns.unsqueeze(-2)).reshape(*batch, 1, -1)
        shifted = images.flatten(-2).gather(-1, index.expand(*batch, channels, -1))
        shifted = shifted.reshape(images.shape)
        return shifted.movedim(-3, -1) if last else shifted

    def _apply_transform(self, obs: Tensor) -> Tensor:
        return self.shift(obs)

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        raise RotocError("RandomShift belongs on a replay buffer, not on an environment")


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """A square image shows its sides. Otherwise the channels are the smaller end."""
    if first == last:
        raise RotocError(
            f"RandomShift cannot tell the channels of {[first, middle, last]}: pass channels_last="
        )
    return first == middle or (middle != last and last < first)
