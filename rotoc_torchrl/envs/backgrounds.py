"""Transforms that replace the background of any pixel environment with noise or video."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.envs import Transform

from rotoc_torchrl.envs.clips import Source, find_clips
from rotoc_torchrl.envs.pool import FramePool, read_pool
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.seeding import derive_seed

type Mask = NestedKey | Tensor | Callable[[Tensor], Tensor]


def colour_key(images: Tensor) -> Tensor:
    """True where blue exceeds red and green: the sky and floor of dm_control's stock models."""
    red, green, blue = images.unbind(-3)
    return blue > torch.maximum(red, green)


class Background(Transform):
    """Paints the background pixels of RGB frames with what a subclass draws.

    Frames are uint8, or floats in [0, 1]; single or batched; channels first or last. Put the
    transform before `CatFrames`.

    Args:
        seed: seeds the transform's own generator, which `env.set_seed` does not reach.
        mask: which pixels are background, as bool `[..., H, W]`. It is a key of the observation, a
            fixed tensor, or a function of the channels-first frames. Default: the colour key.
        in_keys: the frames. Default: `"pixels"`.
        out_keys: defaults to `in_keys`.
        channels_last: needed only when the shape cannot tell, as for `[3, H, 3]`.
    """

    def __init__(
        self,
        seed: int | None = None,
        *,
        mask: Mask = colour_key,
        in_keys: Sequence[NestedKey] | None = None,
        out_keys: Sequence[NestedKey] | None = None,
        channels_last: bool | None = None,
    ) -> None:
        in_keys = ["pixels"] if in_keys is None else in_keys
        super().__init__(in_keys=in_keys, out_keys=in_keys if out_keys is None else out_keys)
        self.mask = mask
        self.channels_last = channels_last
        self.set_seed(secrets.randbits(32) if seed is None else seed)

    def set_seed(self, seed: int) -> None:
        """Behave from here on like a new transform with this seed."""
        self.seed = seed
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Reseed what changes from frame to frame."""
        self.generator = torch.Generator().manual_seed(seed)

    def draw(self, key: NestedKey, frames: Tensor, resetting: Tensor | None) -> Tensor:
        """uint8 backgrounds for `frames` `[..., 3, H, W]`; `resetting` is None on a step."""
        raise NotImplementedError

    def get_extra_state(self) -> dict[str, Any]:
        return {"generator": self.generator.get_state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.generator.set_state(state["generator"].clone())

    def clone(self) -> "Background":
        twin = super().clone()
        twin.generator = self.generator.clone_state()
        return twin

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        for in_key, out_key in zip(self.in_keys, self.out_keys, strict=True):
            if in_key not in observation_spec.keys(True):
                raise self._missing(in_key, observation_spec)
            observation_spec[out_key] = observation_spec[in_key].clone()
        return observation_spec

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._paint_all(tensordict, None)

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self._paint_all(next_tensordict, None)

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        resetting = None if tensordict is None else tensordict.get("_reset", None)
        if resetting is None:
            return self._paint_all(tensordict_reset, torch.tensor(True))
        return self._paint_all(tensordict_reset, resetting.reshape(tensordict.batch_size).cpu())

    def _paint_all(self, tensordict: TensorDictBase, resetting: Tensor | None) -> TensorDictBase:
        for in_key, out_key in zip(self.in_keys, self.out_keys, strict=True):
            images = tensordict.get(in_key, None)
            if images is None:
                raise self._missing(in_key, tensordict)
            last = self._is_channels_last(in_key, images)
            frames = images.movedim(-1, -3) if last else images
            mask = self._find_background(tensordict, frames).unsqueeze(-3)
            drawn = self.draw(in_key, frames, resetting).to(frames.device)
            if frames.is_floating_point():
                painted = torch.where(mask, drawn.to(frames.dtype) / 255, frames)
            else:
                # Exact modulo 256, and several times faster than `where` on bytes.
                painted = (drawn - frames).mul_(mask.view(torch.uint8)).add_(frames)
            tensordict.set(out_key, painted.movedim(-3, -1).contiguous() if last else painted)
        return tensordict

    def _is_channels_last(self, key: NestedKey, images: Tensor) -> bool:
        layouts = [
            last
            for last, dim in ((False, -3), (True, -1))
            if images.ndim >= 3 and images.shape[dim] == 3 and self.channels_last in (None, last)
        ]
        name, found = type(self).__name__, f"{images.dtype} {list(images.shape)}"
        if len(layouts) == 2:
            raise RotocError(f"{name} cannot tell the channels of {found}: pass channels_last=")
        if not layouts:
            raise RotocError(
                f"{name} expected {key!r} to be RGB frames [..., 3, H, W] or [..., H, W, 3], "
                f"got {found}. Put it before any frame stacking."
            )
        if images.dtype != torch.uint8 and not (
            images.is_floating_point() and images.min() >= 0 and images.max() <= 1
        ):
            raise RotocError(f"{name} expected uint8 frames, or floats in [0, 1], got {found}")
        return layouts[0]

    def _find_background(self, tensordict: TensorDictBase, frames: Tensor) -> Tensor:
        if callable(self.mask):
            mask = self.mask(frames)
        elif isinstance(self.mask, Tensor):
            mask = self.mask
        elif (mask := tensordict.get(self.mask, None)) is None:
            raise self._missing(self.mask, tensordict)
        shape = [*frames.shape[:-3], *frames.shape[-2:]]
        if mask.dtype != torch.bool or list(mask.shape) not in (shape, shape[-2:]):
            raise RotocError(
                f"{type(self).__name__} expected a bool mask of shape {shape}, "
                f"got {mask.dtype} {list(mask.shape)}"
            )
        return mask.to(frames.device)

    def _missing(self, key: NestedKey, holder: Any) -> KeyError:
        present = list(holder.keys(True, True))
        return KeyError(f"{type(self).__name__} expected the key {key!r}, found only {present}")


class NoiseBackground(Background):
    """Fresh white noise for every pixel, channel and frame. Takes the arguments of `Background`.

    Values are N(0, 255²) draws that wrap around as they become bytes, which is close to uniform.
    """

    STD = 255.0

    def draw(self, key: NestedKey, frames: Tensor, resetting: Tensor | None) -> Tensor:
        generator = self.generator
        if frames.is_cuda:
            # The CPU's generator seeds each draw, so it stays all the state that there is.
            seed = int(torch.randint(2**62, (), generator=generator))
            generator = torch.Generator(frames.device).manual_seed(seed)
        noise = torch.empty(frames.shape, device=generator.device)
        noise.normal_(0, self.STD, generator=generator)
        # The step through a wider integer makes the wrap well defined.
        return noise.to(torch.int16).to(torch.uint8)


class VideoBackground(Background):
    """Video that advances one frame per observation, resets included.

    The clips are shuffled, resized and joined into a pool of `pool_size` frames, which stays fixed.
    Each environment of a batch starts at its own place in the pool and wraps around.

    Args:
        videos: a clip, a folder (searched in depth), a glob, a list of those, or `"davis"`.
        seed: decides the pool and the starting places.
        pool_size: the most frames to keep.
        redraw: start each episode at a newly drawn place in the pool.
        **kwargs: the other arguments of `Background`.
    """

    def __init__(
        self,
        videos: Source,
        seed: int | None = None,
        *,
        pool_size: int = 1000,
        redraw: bool = False,
        **kwargs: Any,
    ) -> None:
        if pool_size < 1:
            raise RotocError(f"VideoBackground needs a pool_size of at least 1, got {pool_size}")
        super().__init__(seed, **kwargs)
        self.clips = find_clips(videos)
        self.pool_size = pool_size
        self.redraw = redraw

    def set_seed(self, seed: int) -> None:
        self._pools: dict[tuple[int, int], FramePool] = {}
        super().set_seed(seed)

    def restart(self, seed: int) -> None:
        super().restart(seed)
        self._places: dict[str, Tensor] = {}

    def pool(self, height: int, width: int) -> FramePool:
        """The frames at one size, decoded on first use."""
        if (height, width) not in self._pools:
            order = derive_seed(self.seed, "pool")
            self._pools[height, width] = read_pool(self.clips, self.pool_size, height, width, order)
        return self._pools[height, width]

    def draw(self, key: NestedKey, frames: Tensor, resetting: Tensor | None) -> Tensor:
        pool = self.pool(*frames.shape[-2:])
        batch = frames.shape[:-3]
        places = self._places.get(str(key))
        if places is None or places.shape != batch:
            places = self._random_places(pool, batch)
        elif resetting is None:
            places = (places + 1) % len(pool.frames)
        else:
            moved = self._random_places(pool, batch) if self.redraw else places + 1
            chosen = resetting.reshape(resetting.shape + (1,) * (len(batch) - resetting.ndim))
            places = torch.where(chosen, moved % len(pool.frames), places)
        self._places = {**self._places, str(key): places}
        return pool.frames_on(frames.device)[places]

    def _random_places(self, pool: FramePool, batch: torch.Size) -> Tensor:
        return torch.randint(len(pool.frames), batch, generator=self.generator)

    def get_extra_state(self) -> dict[str, Any]:
        return {**super().get_extra_state(), "places": self._places}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._places = state["places"]
