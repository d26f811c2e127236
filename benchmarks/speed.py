"""Each measure beside its baseline, on this machine: python -m benchmarks.speed [ROW ...]

Measures run in fresh processes, so that the baselines keep the stock allocator.
"""

import argparse
import math
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from multiprocessing import get_context
from timeit import timeit
from typing import get_args
from unittest.mock import patch

import torch

from benchmarks import runs, timing, workloads
from benchmarks.plain_baselines import PLAIN
from rotoc_torchrl.errors import RotocError, plain_errors
from rotoc_torchrl.huge_pages import use_huge_pages
from rotoc_torchrl.tasks import Setting
from rotoc_torchrl.training.building import pick_device, pick_precision
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.provenance import hardware

Row = tuple[str, ...]
GROUPS = ("step", "updates", "envs", "backgrounds", "replay", "evaluation", "quick", "run")
SETTINGS = get_args(Setting)
ALGORITHMS = (*PLAIN, "plan2explore")
# Any other key would change the work on our side alone.
KEYS = ("device", "precision", "threads", "compile", "cuda_graphs", "eval_workers", "seed")
# The parts of `rotoc train`, which get its huge pages.
OURS = (workloads.update, workloads.draw, workloads.evaluation_episode)


def apart(function, *arguments, huge_pages=False):
    # Spawned, since a forked process would keep its server's choice of pages.
    with patch.dict(os.environ), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")
        if huge_pages:
            use_huge_pages()
        return pool.submit(function, *arguments).result()


def _time(workload, device, *arguments):
    return timing.seconds(workload(device, *arguments), device)


def _time_envs(task):
    """The stock step and ours in each setting, in turns, since rendering's speed drifts."""
    calls = [workloads.stock_env_step(task), *(workloads.env_step(task, s) for s in SETTINGS)]
    turns = [[timeit(call, number=5) / 5 for call in calls] for _ in range(9)]
    return [statistics.fmean(times) for times in zip(*turns[1:], strict=True)]


class Table:
    """Each method yields the rows of one group. `overrides` apply to our side alone."""

    def __init__(self, overrides: list[str], algorithms=ALGORITHMS) -> None:
        for word in overrides:
            if word.partition("=")[0] not in KEYS:
                raise RotocError(f"{word}: the benchmarks take only {', '.join(KEYS)}")
        self.overrides, self.algorithms = overrides, algorithms
        config = compose_config(overrides)
        self.device = pick_device(config.device)
        self.precision = pick_precision(config.precision, self.device)

    def time(self, workload, *arguments) -> float:
        return apart(_time, workload, self.device, *arguments, huge_pages=workload in OURS)

    @cached_property
    def peak(self) -> float:
        return apart(timing.matmul_peak, self.device, self.precision, huge_pages=True)

    @cached_property
    def step_seconds(self) -> float:
        return runs.step_seconds(8 if self.device.type == "cpu" else 1500, *self.overrides)

    def share(self, algorithm: str, seconds: float) -> str:
        return f"{workloads.update_flops(algorithm) / seconds / self.peak:.0%}"

    def step(self) -> Iterator[Row]:
        ours, plain = self.step_seconds, self.time(workloads.plain_training_step)
        yield *timed("a whole step of `rotoc train`", ours, plain), self.share("rotoc", ours)

    def updates(self) -> Iterator[Row]:
        for name in self.algorithms:
            ours = self.time(workloads.update, name, self.overrides)
            plain = self.time(workloads.plain_update, name) if name in PLAIN else None
            yield *timed(f"`{name}` update", ours, plain), self.share(name, ours)

    def envs(self) -> Iterator[Row]:
        for task in ("cartpole_swingup", "ball_in_cup_catch", "reacher_easy", "cheetah_run"):
            stock, *times = apart(_time_envs, task)
            for setting, ours in zip(SETTINGS, times, strict=True):
                yield timed(f"`make_env` step, {task}, {setting}", ours, stock)

    def backgrounds(self) -> Iterator[Row]:
        for setting in ("noise", "video"):
            for batch in (1, 256):
                pair = (workloads.background, workloads.plain_background)
                times = (self.time(each, setting, batch) / batch for each in pair)
                yield timed(f"{setting} on a frame, in batches of {batch}", *times)

    def replay(self) -> Iterator[Row]:
        # A million full-size frames would take 21 GB, and the stock buffer six times as much.
        for size, rows in ((84, 1000), (84, 30_000), (8, 1000), (8, 1_000_000)):
            pair = (workloads.draw, workloads.stock_draw)
            times = (self.time(each, rows, size) for each in pair)
            yield timed(f"a draw of {size} x {size} frames from {rows:,} rows", *times)
        full, later = apart(workloads.replay_bytes, self.device, huge_pages=True)
        stock = apart(workloads.stock_replay_bytes)
        for title, size in (("", full), (", after as many again", later)):
            sizes = (f"{size / 1e9:.2f} GB", f"{stock / 1e9:.2f} GB")
            yield f"a replay of 100K transitions{title}", *sizes, f"{stock / size:.1f}x"

    def evaluation(self) -> Iterator[Row]:
        pair = (workloads.evaluation_episode, workloads.plain_evaluation_episode)
        ours, plain = (self.time(each) / workloads.EPISODE_DECISIONS for each in pair)
        yield timed("a decision of evaluation", ours, plain)
        yield "its share of a run, without workers", f"{ours / (ours + self.step_seconds):.1%}"

    def quick(self) -> Iterator[Row]:
        seconds, curve = runs.race(3600, 600, *self.overrides, "preset=quick")
        yield "`preset=quick`, until it scores 600", outcome(seconds, curve)

    def run(self, limit: float = 1800) -> Iterator[Row]:
        """Hours on a CPU, so it is left out there."""
        if self.device.type == "cuda":
            seconds, curve = runs.race(limit, math.inf, *self.overrides)
            yield "cartpole swingup to 500K steps", outcome(seconds, curve)
            if curve:
                updating = (max(curve) // 8 - 1000) * self.step_seconds
                yield (
                    "its share in start-up, evaluation and saving",
                    f"{1 - updating / seconds:.0%}",
                )

    def print_heading(self) -> None:
        print(f"{hardware(self.device)}, torch {torch.__version__}, overrides {self.overrides}")
        print(f"Measured matmul peak: {self.peak / 1e9:,.0f} GFLOP/s in {self.precision}\n")
        print_row(("What", "Ours", "Baseline", "Ratio", "Share of peak"))
        print_row(("---",) * 5)


def timed(title: str, ours: float, baseline: float | None) -> Row:
    if baseline is None:
        return title, milliseconds(ours), "", ""
    return title, milliseconds(ours), milliseconds(baseline), f"{baseline / ours:.1f}x"


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f} ms" if seconds >= 1 else f"{1e3 * seconds:.4g} ms"


def outcome(seconds: float, curve: dict[int, float]) -> str:
    last = f"{curve[max(curve)]:.0f} at step {max(curve):,}" if curve else "no evaluation yet"
    return f"{seconds / 60:.1f} min: {last}"


def print_row(row: Row) -> None:
    print("| " + " | ".join(row + ("",) * (5 - len(row))) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        help=f"groups of rows ({', '.join(GROUPS)}), algorithms for the updates, and key=value",
    )
    words = parser.parse_args().words
    overrides = [word for word in words if "=" in word]
    if unknown := set(words) - {*overrides, *GROUPS, *ALGORITHMS}:
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    table = Table(overrides, [word for word in words if word in ALGORITHMS] or ALGORITHMS)
    table.print_heading()
    for group in [word for word in words if word in GROUPS] or GROUPS:
        for row in getattr(table, group)():
            print_row(row)


if __name__ == "__main__":
    with plain_errors():
        main()
