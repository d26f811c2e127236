"""Runs grouped into the cells of a comparison: one method on one task in one setting."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rotoc_torchrl.analysis.runs import VIDEO_KEYS, Run, name_variants
from rotoc_torchrl.analysis.statistics import Summary

SETTING_ORDER = {"standard": 0, "noise": 1, "video": 2}


@dataclass
class Cell:
    """Runs that differ in their seed alone."""

    runs: list[Run]

    def returns(self, step: int) -> list[float]:
        return [run.curve[step] for run in self.runs if step in run.curve]

    @cached_property
    def curve(self) -> dict[int, Summary]:
        steps = sorted({step for run in self.runs for step in run.curve})
        return {step: Summary.of(self.returns(step)) for step in steps}

    @property
    def finished(self) -> bool:
        return any(run.finished for run in self.runs)

    def has(self, step: int) -> bool:
        return step <= self.final_step and step in self.curve

    @cached_property
    def final_step(self) -> int:
        """The last step that the most finished runs have, or the most runs if none has finished."""
        runs = [run for run in self.runs if run.finished] or self.runs
        counts = Counter(step for run in runs for step in run.curve)
        return max(counts, key=lambda step: (counts[step], step))


class Comparison:
    """`cells[method, task, setting]`, and `notes` on every run that is not as it should be."""

    def __init__(self, runs: Sequence[Run], last_step: int | None = None) -> None:
        self.notes: list[str] = []
        self.runs = [_until(run, last_step) for run in runs]
        name_variants(self.runs)
        seeds: dict[tuple[str, str, str], dict[str, Run]] = defaultdict(dict)
        for run in sorted(self.runs, key=lambda run: -max(run.curve, default=-1)):
            if not run.curve:
                self.notes.append(f"Left out, with no evaluation: {run.source}.")
                continue
            kept = seeds[run.method, run.task, run.setting].setdefault(run.seed, run)
            if kept is not run:
                self.notes.append(
                    f"Duplicate seed {run.seed}: {kept.source} counts and {run.source} is left out."
                )
            elif not run.finished:
                self.notes.append(
                    f"Unfinished, evaluated up to step {max(run.curve)}: {run.source}."
                )
        self.cells = {key: Cell(list(seeds[key].values())) for key in sorted(seeds)}
        self.methods = sorted(
            {key[0] for key in seeds}, key=lambda m: (not m.startswith("rotoc"), m)
        )
        self.settings = sorted(
            {key[2] for key in seeds}, key=lambda s: (SETTING_ORDER.get(s, 3), s)
        )

        named: dict[tuple[object, ...], str] = {}
        for (method, *place), cell in self.cells.items():
            settings = cell.runs[0].settings
            twin = named.setdefault((*place, *settings.items()), method)
            if settings and twin != method:
                self.notes.append(f"Only the name tells {twin} from {method}: {', '.join(place)}.")

        every_seed = {seed for by_seed in seeds.values() for seed in by_seed}
        for key in self.cells:
            if missing := sorted(every_seed - seeds[key].keys(), key=lambda s: (len(s), s)):
                self.notes.append(f"Missing seeds {', '.join(missing)}: {', '.join(key)}.")

    def tasks(self, setting: str) -> list[str]:
        return sorted({task for _, task, other in self.cells if other == setting})

    def places(self, *settings: str) -> list[tuple[str, str]]:
        """Each task that was run in one of `settings`, with that setting."""
        return [(task, setting) for setting in settings for task in self.tasks(setting)]

    def methods_in(self, *settings: str) -> list[str]:
        present = {method for method, _, other in self.cells if other in settings}
        return [method for method in self.methods if method in present]

    def usual_step(self, task: str, setting: str) -> int:
        """Of the steps at which methods end, the last that the most of them have."""
        cells = [cell for key, cell in self.cells.items() if key[1:] == (task, setting)]
        cells = [cell for cell in cells if cell.finished] or cells
        ends = {cell.final_step for cell in cells}
        return max(ends, key=lambda step: (sum(cell.has(step) for cell in cells), step))

    def scores_across_tasks(self, setting: str) -> dict[str, list[list[float]]]:
        """Each task's returns, one per seed, for the methods that have finished every task."""
        steps = {task: self.usual_step(task, setting) for task in self.tasks(setting)}
        scores = {}
        for method in self.methods_in(setting):
            cells = [
                (self.cells.get((method, task, setting)), step) for task, step in steps.items()
            ]
            tasks = [c.returns(step) for c, step in cells if c and c.finished and c.has(step)]
            if len(tasks) == len(steps):
                scores[method] = tasks
        return scores

    def drop(self, method: str, task: str, setting: str) -> tuple[int, float, float] | None:
        """The last step that both have, the return lost against `standard` there, and its error."""
        other = self.cells[method, task, setting]
        alike = (c for key, c in self.cells.items() if key[1:] == (task, "standard"))
        plain = next((c for c in alike if _same_method(c.runs[0], other.runs[0])), None)
        if plain is None:
            return None
        end = min(plain.final_step, other.final_step)
        step = max((s for s in plain.curve if s <= end and s in other.curve), default=None)
        if step is None:
            return None
        before, after = plain.curve[step], other.curve[step]
        return step, before.mean - after.mean, (before.sem**2 + after.sem**2) ** 0.5


def _same_method(one: Run, other: Run) -> bool:
    """Whether two runs differ only in their backgrounds, and in the defaults that go with those."""
    chosen = (one.changes.keys() | other.changes.keys()) - set(VIDEO_KEYS)
    return one.algorithm == other.algorithm and all(
        one.settings.get(key) == other.settings.get(key) for key in chosen
    )


def _until(run: Run, last_step: int | None) -> Run:
    if last_step is None:
        return replace(run)
    curve = {step: value for step, value in run.curve.items() if step <= last_step}
    return replace(
        run, curve=curve, finished=run.finished or max(run.curve, default=0) >= last_step
    )
