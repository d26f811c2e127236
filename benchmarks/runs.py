"""Measures of whole runs, taken through the `rotoc train` command."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from rotoc_torchrl.analysis.runs import read_curve
from rotoc_torchrl.training.logs import read_rows


@contextmanager
def training(*overrides):
    """A running `rotoc train` and its folder. Both are gone afterwards."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "rotoc_torchrl", "train", f"run_dir={folder}", *overrides]
        process = subprocess.Popen(command, stderr=log)
        try:
            yield process, Path(folder)
        finally:
            failed = process.poll()
            process.kill()
            process.wait()
        if failed:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read()}")


def step_seconds(updates, *overrides):
    """The mean time of a decision with its update, after as many to warm up."""
    span = 8 * updates
    words = [f"warmup_steps={8 * span}", f"steps={10 * span}", f"log_every={span}"]
    with training(*overrides, *words, "eval_episodes=0") as (process, folder):
        process.wait()
        clock = [float(row["seconds"]) for row in read_rows(folder / "train.csv")]
    return (clock[-1] - clock[-2]) / updates


def race(limit, goal, *overrides):
    """Train until an evaluation reaches `goal`, the run ends, or `limit` seconds have passed.

    Returns the seconds since the command began, and the mean return at each evaluated step.
    """
    began = time.monotonic()
    with training(*overrides) as (process, folder):
        while True:
            ended, elapsed = process.poll() is not None, time.monotonic() - began
            curve = read_curve(folder / "eval.csv")
            if ended or elapsed > limit or any(score >= goal for score in curve.values()):
                return elapsed, curve
            time.sleep(1)
