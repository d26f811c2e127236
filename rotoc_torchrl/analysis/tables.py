"""The tables of a report."""

import csv
import math
from importlib.resources import files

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
    steps = {task: comparison.usual_step(task, setting) for task in comparison.tasks(setting)}
    rows = [
        [method, *(_final(comparison.cells.get((method, t, setting)), s) for t, s in steps.items())]
        for method in comparison.methods_in(setting)
    ]
    header = ["method", *(f"{task} at {step:,}" for task, step in steps.items())]
    caption = f"Return in the {setting} setting: mean ± standard error over n seeds."
    return Table(f"returns-{slug(setting)}", caption, header, rows)


def _final(cell: Cell | None, usual_step: int) -> str:
    if cell is None:
        return ABSENT
    # A longer run is compared at the column's step too.
    step = (
        usual_step
        if cell.final_step >= usual_step and usual_step in cell.curve
        else cell.final_step
    )
    text = cell.curve[step].text() + (f" at {step:,}" if step != usual_step else "")
    unfinished = sum(not run.finished for run in cell.runs)
    return f"{text}, {unfinished} unfinished" if unfinished else text


def across_tasks(comparison: Comparison, setting: str) -> Table:
    scores = comparison.scores_across_tasks(setting)
    reference = next(iter(scores), comparison.methods[0])
    rows = []
    for method in comparison.methods_in(setting):
        if method not in scores:
            rows.append([method, "lacks a task or its last step", ABSENT])
            continue
        chance = statistics.probability_of_improvement(scores[reference], scores[method])
        iqm = statistics.interquartile_mean(scores[method])
        rows.append([method, iqm.text(), ABSENT if method == reference else chance.text(2)])
    caption = (
        f"Across the tasks of the {setting} setting ({len(comparison.tasks(setting))}), "
        "with 90% stratified bootstrap intervals."
    )
    header = ["method", "interquartile mean", f"P({reference} is better)"]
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
    ours = {
        (run.algorithm, run.task, run.setting): cell
        for cell in comparison.cells.values()
        if _follows_its_paper(run := cell.runs[0])
    }
    text = files("rotoc_torchrl.analysis").joinpath("published.csv").read_text(encoding="utf-8")
    rows = []
    for score in csv.DictReader(text.splitlines()):
        place, step = (score["task"], score["setting"]), int(score["step"])
        matching = {
            algorithm: cell.curve[step].text()
            for (algorithm, *where), cell in ours.items()
            if tuple(where) == place and step in cell.curve
            if (algorithm == "drqv2") == (score["protocol"] == "drqv2")
        }
        if matching:
            theirs = f"{float(score['mean']):.0f} ± {float(score['sem']):.0f} (n={score['seeds']})"
            source = "; ".join(filter(None, (score["source"], score["note"])))
            measured = matching.get(score["algorithm"], ABSENT)
            rows.append(
                [score["algorithm"], *place, step, measured, f"published: {theirs}", source]
            )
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
