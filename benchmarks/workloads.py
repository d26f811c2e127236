"""What `speed.py` times. Each function sets up a workload, and returns a call that does it once."""

import tempfile
from itertools import count
from pathlib import Path

import psutil
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import (
    CatFrames,
    DMControlWrapper,
    DoubleToFloat,
    PermuteTransform,
    TransformedEnv,
)

from benchmarks import timing
from benchmarks.plain import PlainROTOC
from benchmarks.plain_baselines import PLAIN
from rotoc_torchrl import make_env
from rotoc_torchrl.envs.control import find_task
from rotoc_torchrl.envs.pixels import make_background
from rotoc_torchrl.replay import FrameReplay
from rotoc_torchrl.tasks import PAPER_TASKS
from rotoc_torchrl.training import building, cost, media
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.evaluation import score_step
from rotoc_torchrl.training.process import tune_allocator

BATCH, LENGTH, WARMUP = 256, 2, 100
EPISODE_DECISIONS = 10
_scratch = tempfile.TemporaryDirectory()


def update(device, algorithm, overrides=()):
    tune_allocator()
    config, index = compose_config([*overrides, f"algorithm={algorithm}"]), count()
    torch.set_num_threads(config.threads or torch.get_num_threads())
    precision = building.pick_precision(config.precision, device)
    agent = building.build_agent(config, 1, device, precision)
    updater = building.build_updater(config, agent, device)
    chunks = cost.random_chunks(config.batch_size, agent.context).to(device)
    return lambda: updater(chunks.copy(), next(index))


def update_flops(algorithm):
    """Counted on two small batches, and extended to the paper's along the line through them."""
    config = compose_config([f"algorithm={algorithm}"])
    agent, index = building.build_agent(config, 1, torch.device("cpu")), count()
    one, two = (
        timing.flops(lambda n=n: agent.update(cost.random_chunks(n, agent.context), next(index)))
        for n in (1, 2)
    )
    return one + (two - one) * (config.batch_size - 1)


def plain_update(device, algorithm):
    config = compose_config([f"algorithm={algorithm}"])
    agent, index = PLAIN[algorithm]().to(device), count()
    shape = (2, config.batch_size, config.chunk_length)
    pixels = torch.randint(256, (*shape, 9, 84, 84), dtype=torch.uint8, device=device)
    action, reward = torch.rand(*shape, 1, device=device)
    batch = {"pixels": pixels[0], "next_pixels": pixels[1], "action": action, "reward": reward}
    return lambda: agent.update(batch, next(index))


def evaluation_episode(device):
    tune_allocator()
    config = compose_config([f"episode_steps={8 * EPISODE_DECISIONS}", "eval_episodes=1"])
    env = building.build_env(config, device, evaluation=True)
    policy = building.build_agent(config, 1, device).policy()
    return lambda: score_step(env, policy, config, 0)


def plain_evaluation_episode(device):
    env, agent = _stock_stacked_env(), PlainROTOC().to(device)

    def episode():
        state = env.reset()
        for _ in range(EPISODE_DECISIONS):
            state = env.step_mdp(env.step(_decide(agent, state, device)))

    return episode


def plain_training_step(device):
    env = _stock_stacked_env()
    buffer, agent, index = _stock_buffer(100_000), PlainROTOC().to(device), count()
    buffer.extend(env.rollout(WARMUP))
    state = env.reset()

    def step():
        nonlocal state
        transition, state = env.step_and_maybe_reset(_decide(agent, state, device))
        buffer.add(transition)
        chunks = buffer.sample().reshape(BATCH, LENGTH).to(device)
        following = {"next_pixels": chunks["next", "pixels"], "reward": chunks["next", "reward"]}
        agent.update(
            {"pixels": chunks["pixels"], "action": chunks["action"], **following}, next(index)
        )

    return step


def env_step(task, setting):
    return _stepper(make_env(task, setting, _clip() if setting == "video" else None, seed=0))


def stock_env_step(task):
    """TorchRL has no backgrounds, so this is its plain pixel environment in every setting."""
    return _stepper(_stock_env(task))


def background(device, setting, batch):
    transform = make_background(setting, _clip() if setting == "video" else None)
    frame = TensorDict(pixels=_frames(batch, device))
    return lambda: transform(frame)


def plain_background(device, setting, batch):
    frames, still = _frames(batch, device), _frames(batch, device)

    def paint():
        noisy = setting == "noise"
        drawn = (255 * torch.randn(frames.shape, device=device)).long() % 256 if noisy else still
        red, green, blue = frames.split(1, -3)
        return torch.where((blue > red) & (blue > green), drawn.byte(), frames)

    return paint


def draw(device, rows, size):
    tune_allocator()
    replay = FrameReplay(rows, BATCH, LENGTH, 3, device)
    replay.write(_rows(rows, size))
    return replay.sample


def replay_bytes(device):
    """What the paper's replay has added to the process once it is full, and a lap later."""
    tune_allocator()

    def used():
        on_gpu = device.type == "cuda"
        return torch.cuda.memory_reserved(device) if on_gpu else psutil.Process().memory_info().rss

    config, episode, before, sizes = compose_config(["steps=2000000"]), _rows(126, 84), used(), []
    replay = building.build_replay(config, device)
    for _ in range(2):
        for _ in range(config.replay_capacity // config.episode_length):
            replay.write(episode)
            replay.sample()
        sizes.append(used() - before)
    return sizes


def stock_replay_bytes():
    """The size of 100K transitions as the stock environment yields them, from that of one."""
    return 100_000 * _stock_stacked_env().rollout(1).bytes()


def stock_draw(device, rows, size):
    buffer, stacks = _stock_buffer(rows), torch.zeros(rows, 9, size, size, dtype=torch.uint8)
    following = {"pixels": stacks, "done": (torch.arange(rows) % 125 == 124)[:, None]}
    buffer.extend(TensorDict(pixels=stacks, next=following, batch_size=[rows]))
    return buffer.sample


def _rows(count, size):
    flags, floats = torch.zeros(count, 1, dtype=torch.bool), torch.zeros(count, 1)
    entries = {"action": floats, "reward": floats, "done": flags, "terminated": flags}
    frames, first = torch.ones(count, 3, size, size, dtype=torch.uint8), torch.arange(count) % 126
    return TensorDict(frame=frames, first=first == 0, **entries, batch_size=[count])


def _frames(batch, device):
    return torch.randint(256, (batch, 3, 84, 84), dtype=torch.uint8, device=device).squeeze(0)


@torch.no_grad()
def _decide(agent, state, device):
    return state.set("action", agent.act(state["pixels"][None].to(device))[0][0].cpu())


def _stock_stacked_env():
    env = TransformedEnv(_stock_env("cartpole_swingup"), DoubleToFloat())
    env.append_transform(PermuteTransform((-1, -3, -2), in_keys=["pixels"]))
    return env.append_transform(CatFrames(3, -3, in_keys=["pixels"]))


def _stock_buffer(rows):
    sampler = SliceSampler(slice_len=LENGTH, end_key=("next", "done"))
    return TensorDictReplayBuffer(
        storage=LazyTensorStorage(rows), sampler=sampler, batch_size=BATCH * LENGTH
    )


def _stock_env(task):
    names = find_task(task)
    from dm_control import suite

    # DMControlEnv cannot be given an image size, and would render 320 x 240.
    return DMControlWrapper(
        suite.load(*names, task_kwargs={"random": 0}),
        from_pixels=True,
        render_kwargs={"height": 84, "width": 84},
        frame_skip=PAPER_TASKS[task].action_repeat,
    )


def _stepper(env):
    """Every environment goes through the same states, on which a render's time depends."""
    state, generator = env.reset(), torch.Generator().manual_seed(0)

    def step():
        nonlocal state
        action = 2 * torch.rand(env.action_spec.shape, generator=generator) - 1
        _, state = env.step_and_maybe_reset(state.set("action", action))

    return step


def _clip():
    path = Path(_scratch.name) / "clip.mp4"
    media.write_clip(path, torch.randint(256, (20, 3, 84, 84), dtype=torch.uint8).unbind())
    return path
