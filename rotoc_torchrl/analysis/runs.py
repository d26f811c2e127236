"""Finding runs, reading their curves, and naming them by how they differ."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import files
from rotoc_torchrl.training.compose import default_settings, read_config
from rotoc_torchrl.training.config import FREE_KEYS, flatten
from rotoc_torchrl.training.logs import read_rows

CLIP_KEYS = ("videos", "eval_videos")
VIDEO_KEYS = (*CLIP_KEYS, "video_pool", "video_redraw")
# A difference in these is named between algorithms too, not only within one.
PROTOCOL_KEYS = {
    "preset",
    "trained_for",
    "simulator",
    "episode_steps",
    "action_repeat",
    "image_size",
    "supersample",
    "frame_stack",
    "shadows",
    *VIDEO_KEYS,
}
NOT_COMPARED = {*FREE_KEYS, "algorithm", "task", "setting", "seed"} - set(CLIP_KEYS)


@dataclass
class Run:
    """One seed's curve.

    Attributes:
        curve: the mean return of the episodes at each evaluated step.
        settings: all that can tell it from a run of another seed.
        changes: the preset, and the settings that are not that preset's defaults.
        variant: those of `changes` that tell it from the other runs; see `name_variants`.
    """

    source: Path
    algorithm: str
    task: str
    setting: str
    seed: str
    curve: dict[int, float]
    finished: bool = True
    settings: dict[str, str] = field(default_factory=dict)
    changes: dict[str, str] = field(default_factory=dict)
    variant: str = ""

    @property
    def method(self) -> str:
        return f"{self.algorithm} ({self.variant})" if self.variant else self.algorithm


def find_runs(root: Path) -> Iterator[Path]:
    """The run folders at or under `root`."""
    if not root.is_dir():
        raise RotocError(f"{root} is not a folder")
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        is_run = "config.yaml" in names and ("eval.csv" in names or "meta.json" in names)
        if is_run and real not in seen:
            yield Path(folder)
        visible = sorted(name for name in subfolders if not name.startswith("."))
        subfolders[:] = [] if real in seen else visible
        seen.add(real)


def read_run(folder: Path) -> Run:
    config = flatten(read_config(folder / "config.yaml"))
    try:
        algorithm, task, setting, seed, preset = (
            str(config[key]) for key in ("algorithm", "task", "setting", "seed", "preset")
        )
    except KeyError as error:
        raise files.damaged(folder / "config.yaml", f"it lacks {error}") from None
    # An algorithm from outside the package shares SAC's defaults for all that depends on the task.
    defaults = _defaults(algorithm, task, setting, preset) or _defaults(
        "sac", task, setting, preset
    )
    settings = {
        key: os.path.normpath(value) if key in CLIP_KEYS and isinstance(value, str) else str(value)
        for key, value in sorted(config.items())
        if key not in NOT_COMPARED
    }
    changes = {"preset": preset} | {
        k: v for k, v in settings.items() if config[k] != defaults.get(k)
    }
    curve = read_curve(folder / "eval.csv")
    meta = files.read_json(folder / "meta.json") if (folder / "meta.json").exists() else {}
    finished = meta.get("finished", max(curve, default=0) >= config.get("steps", 0))
    return Run(folder, algorithm, task, setting, seed, curve, finished, settings, changes)


def name_variants(runs: Sequence[Run]) -> None:
    """Give runs with different settings different variants, leaving out what they all share."""
    trained = [run for run in runs if run.settings]
    changed = {key for run in trained for key in run.changes}
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    departures: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for run in trained:
        for key in changed:
            if key not in VIDEO_KEYS or run.setting == "video":
                values[_scope(run, key)].add(run.settings.get(key, ""))
                departures[_scope(run, key)].add(run.changes.get(key))
    for run in trained:
        run.variant = ", ".join(
            f"{key}={value}"
            for key, value in run.changes.items()
            if min(len(values[_scope(run, key)]), len(departures[_scope(run, key)])) > 1
        )
    algorithms = {run.algorithm for run in trained}
    for run in runs:
        if not run.settings and run.algorithm in algorithms:
            run.variant = "from a CSV"


def _scope(run: Run, key: str) -> tuple[str, str]:
    """Among which runs `key` must be constant to go unsaid."""
    return ("" if key in PROTOCOL_KEYS else run.algorithm, key)


@cache
def _defaults(*choice: str) -> dict[str, Any]:
    return default_settings(*choice)


def read_curve(path: Path) -> dict[int, float]:
    """The mean return at each step of an `eval.csv`, which may not exist yet."""
    returns = defaultdict(list)
    for line, row in enumerate(read_rows(path) if path.exists() else [], start=2):
        try:
            step, value = int(row["step"]), float(row["return"])
        except (KeyError, TypeError, ValueError):
            value = math.nan
        if not math.isfinite(value):
            raise files.damaged(path, f"line {line} is no step and return")
        returns[step].append(value)
    return {step: fmean(values) for step, values in sorted(returns.items())}
