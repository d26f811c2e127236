"""Opening a stored run. Its files are data, and its config may name only this package's code."""

import os
from typing import Any, get_args

import torch
from tensordict.nn import TensorDictModuleBase

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.tasks import Setting
from rotoc_torchrl.training import building, packing
from rotoc_torchrl.training.compose import default_settings
from rotoc_torchrl.training.config import OWN_SIMULATOR, RunConfig
from rotoc_torchrl.training.folder import RunFolder

OWN_AGENTS = "rotoc_torchrl.agents."
ENV_KEYS = {
    "action_repeat",
    "episode_steps",
    "image_size",
    "supersample",
    "frame_stack",
    "shadows",
    "video_pool",
    "video_redraw",
}


def load_policy(
    run_dir: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    *,
    step: int | None = None,
    trust: bool = False,
) -> TensorDictModuleBase:
    """The policy of a run, from `"pixels"` to `"action"`, ready for `env.rollout`.

    It is deterministic, unless it is called under `ExplorationType.RANDOM`. Its
    `env_options[setting]` are the run's arguments of `make_env`, and `run_config` is all of its
    settings. `evaluate` follows them.

    Args:
        device: where to put it, whatever it was trained on.
        step: a snapshot to load instead of the last checkpoint.
        trust: allow a run whose agent is code from outside this package to import that code.
    """
    policy = load_agent(run_dir, device, step=step, trust=trust).policy().requires_grad_(False)
    config = RunFolder(run_dir).config()
    policy.run_config = config
    policy.env_options = {setting: env_options(config, setting) for setting in get_args(Setting)}
    return policy


def env_options(config: RunConfig, setting: str) -> dict[str, Any]:
    """The run's protocol in `setting`, so that a score there compares with runs trained there."""
    own, other = (
        default_settings("sac", config.task, each, config.preset)["supersample"]
        for each in (config.setting, setting)
    )
    options = config.model_dump(include=ENV_KEYS)
    return options | {"supersample": other} if config.supersample == own else options


def load_agent(
    run_dir: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    *,
    step: int | None = None,
    trust: bool = False,
) -> Agent:
    """The whole agent of a run, in float32. Takes the arguments of `load_policy`."""
    folder = RunFolder(run_dir)
    config = folder.config()
    target = str(config.agent.get("_target_"))
    if not target.startswith(OWN_AGENTS):
        _require_trust(folder, target, trust)
    weights = folder.checkpoint.load("weights") if step is None else _snapshot(folder, step)
    with torch.random.fork_rng([]):
        agent = building.build_agent(
            config, folder.meta()["action_dim"], building.pick_device(device)
        )
    agent.load_weights(weights)
    return agent


def simulated_config(folder: RunFolder, trust: bool) -> RunConfig:
    """The config of a run whose simulator is about to be built."""
    config = folder.config()
    if config.simulator != OWN_SIMULATOR:
        _require_trust(folder, config.simulator, trust)
    return config


def _require_trust(folder: RunFolder, name: str, trust: bool) -> None:
    if not trust:
        raise RotocError(
            f"{folder.path} would import {name}, which is not part of rotoc_torchrl. "
            "If you trust that code, add trust=True."
        )


def _snapshot(folder: RunFolder, step: int) -> Any:
    path = folder.snapshot_path(step)
    if not path.exists():
        raise RotocError(f"{folder.path} has snapshots at {folder.snapshot_steps()}, not at {step}")
    return packing.read_packed(path)
