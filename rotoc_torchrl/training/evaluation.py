"""The evaluation protocol: whole episodes, without exploration or augmentation."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type

from rotoc_torchrl.envs import PixelEnv, make_env
from rotoc_torchrl.envs.clips import Source
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.seeding import derive_seed
from rotoc_torchrl.training.config import OWN_SIMULATOR, RunConfig, evaluation_clips
from rotoc_torchrl.training.process import private_generators, torch_threads

Policy = Callable[[TensorDictBase], TensorDictBase]


def evaluate(
    policy: Policy,
    task: str | None = None,
    setting: str = "standard",
    *,
    episodes: int = 10,
    seed: int = 0,
    videos: Source | None = None,
    eval_videos: Source | None = None,
    threads: int = 1,
    **env_options: Any,
) -> list[float]:
    """The return of each of `episodes` episodes, for any TorchRL policy.

    The policy runs in TorchRL's deterministic mode, on the device of its parameters. The same
    seed gives the same episodes, and the global generators are left as they were.

    Args:
        task: defaults to the run's for a policy from `load_policy`, or else to cartpole swingup.
        videos: the clips of the video setting. As in a run, `"davis"` scores on `"davis_val"`.
        eval_videos: the clips to score on instead, taken as they are named.
        threads: torch's CPU threads. More may speed up a large policy, and change its rounding.
        env_options: further arguments of `make_env`, such as `image_size`. For a policy from
            `load_policy`, they default to those of its run.
    """
    for name, count in (("episodes", episodes), ("threads", threads)):
        if count < 1:
            raise RotocError(f"{name} must be at least 1, got {count}")
    options = getattr(policy, "env_options", {}).get(setting, {}) | env_options
    clips = evaluation_clips(videos, eval_videos)
    env = make_env(task or _own_task(policy), setting, clips, seed, **options)
    try:
        return run_episodes(env, policy, episodes, seed, threads=threads)
    finally:
        env.close()


def _own_task(policy: Policy) -> str:
    config = getattr(policy, "run_config", None)
    if not isinstance(config, RunConfig):
        return "cartpole_swingup"
    if config.simulator != OWN_SIMULATOR:
        raise RotocError(
            f"the policy was trained in {config.simulator}: use `rotoc eval`, "
            "or name the dm_control task to score it on"
        )
    return config.task


def score_step(
    env: PixelEnv,
    policy: Policy,
    config: RunConfig,
    step: int,
    on_frame: Callable[[Tensor], object] = lambda frame: None,
) -> list[float]:
    """The evaluation of a run at `step`."""
    seed = derive_seed(config.seed, "evaluation", step)
    return run_episodes(env, policy, config.eval_episodes, seed, on_frame)


def run_episodes(
    env: PixelEnv,
    policy: Policy,
    episodes: int,
    seed: int,
    on_frame: Callable[[Tensor], object] = lambda frame: None,
    *,
    threads: int = 1,
) -> list[float]:
    """Returns that depend on the arguments alone. `on_frame` sees each frame."""
    parameters: Iterator[Tensor] = getattr(policy, "parameters", lambda: iter(()))()
    device = next(parameters, torch.empty(0)).device
    returns = []
    with (
        torch.no_grad(),
        set_exploration_type(ExplorationType.DETERMINISTIC),
        private_generators(seed, device),
        # The thread count changes the rounding, which an episode amplifies.
        torch_threads(threads),
    ):
        env.restart(seed)
        for _ in range(episodes):
            state, total = env.reset(), 0.0
            while not state["done"].item():
                on_frame(state["pixels"][-3:])
                transition = env.step(policy(state.to(device)).cpu())
                total += transition["next", "reward"].item()
                state = env.step_mdp(transition)
            returns.append(total)
    return returns
