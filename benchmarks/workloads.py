"""What `speed.py` times. Each function sets up a workload, and returns a call that does it once."""

import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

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

from benchmarks.plain import PlainROTOC
from rotoc_torchrl import make_env
from rotoc_torchrl.envs.pixels import make_background
from rotoc_torchrl.envs.rendering import choose_backend
from rotoc_torchrl.replay import FrameReplay
from rotoc_torchrl.tasks import PAPER_TASKS
from rotoc_torchrl.training import building, cost, media, run
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.process import tune_allocator
from rotoc_torchrl.training.trainer import Trainer

BATCH, LENGTH, WARMUP = 256, 2, 100
_scratch = tempfile.TemporaryDirectory()


def update(device):
    tune_allocator()
    agent, index = building.build_agent(compose_config(), 1, device), count()
    chunks = cost.random_chunks(BATCH, agent.context).to(device)
    return lambda: agent.update(chunks.copy(), next(index))


def plain_update(device):
    agent, index = PlainROTOC().to(device), count()
    pixels = torch.randint(256, (2, BATCH, LENGTH, 9, 84, 84), dtype=torch.uint8, device=device)
    action, reward = torch.rand(2, BATCH, LENGTH, 1, device=device)
    batch = {"pixels": pixels[0], "next_pixels": pixels[1], "action": action, "reward": reward}
    return lambda: agent.update(batch, next(index))


def training_step(device):
    """The body of `rotoc train`'s loop: act, step, store, sample and update."""
    tune_allocator()
    config = compose_config([f"warmup_steps={8 * WARMUP}", "eval_episodes=0"])
    parts, meta = run._build(config, device, {}, ExitStack())
    folder = RunFolder(_scratch.name)
    folder.write(config, meta)
    trainer = Trainer(config, folder, parts)
    for _ in range(WARMUP):
        trainer._advance()
    return trainer._advance


def plain_training_step(device):
    env = TransformedEnv(_stock_env("cartpole_swingup"), DoubleToFloat())
    env.append_transform(PermuteTransform((-1, -3, -2), in_keys=["pixels"]))
    env.append_transform(CatFrames(3, -3, in_keys=["pixels"]))
    buffer, agent, index = _stock_buffer(100_000), PlainROTOC().to(device), count()
    buffer.extend(env.rollout(WARMUP))
    state = env.reset()

    def step():
        nonlocal state
        with torch.no_grad():
            state["action"] = agent.act(state["pixels"][None].to(device))[0][0].cpu()
        transition, state = env.step_and_maybe_reset(state)
        buffer.add(transition)
        chunks = buffer.sample().reshape(BATCH, LENGTH).to(device)
        following = {"next_pixels": chunks["next", "pixels"], "reward": chunks["next", "reward"]}
        agent.update(
            {"pixels": chunks["pixels"], "action": chunks["action"], **following}, next(index)
        )

    return step


def env_step(device, task, setting):
    return _stepper(make_env(task, setting, _clip() if setting == "video" else None, seed=0))


def stock_env_step(device, task, setting):
    """TorchRL has no backgrounds, so this is its plain pixel environment in every setting."""
    return _stepper(_stock_env(task))


def background(device, setting):
    transform = make_background(setting, _clip() if setting == "video" else None)
    frame = TensorDict(pixels=torch.randint(256, (3, 84, 84), dtype=torch.uint8))
    return lambda: transform(frame)


def plain_background(device, setting):
    frame, still = torch.randint(256, (2, 3, 84, 84), dtype=torch.uint8)

    def paint():
        drawn = still if setting == "video" else (255 * torch.randn(3, 84, 84)).long() % 256
        mask = (frame[2] > frame[0]) & (frame[2] > frame[1])
        frame.clone()[:, mask] = drawn.byte()[:, mask]

    return paint


def draw(device, rows):
    replay = FrameReplay(rows, BATCH, LENGTH, 3, device)
    flags, floats = torch.zeros(rows, 1, dtype=torch.bool), torch.zeros(rows, 1)
    entries = {"action": floats, "reward": floats, "done": flags, "terminated": flags}
    frames, first = torch.zeros(rows, 3, 8, 8, dtype=torch.uint8), torch.arange(rows) % 126 == 0
    replay.write(TensorDict(frame=frames, first=first, **entries, batch_size=[rows]))
    return replay.sample


def stock_draw(device, rows):
    buffer, stacks = _stock_buffer(rows), torch.zeros(rows, 9, 8, 8, dtype=torch.uint8)
    following = {"pixels": stacks, "done": (torch.arange(rows) % 125 == 124)[:, None]}
    buffer.extend(TensorDict(pixels=stacks, next=following, batch_size=[rows]))
    return buffer.sample


def _stock_buffer(rows):
    sampler = SliceSampler(slice_len=LENGTH, end_key=("next", "done"))
    return TensorDictReplayBuffer(
        storage=LazyTensorStorage(rows), sampler=sampler, batch_size=BATCH * LENGTH
    )


def _stock_env(task):
    choose_backend()
    from dm_control import suite

    # DMControlEnv cannot be given an image size, and would render 320 x 240.
    return DMControlWrapper(
        suite.load(*task.split("_", 1)),
        from_pixels=True,
        render_kwargs={"height": 84, "width": 84},
        frame_skip=PAPER_TASKS[task].action_repeat,
    )


def _stepper(env):
    state = env.reset()

    def step():
        nonlocal state
        _, state = env.step_and_maybe_reset(env.rand_action(state))

    return step


def _clip():
    path = Path(_scratch.name) / "clip.mp4"
    media.write_clip(path, torch.randint(256, (20, 3, 84, 84), dtype=torch.uint8).unbind())
    return path
