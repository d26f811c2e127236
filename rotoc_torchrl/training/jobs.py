"""What a launcher calls for each run of a sweep."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import files
from rotoc_torchrl.training.config import RunConfig

# Importing these once, in the server that forks the runs, saves each run several seconds.
PRELOADED = ["rotoc_torchrl.training.run", "joblib", "matplotlib.figure", "torch._dynamo"]


class Job:
    """Trains run number n, whose config is `folder/n.json`, in the process that calls it.

    The call returns why the run failed, or an empty string.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.import_path = list(sys.path)

    def __call__(self, tree: DictConfig) -> str:
        # An agent from outside the package must be found wherever the job lands.
        sys.path[:0] = [entry for entry in self.import_path if entry not in sys.path]
        path = self.folder / f"{HydraConfig.get().job.num}.json"
        return self.run(RunConfig.parse(files.read_json(path)), path.with_suffix(".outcome"))

    def run(self, config: RunConfig, outcome: Path) -> str:
        _train(config, None, outcome)
        return outcome.read_text()


class LocalJob(Job):
    """Gives each run a process of its own, so that one killed for its memory takes no other along.

    Args:
        slots: how many runs go at once.
        gpus: how many GPUs the slots are spread over.
        threads: each run's share of the cores.
    """

    def __init__(self, folder: Path, slots: int, gpus: int, threads: int) -> None:
        super().__init__(folder)
        self.slots, self.gpus, self.threads = slots, gpus, threads
        self.stop_file = folder / "stop"
        self.launcher_pid = os.getpid()
        # Each run imports the launching script again, and so whatever it takes from this package.
        self.imported = [name for name in list(sys.modules) if name.startswith("rotoc_torchrl.")]

    def run(self, config: RunConfig, outcome: Path) -> str:
        if os.getpid() != self.launcher_pid:
            # joblib answers the death of a worker by killing every run before it can save.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
        if self.stop_file.exists():
            return "stopped"
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([*PRELOADED, *self.imported])
        with self._device(config) as device:
            config = config.replace(device=device, progress=config.progress and self.slots == 1)
            child = context.Process(target=_train, args=(config, self.threads, outcome))
            child.start()
            while child.is_alive():
                if self.stop_file.exists():
                    child.terminate()
                child.join(0.5)
        return outcome.read_text() if outcome.exists() else "its process was killed"

    @contextmanager
    def _device(self, config: RunConfig) -> Iterator[str]:
        """The GPU of the first slot that no other run of the sweep holds."""
        for slot in range(self.slots if self.gpus else 0):
            lock = FileLock(self.folder / f"slot-{slot}.lock", blocking=False)
            try:
                lock.acquire()
            except Timeout:
                continue
            try:
                yield f"cuda:{slot % self.gpus}"
            finally:
                lock.release()
            return
        yield config.device


def _train(config: RunConfig, threads: int | None, outcome: Path) -> None:
    # Imported late: joblib's workers only wait for runs, and torch would cost each one's memory.
    import torch

    from rotoc_torchrl.training import process
    from rotoc_torchrl.training.run import train

    process.tune_allocator()
    if threads is not None:
        torch.set_num_threads(threads)
    failure = ""
    try:
        train(config)
    except process.Stopped as stop:
        # A job that leaves without a result is one that submitit waits for while Slurm requeues it.
        sys.exit(128 + stop.signal_number)
    except RotocError as error:
        failure = " ".join(str(error).splitlines())
    except Exception as error:
        traceback.print_exc()
        failure = repr(error)
    outcome.write_text(failure)
