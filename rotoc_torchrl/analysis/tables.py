"""The tables of a report."""

import csv
import math
from importlib.resources import files
from statistics import fmean

from rotoc_torchrl.analysis import statistics
from rotoc_torchrl.analysis.comparison import Cell, Comparison
from rotoc_torchrl.analysis.output import Table, slug
from rotoc_torchrl.analysis.runs import CLIP_KEYS, Run

ABSENT = "–"


def all_scores(comparison: Comparison) -> Table:
    header = ["algorithm", "task", "setting", "step", "seeds", "mean", "sem", "preset", "variant"]
    rows = []
    for cell in comparison.cells.values():
        run = cell.runs[0]
        for step, (seeds, mean, sem) in cell.curve.items():
            numbers = [step, seeds, round(mean, 6), "" if math.isnan(sem) else round(sem, 6)]
            names = [run.changes.get("preset", ""), run.variant]
            rows.append([run.algorithm, run.task, run.setting, *numbers, *names])
    return Table("scores", "Every evaluated step", header, rows)


def final_scores(comparison: Comparison, setting: str) -> Table:
    caption = f"Return in the {setting} setting: mean ± standard error over n seeds."
    columns = {task: (task, setting) for task in comparison.tasks(setting)}
    return Table(f"returns-{slug(setting)}", caption, *_final_columns(comparison, columns))


def scores_by_setting(comparison: Comparison, task: str) -> Table:
    caption = f"Return on {task}: mean ± standard error over n seeds."
    columns = {setting: (task, setting) for setting in comparison.settings}
    return Table("returns", caption, *_final_columns(comparison, columns))


def _final_columns(
    comparison: Comparison, columns: dict[str, tuple[str, str]]
) -> tuple[list[str], list[list[str]]]:
    """The header and rows of final returns, for a task and a setting under each title."""
    steps = {place: comparison.usual_step(*place) for place in columns.values()}
    header = ["method", *(f"{title} at {steps[place]:,}" for title, place in columns.items())]
    return header, [
        [method, *(_final(comparison.cells.get((method, *at)), s) for at, s in steps.items())]
        for method in comparison.methods_in(*(setting for _, setting in steps))
    ]


def _final(cell: Cell | None, usual_step: int) -> str:
    if cell is None:
        return ABSENT
    steps = dict.fromkeys([usual_step] * cell.has(usual_step) + [cell.final_step])
    text = "; ".join(
        cell.curve[s].text() + (f" at {s:,}" if s != usual_step else "") for s in steps
    )
    unfinished = sum(not run.finished for run in cell.runs)
    return f"{text}, {unfinished} unfinished" if unfinished else text


def seeds(comparison: Comparison) -> Table:
    """What a mean hides: a seed that collapsed, or a last evaluation that was lucky."""
    rows = []
    for key, cell in comparison.cells.items():
        step = cell.final_step
        runs = [run for run in cell.runs if step in run.curve]
        runs.sort(key=lambda run: (len(run.seed), run.seed))
        curves = [[value for at, value in run.curve.items() if at <= step] for run in runs]
        columns = (
            [run.seed for run in runs],
            [f"{run.curve[step]:.0f}" for run in runs],
            [f"{fmean(curve):.0f}" for curve in curves],
        )
        rows.append([*key, f"{step:,}", *map(", ".join, columns)])
    caption = "Each seed's return at the last step, and the mean of its evaluations up to there."
    header = ["method", "task", "setting", "step", "seeds", "last return", "mean of the curve"]
    return Table("seeds", caption, header, rows)


def across_tasks(comparison: Comparison, setting: str) -> Table:
    scores = comparison.scores_across_tasks(setting)
    reference = next(iter(scores), comparison.methods[0])
    rows = []
    for method in comparison.methods_in(setting):
        if method not in scores:
            rows.append([method, ABSENT, "a task is missing or unfinished", ABSENT])
            continue
        chance = statistics.probability_of_improvement(scores[reference], scores[method])
        iqm = statistics.interquartile_mean(scores[method])
        seeds = " to ".join(
            map(str, dict.fromkeys(f(map(len, scores[method])) for f in (min, max)))
        )
        rows.append([method, seeds, iqm.text(), ABSENT if method == reference else chance.text(2)])
    tasks = comparison.tasks(setting)
    steps = " or ".join(
        f"{s:,}" for s in sorted({comparison.usual_step(t, setting) for t in tasks})
    )
    caption = (
        f"Across the tasks of the {setting} setting ({len(tasks)}) at step {steps}, "
        "with 90% stratified bootstrap intervals."
    )
    header = ["method", "seeds per task", "interquartile mean", f"P({reference} is better)"]
    return Table(f"across-tasks-{slug(setting)}", caption, header, rows)


def drops(comparison: Comparison) -> Table:
    rows = []
    for method, task, setting in comparison.cells:
        if setting != "standard" and (drop := comparison.drop(method, task, setting)):
            step, lost, error = drop
            shown = f"{lost:.0f}" + ("" if math.isnan(error) else f" ± {error:.0f}")
            rows.append([method, task, setting, step, shown])
    caption = "Return lost to each background, against the standard setting, ± standard error."
    return Table("drops", caption, ["method", "task", "setting", "step", "drop"], rows)


def published(comparison: Comparison) -> Table:
    """Others' scores, where a cell of ours has their task, setting, step and protocol."""
    ours = [cell for cell in comparison.cells.values() if _follows_its_paper(cell.runs[0])]
    text = files("rotoc_torchrl.analysis").joinpath("published.csv").read_text(encoding="utf-8")
    rows = []
    for score in csv.DictReader(text.splitlines()):
        place, step = (score["task"], score["setting"]), int(score["step"])
        matching = [
            (run, cell.curve[step].text())
            for cell in ours
            if ((run := cell.runs[0]).task, run.setting) == place and step in cell.curve
            if (run.algorithm == "drqv2") == (score["protocol"] == "drqv2")
        ]
        given = statistics.Summary(int(score["seeds"]), float(score["mean"]), float(score["sem"]))
        theirs = f"published: {given.text()}"
        theirs += f", but {score['note']}" if score["note"] else ""
        same = [(run.method, own) for run, own in matching if run.algorithm == score["algorithm"]]
        for method, own in same or [(score["algorithm"], ABSENT)] * bool(matching):
            rows.append([method, *place, step, own, theirs, score["source"]])
    header = ["method", "task", "setting", "step", "these runs", "published, not ours", "source"]
    return Table("published", "Published scores, which these runs did not produce.", header, rows)


def _follows_its_paper(run: Run) -> bool:
    return run.changes.get("preset") == "paper" and run.changes.keys() <= {"preset", *CLIP_KEYS}


def methods(comparison: Comparison) -> Table:
    """How each method departs from its preset, including what its name leaves unsaid."""
    described = {
        (
            run.method,
            ", ".join(f"{k}={v}" for k, v in run.changes.items()) or f"scores from {run.source}",
        )
        for run in comparison.runs
    }
    caption = "Each method's preset, and its settings that are not that preset's defaults."
    return Table("methods", caption, ["method", "settings"], sorted(described))
