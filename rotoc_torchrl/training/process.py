"""State of the whole process: its memory, threads, global generators and stop signals."""

import ctypes
import platform
import random
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
CGROUPS = Path("/sys/fs/cgroup")


def tune_allocator() -> None:
    """Make glibc keep freed memory, so that each update does not fault its activations in again.

    This changes the whole process, so only entry points call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def free_memory() -> int:
    """The bytes that this process may still take, within a container's or a Slurm job's limit."""
    free = psutil.virtual_memory().available
    membership = Path("/proc/self/cgroup")
    if membership.exists():
        group = Path(membership.read_text().splitlines()[-1].split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            limit = CGROUPS / folder / "memory.max"
            if limit.exists() and (text := limit.read_text().strip()).isdigit():
                free = min(free, int(text) - psutil.Process().memory_info().rss)
    return free


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run torch on `count` threads for a while."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def seed_generators(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def generator_states(device: torch.device) -> dict[str, Any]:
    _, numpy_key, *numpy_rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": [np.asarray(numpy_key).tolist(), *numpy_rest],
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def restore_generators(states: dict[str, Any], device: torch.device) -> None:
    version, key, gauss = states["python"]
    random.setstate((version, tuple(key), gauss))
    numpy_key, position, has_gauss, cached = states["numpy"]
    np.random.set_state(("MT19937", numpy_key, position, has_gauss, cached))
    torch.set_rng_state(states["torch"].clone())
    if device.type == "cuda" and states["cuda"] is not None:
        torch.cuda.set_rng_state(states["cuda"].clone(), device)


@contextmanager
def private_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators for a while, then put them back as they were."""
    states = generator_states(device)
    seed_generators(seed, device)
    try:
        yield
    finally:
        restore_generators(states, device)


class Stopped(KeyboardInterrupt):
    """A signal ended the run. Its checkpoint is up to date."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@dataclass
class StopRequest:
    signal_number: int | None = None

    def check(self) -> None:
        if self.signal_number is not None:
            raise Stopped(self.signal_number)


@contextmanager
def deferred_signals(on_signal: Callable[[], object] = lambda: None) -> Iterator[StopRequest]:
    """Hold SIGINT and SIGTERM until the loop reaches a point from which it can resume."""
    request = StopRequest()

    def remember(signal_number: int, frame: object) -> None:
        request.signal_number = signal_number
        on_signal()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, remember) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
