"""Processes that evaluate stored weights on the CPU while training goes on."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.envs import PixelEnv
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import building, process
from rotoc_torchrl.training.config import RunConfig
from rotoc_torchrl.training.evaluation import score_step
from rotoc_torchrl.training.packing import read_packed

_own_parts: tuple[PixelEnv, Agent] | None = None


class WorkerError(RotocError):
    """An evaluation failed. The state of training is sound."""


class EvaluationWorkers:
    """A pool that starts on the first `submit`, and ends with `close` or with this process."""

    def __init__(self, config: RunConfig, precision: str) -> None:
        self.config, self.precision = config, precision
        self._pool: ProcessPoolExecutor | None = None
        self._results: dict[int, Future[list[float]]] = {}

    def submit(self, step: int, weights: Path) -> None:
        if self._pool is None:
            # A fork would share this process's OpenGL and CUDA contexts.
            context = multiprocessing.get_context("spawn")
            lifeline, self._lifeline = context.Pipe(duplex=False)
            count = max(1, self.config.eval_workers)
            self._pool = ProcessPoolExecutor(count, context, _start, (lifeline,))
        # Workers inherit the mask, so Ctrl-C is left to the trainer.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            with _reporting_failure():
                self._results[step] = self._pool.submit(
                    _evaluate, self.config, self.precision, step, weights
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def has_finished(self, step: int) -> bool:
        return self._results[step].done()

    def returns(self, step: int, stop: process.StopRequest) -> list[float]:
        """Waits for the returns of `step`, unless the run is asked to stop."""
        while not wait([self._results[step]], timeout=0.1).done:
            stop.check()
        with _reporting_failure():
            return self._results.pop(step).result()

    def close(self) -> None:
        if self._pool is not None:
            self._lifeline.close()
            self._pool.shutdown(cancel_futures=True)


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise WorkerError(
            "an evaluation worker died. The same command resumes the run; "
            "eval_workers=0 evaluates without workers."
        ) from None
    except Exception as error:
        raise WorkerError(f"in an evaluation worker, {type(error).__name__}: {error}") from error


def _start(lifeline: Connection) -> None:
    def exit_once_closed() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=exit_once_closed, daemon=True).start()
    torch.set_num_threads(1)


def _evaluate(config: RunConfig, precision: str, step: int, weights: Path) -> list[float]:
    global _own_parts
    if _own_parts is None:
        cpu = torch.device("cpu")
        env = building.build_env(config, cpu, evaluation=True)
        _own_parts = env, building.build_agent(config, env.action_spec.shape[-1], cpu, precision)
    env, agent = _own_parts
    agent.load_weights(read_packed(weights))
    return score_step(env, agent.policy(), config, step)
