"""`rotoc report`: any set of runs as one page, with its tables and figures as files."""

import base64
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from rotoc_torchrl.analysis import figures, output, tables
from rotoc_torchrl.analysis.comparison import Comparison
from rotoc_torchrl.analysis.runs import Run, find_runs, read_run
from rotoc_torchrl.analysis.spreadsheet import read_scores
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import files


def write_report(
    sources: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str], step: int | None = None
) -> Comparison:
    """Write `index.html`, `scores.csv`, `tables/` and `figures/` into `out`.

    Args:
        sources: run folders, folders that hold runs, and CSV files of scores.
        step: leave out the evaluations after this step.
    """
    folder = Path(out).expanduser()
    paths = [Path(source).expanduser() for source in sources]
    if (folder / "scores.csv").resolve() in {path.resolve() for path in paths}:
        raise RotocError(
            f"the report would write over {folder / 'scores.csv'}: choose another out="
        )
    runs, unreadable = _gather(paths)
    comparison = Comparison(runs, step)
    comparison.notes += unreadable
    if not comparison.cells:
        where = ", ".join(map(str, paths))
        raise RotocError(f"found no evaluated run in {where}. {' '.join(comparison.notes[:1])}")
    _require_distinct_file_names(comparison.settings)
    written: list[Path] = []

    def picture(figure: Figure, name: str) -> str:
        written.extend(output.figure_files(folder / "figures", name))
        return base64.b64encode(output.save_figure(figure, folder / "figures", name)).decode()

    sections = []
    with output.styled():
        task, *others = {task for _, task, _ in comparison.cells}
        if not others and len(comparison.settings) > 1:
            image = picture(figures.curves(comparison, *comparison.settings), "curves")
            sections.append(("All settings", image, [tables.scores_by_setting(comparison, task)]))
        for setting in comparison.settings:
            image = picture(figures.curves(comparison, setting), f"curves-{output.slug(setting)}")
            shown = [
                tables.final_scores(comparison, setting),
                tables.across_tasks(comparison, setting),
            ]
            sections.append((f"Setting: {setting}", image, shown))
        if (drops := tables.drops(comparison)).rows:
            image = picture(figures.by_setting(comparison), "by-setting")
            sections.append(("What the backgrounds cost", image, [drops]))
    if (published := tables.published(comparison)).rows:
        sections.append(("Published scores", "", [published]))
    sections.append(
        ("Methods and seeds", "", [tables.methods(comparison), tables.seeds(comparison)])
    )

    tables.all_scores(comparison).write_csv(folder)
    for _, _, shown in sections:
        for table in shown:
            written += table.write(folder / "tables")
    output.remove_outdated(folder, written)
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        sections=sections,
        notes=comparison.notes,
        runs=sum(len(cell.runs) for cell in comparison.cells.values()),
    )
    files.write_atomically(folder / "index.html", page.encode())
    return comparison


def _require_distinct_file_names(settings: Sequence[str]) -> None:
    taken: dict[str, str] = {}
    for setting in settings:
        if (first := taken.setdefault(output.slug(setting), setting)) != setting:
            raise RotocError(
                f"the settings {first!r} and {setting!r} would share their files: rename one"
            )


def _gather(paths: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """The runs, each once however often it is named, and a note for each that cannot be read."""
    found = [item for path in paths for item in ([path] if path.is_file() else find_runs(path))]
    runs, notes = [], []
    for path in {item.resolve(): item for item in found}.values():
        if path.is_file():
            runs += read_scores(path)
            continue
        try:
            runs.append(read_run(path))
        except RotocError as error:
            notes.append(f"Left out: {error}")
    return runs, notes
