"""The parts of a run, built from its configuration."""

import os
import pkgutil
import re
import shutil
from typing import Any

import torch

from rotoc_torchrl.agents import Agent, Context
from rotoc_torchrl.envs import PixelEnv, davis
from rotoc_torchrl.envs.pixels import make_background
from rotoc_torchrl.envs.rendering import choose_backend
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.replay import FrameReplay
from rotoc_torchrl.seeding import derive_seed
from rotoc_torchrl.training.config import OWN_SIMULATOR, RunConfig
from rotoc_torchrl.training.process import free_memory
from rotoc_torchrl.training.updater import Updater

COMPILER = "inductor"


def pick_device(choice: str | torch.device) -> torch.device:
    name = str(choice)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise RotocError(f"device={name}: expected auto, cpu, cuda or cuda:N")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise RotocError(
            f"device={name}, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs: "
            "use device=cpu or device=auto"
        )
    return torch.device("cuda", index)


def pick_precision(name: str, device: torch.device) -> str:
    """`auto` is bfloat16 on a CPU that has instructions for it, and float32 anywhere else."""
    if name != "auto":
        return name
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def locate(path: str, key: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise RotocError(f"cannot import {key}={path}: {error}") from None


def agent_settings(config: RunConfig) -> tuple[type[Agent], Any]:
    """The agent's class, and its settings checked against that class's schema."""
    values = dict(config.agent)
    target = str(values.pop("_target_", None))
    kind = locate(target, "agent._target_")
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise RotocError(f"agent._target_={target} is not a subclass of rotoc_torchrl.agents.Agent")
    return kind, kind.Settings.parse(values, prefix="agent.")


def checked(config: RunConfig) -> RunConfig:
    """`config` with the agent's settings validated and typed, and the clips' paths absolute."""
    settings = agent_settings(config)[1].model_dump(mode="json")
    return config.replace(
        agent={"_target_": config.agent["_target_"], **settings},
        videos=_absolute(config.videos),
        eval_videos=_absolute(config.eval_videos),
    )


def _absolute(clips: Any) -> Any:
    if isinstance(clips, list):
        return list(map(_absolute, clips))
    return (
        os.path.abspath(os.path.expanduser(clips)) if clips and clips not in davis.SPLITS else clips
    )


def build_agent(
    config: RunConfig, action_dim: int, device: torch.device, precision: str = "float32"
) -> Agent:
    kind, settings = agent_settings(config)
    context = Context(
        observation_shape=(3 * config.frame_stack, config.image_size, config.image_size),
        action_dim=action_dim,
        chunk_length=config.chunk_length,
        warmup_decisions=config.warmup_steps // config.action_repeat,
        update_every=config.update_every,
        conv_dtype=getattr(torch, precision),
    )
    with device:
        return kind(settings, context)


def build_updater(config: RunConfig, agent: Agent, device: torch.device) -> Updater:
    if config.cuda_graphs and device.type != "cuda":
        raise RotocError(f"cuda_graphs=true needs a GPU, but the run's device is {device}")
    tool = os.environ.get("CXX", "g++") if device.type == "cpu" else os.environ.get("CC", "gcc")
    if config.compile and not shutil.which(tool):
        raise RotocError(f"compile=true needs the compiler {tool}, which is not installed")
    return Updater(agent, COMPILER if config.compile else None, config.cuda_graphs)


def build_env(config: RunConfig, device: torch.device, evaluation: bool = False) -> PixelEnv:
    videos = config.evaluation_videos if evaluation else config.videos
    if videos:
        pixels = 2 * config.video_pool * config.render_size**2
        _require_memory(config, "video_pool", pixels, torch.device("cpu"))
    background = make_background(config.setting, videos, config.video_pool, config.video_redraw)
    if device.type == "cuda":
        choose_backend(device.index)
    simulator = locate(config.simulator, "simulator")(
        config.task, config.action_repeat, config.render_size, config.episode_steps, config.shadows
    )
    env = PixelEnv(simulator, background, config.frame_stack, config.supersample)
    env.set_seed(derive_seed(config.seed, "evaluation" if evaluation else "training"))
    return env


def build_replay(config: RunConfig, device: torch.device) -> FrameReplay:
    decisions = -(-config.steps // config.action_repeat)
    length = config.episode_length
    # A short run gets a smaller ring, which it cannot fill. A simulator from outside the package
    # may end its episodes at any time, at worst after one step.
    shortest = length if config.simulator == OWN_SIMULATOR else 1
    rows = min(
        FrameReplay.rows_for(config.replay_capacity, length),
        FrameReplay.rows_for(decisions, shortest),
    )
    _require_memory(config, "replay_capacity", rows * config.image_size**2, device)
    return FrameReplay(
        rows, config.batch_size, config.chunk_length, config.frame_stack, device, config.group_size
    )


def _require_memory(config: RunConfig, key: str, pixels: int, device: torch.device) -> None:
    needed = 3 * pixels
    on_gpu = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if on_gpu else free_memory()
    if needed > free:
        raise RotocError(
            f"{key}={getattr(config, key)} needs {needed / 1e9:.1f} GB on {device}, "
            f"and {max(0, free) / 1e9:.1f} GB are free: lower it"
        )
