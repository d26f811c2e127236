"""The figures of a report."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rotoc_torchrl.analysis import statistics
from rotoc_torchrl.analysis.comparison import Cell, Comparison

MARKERS = ("", "o", "s", "^", "D", "v")


def look(method: str, methods: Sequence[str]) -> dict[str, Any]:
    """A colour, and past ten methods a marker too, that a method keeps in every figure."""
    turn, colour = divmod(methods.index(method), 10)
    return {
        "color": mpl.colormaps["tab10"](colour),
        "marker": MARKERS[turn % len(MARKERS)],
        "markersize": 3,
    }


def panels(
    titles: Sequence[str], shown: Sequence[str], methods: Sequence[str]
) -> tuple[Figure, list[Any]]:
    """A panel for each title, above a legend of the `shown` methods."""
    columns = min(3, len(titles))
    rows = math.ceil(len(titles) / columns)
    width = max(5.5, 3.3 * columns)
    legend_columns = max(1, min(len(shown), int(width / (0.7 + 0.07 * max(map(len, shown))))))
    height = (3.2 if columns == 1 else 2.5) * rows + 0.2 * math.ceil(len(shown) / legend_columns)
    figure = Figure(figsize=(width, height))
    axes = [figure.add_subplot(rows, columns, i + 1, title=title) for i, title in enumerate(titles)]
    handles = [Line2D([], [], **look(method, methods)) for method in shown]
    figure.legend(handles, shown, loc="outside lower center", ncols=legend_columns)
    return figure, axes


def step_axis(axes: Any) -> None:
    axes.set(xlabel="simulator steps", xlim=(0, None))
    axes.xaxis.set(
        major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(6, steps=[1, 2, 5, 10])
    )
    axes.grid(alpha=0.25)


def curves(comparison: Comparison, *settings: str) -> Figure:
    places, shown = comparison.places(*settings), comparison.methods_in(*settings)
    titles = [f"{task} ({setting})" for task, setting in places]
    figure, axes = panels(titles, shown, comparison.methods)
    for (task, setting), panel in zip(places, axes, strict=True):
        if len(settings) > 1:
            panel.sharey(axes[0])
        for method in shown:
            if cell := comparison.cells.get((method, task, setting)):
                _draw_curve(panel, cell, look(method, comparison.methods))
        panel.set_ylabel("return")
        step_axis(panel)
    return figure


def _draw_curve(panel: Any, cell: Cell, style: dict[str, Any]) -> None:
    steps, summaries = np.array(list(cell.curve)), list(cell.curve.values())
    seeds, means, _ = np.array(summaries).T
    whole = seeds == len(cell.runs)
    if not whole.all():
        panel.plot(steps, means, linestyle=":", **style)
    alone = {"marker": "o"} if whole.sum() == 1 else {}
    panel.plot(steps[whole], means[whole], **style | alone)
    half = statistics.half_widths(summaries)
    panel.fill_between(
        steps, means - half, means + half, color=style["color"], alpha=0.15, linewidth=0
    )


def by_setting(comparison: Comparison) -> Figure:
    """Final returns side by side, to show what each background costs."""
    tasks = sorted({task for _, task, _ in comparison.cells})
    methods, settings = comparison.methods, comparison.settings
    figure, axes = panels(tasks, methods, methods)
    for (method, task, setting), cell in comparison.cells.items():
        step = comparison.usual_step(task, setting)
        if cell.has(step):
            place = settings.index(setting) + 0.8 * (
                (methods.index(method) + 0.5) / len(methods) - 0.5
            )
            _, mean, sem = cell.curve[step]
            colour = look(method, methods)["color"]
            axes[tasks.index(task)].bar(place, mean, 0.8 / len(methods), yerr=sem, color=colour)
    for task, panel in zip(tasks, axes, strict=True):
        labels = [
            f"{s}\nat {comparison.usual_step(task, s):,}" if task in comparison.tasks(s) else s
            for s in settings
        ]
        panel.set(xticks=range(len(settings)), xticklabels=labels, ylabel="return")
    return figure
