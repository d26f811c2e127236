"""What the agent sees: a simulator's frames, with a background, stacked."""

from typing import Any, get_args

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn import functional as F
from torchrl.data import Bounded, Composite
from torchrl.envs import Compose, EnvBase, InitTracker, Transform, TransformedEnv

from rotoc_torchrl.envs.backgrounds import Background, NoiseBackground, VideoBackground
from rotoc_torchrl.envs.clips import Source
from rotoc_torchrl.envs.control import ControlEnv
from rotoc_torchrl.errors import RotocError, unknown
from rotoc_torchrl.seeding import derive_seed
from rotoc_torchrl.tasks import EPISODE_STEPS, Setting, task_defaults


class FrameStack(Transform):
    """The last `count` frames of one environment. A reset repeats its frame.

    `CatFrames` gives the same, but its larger copies wake torch's thread pool, which then spins on
    the cores that a software renderer needs. That costs a quarter of a step.
    """

    def __init__(self, count: int) -> None:
        super().__init__(in_keys=["pixels"], out_keys=["pixels"])
        self.count = count
        self.frames: tuple[Tensor, ...] = ()

    def get_extra_state(self) -> dict[str, Any]:
        return {"frames": self.frames}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.frames = tuple(state["frames"])

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        frame = observation_spec["pixels"]
        shape = (self.count * frame.shape[0], *frame.shape[1:])
        observation_spec["pixels"] = Bounded(0, 255, shape, frame.device, frame.dtype)
        return observation_spec

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self.frames = (tensordict_reset["pixels"].clone(),) * self.count
        return tensordict_reset.set("pixels", torch.cat(self.frames))

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        self.frames = (*self.frames[1:], next_tensordict["pixels"].clone())
        return next_tensordict.set("pixels", torch.cat(self.frames))


class Shrink(Transform):
    """Averages each square of `factor` x `factor` pixels into one."""

    def __init__(self, factor: int) -> None:
        super().__init__(in_keys=["pixels"], out_keys=["pixels"])
        self.factor = factor

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        frame = observation_spec["pixels"]
        shape = self._apply_transform(frame.zero()).shape
        observation_spec["pixels"] = Bounded(0, 255, shape, frame.device, frame.dtype)
        return observation_spec

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return self._call(tensordict_reset)

    def _apply_transform(self, obs: Tensor) -> Tensor:
        return F.avg_pool2d(obs.float(), self.factor).round_().to(obs.dtype)


class PixelEnv(TransformedEnv):
    """A simulator of uint8 `[3, H, W]` frames under a background, with `frame_stack` stacked.

    The simulator draws at `supersample` times the size that the agent sees. Frames shrink after
    the background is painted, which divides the spread of noise by that factor.

    Unlike a plain `TransformedEnv`, `set_seed` reaches the background too.
    """

    def __init__(
        self,
        simulator: EnvBase,
        background: Background | None = None,
        frame_stack: int = 3,
        supersample: int = 1,
    ) -> None:
        if simulator.batch_size:
            raise RotocError("PixelEnv takes one simulator: put SerialEnv or ParallelEnv around it")
        if frame_stack < 1:
            raise RotocError(f"frame_stack must be at least 1, got {frame_stack}")
        steps: list[Transform] = [] if background is None else [background]
        if supersample > 1:
            steps.append(Shrink(supersample))
        super().__init__(simulator, Compose(*steps, FrameStack(frame_stack), InitTracker()))

    @property
    def background(self) -> Background | None:
        first = self.transform[0]
        return first if isinstance(first, Background) else None

    def set_seed(self, seed: int | None = None, static_seed: bool = False) -> int | None:
        if seed is not None and self.background is not None:
            self.background.set_seed(derive_seed(seed, "background"))
        return super().set_seed(seed, static_seed=static_seed)

    def restart(self, seed: int) -> None:
        """Make the coming episodes depend on `seed` alone. A video keeps its pool of frames."""
        self.base_env.set_seed(seed)
        if self.background is not None:
            self.background.restart(derive_seed(seed, "background"))


def make_background(
    setting: str,
    videos: Source | None = None,
    video_pool: int = 1000,
    video_redraw: bool = False,
) -> Background | None:
    """The transform of a setting. `"standard"` has none."""
    if setting not in get_args(Setting):
        raise unknown("setting", setting, get_args(Setting))
    if setting == "video":
        if videos is None:
            raise RotocError("setting=video needs clips: add videos=<file, folder, glob or davis>")
        return VideoBackground(videos, pool_size=video_pool, redraw=video_redraw)
    if videos is not None:
        raise RotocError(f"clips were given, but setting={setting} shows none: add setting=video")
    return NoiseBackground() if setting == "noise" else None


def make_env(
    task: str = "cartpole_swingup",
    setting: str = "standard",
    videos: Source | None = None,
    seed: int | None = None,
    *,
    action_repeat: int | None = None,
    image_size: int = 84,
    supersample: int = 1,
    frame_stack: int = 3,
    episode_steps: int = EPISODE_STEPS,
    shadows: bool = True,
    video_pool: int = 1000,
    video_redraw: bool = False,
) -> PixelEnv:
    """A dm_control suite task under the paper's protocol: `"pixels"` is uint8 `[9, 84, 84]`.

    Args:
        task: `domain_task`, such as `"walker_walk"`.
        setting: `"standard"`, `"noise"` or `"video"`.
        videos: the clips of the video setting; see `VideoBackground`.
        seed: seeds the task and the background.
        action_repeat: defaults to the paper's for its six tasks, and to 2 for the others.
        image_size: the side of a frame.
        supersample: draw and paint frames at this multiple of `image_size`, then average them down.
        frame_stack: frames per observation.
        episode_steps: the time limit, in simulator steps.
        shadows: draw shadows and reflections, which take most of a software render.
        video_pool: frames that the video background keeps.
        video_redraw: start each episode at a newly drawn place in the pool.
    """
    if supersample < 1:
        raise RotocError(f"supersample must be at least 1, got {supersample}")
    background = make_background(setting, videos, video_pool, video_redraw)
    repeat = task_defaults(task).action_repeat if action_repeat is None else action_repeat
    simulator = ControlEnv(task, repeat, image_size * supersample, episode_steps, shadows)
    env = PixelEnv(simulator, background, frame_stack, supersample)
    if seed is not None:
        env.set_seed(seed)
    return env
