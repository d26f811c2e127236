"""Estimates of what a run will take, before it starts."""

import time
from collections.abc import Sequence

import torch
from tensordict import TensorDict, TensorDictBase

from rotoc_torchrl.agents import Context
from rotoc_torchrl.training import building, process
from rotoc_torchrl.training.config import RunConfig

# Rough constants, from two cores of an AMD EPYC with software rendering.
DECISION_SECONDS = {True: 0.014, False: 0.005}  # with and without shadows
PROCESS_BYTES = 800_000_000
WORKING_BYTES_PER_PIXEL = 300
STATE_BYTES = {"paper": 130_000_000, "quick": 15_000_000, "smoke": 1_000_000}


def replay_bytes(config: RunConfig) -> int:
    decisions = min(config.replay_capacity, config.steps // config.action_repeat)
    return decisions * 3 * config.image_size**2


def memory_bytes(config: RunConfig) -> int:
    pixels = config.batch_size * config.chunk_length * config.image_size**2
    return PROCESS_BYTES + replay_bytes(config) + WORKING_BYTES_PER_PIXEL * pixels


def disk_bytes(config: RunConfig) -> int:
    snapshots = config.steps // config.snapshot_every if config.snapshot_every else 0
    return replay_bytes(config) + STATE_BYTES[config.preset] * (2 + snapshots) // 2


def total_seconds(configs: Sequence[RunConfig], threads: int) -> float:
    """The time of all the runs from their start, with each kind of update timed on this machine.

    Args:
        threads: those of a run that does not set its own.
    """
    per_sample: dict[str, float] = {}
    total = 0.0
    for config in configs:
        samples = config.batch_size * config.chunk_length
        if config.algorithm not in per_sample:
            with process.torch_threads(config.threads or threads):
                per_sample[config.algorithm] = update_seconds(config) / samples
        updates = (
            max(0, config.steps - config.warmup_steps) / config.action_repeat / config.update_every
        )
        evaluated = config.steps // config.eval_every * config.eval_episodes * config.episode_steps
        decisions = (config.steps + evaluated) / config.action_repeat
        total += updates * samples * per_sample[config.algorithm]
        total += decisions * DECISION_SECONDS[config.shadows]
    return total


def update_seconds(config: RunConfig, updates: int = 2) -> float:
    """The mean time of an update on random data, after one to warm up."""
    device = building.pick_device(config.device)
    agent = building.build_agent(
        config, 1, device, building.pick_precision(config.precision, device)
    )
    chunks = random_chunks(config.batch_size, agent.context).to(device)
    times = []
    for index in range(1 + updates):
        began = time.perf_counter()
        # Reading a result waits for the device.
        next(iter(agent.update(chunks.copy(), index).values())).item()
        times.append(time.perf_counter() - began)
    return sum(times[1:]) / updates


def random_chunks(batch_size: int, context: Context) -> TensorDictBase:
    """Noise in the shape of a sample from the replay."""
    shape = (batch_size, context.chunk_length)
    pixels = torch.randint(256, (2, *shape, *context.observation_shape), dtype=torch.uint8)
    going = torch.zeros(*shape, 1, dtype=torch.bool)
    return TensorDict(
        pixels=pixels[0],
        action=torch.rand(*shape, context.action_dim),
        next={
            "pixels": pixels[1],
            "reward": torch.rand(*shape, 1),
            "done": going,
            "terminated": going,
        },
        batch_size=shape,
    )
