"""Tables and figures as files. Users' text stays text in every format."""

import csv
import hashlib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from rotoc_torchrl.training import files

STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
    "figure.constrained_layout.use": True,
}
LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
    "²": "$^2$",
}


@dataclass
class Table:
    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def write(self, folder: Path) -> list[Path]:
        """As CSV, Markdown and LaTeX."""
        return [
            self.write_csv(folder),
            self._save(folder, "md", self.markdown()),
            self._save(folder, "tex", self.latex()),
        ]

    def write_csv(self, folder: Path) -> Path:
        return self._save(folder, "csv", self.csv())

    def _save(self, folder: Path, suffix: str, text: str) -> Path:
        path = folder / f"{self.name}.{suffix}"
        files.write_atomically(path, text.encode())
        return path

    def csv(self) -> str:
        text = io.StringIO()
        lines = [self.header, *self.rows]
        csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
        return text.getvalue()

    def markdown(self) -> str:
        lines = [" | ".join(map(_plain_markdown, line)) for line in (self.header, *self.rows)]
        lines.insert(1, " | ".join(["---"] * len(self.header)))
        return f"{_plain_markdown(self.caption)}\n\n" + "".join(f"| {line} |\n" for line in lines)

    def latex(self) -> str:
        """A `tabular` for booktabs."""
        header, *rows = (
            " & ".join(_one_line(cell).translate(str.maketrans(LATEX)) for cell in line) + r" \\"
            for line in (self.header, *self.rows)
        )
        columns = "l" + "r" * (len(self.header) - 1)
        opening = [f"% {_one_line(self.caption)}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        return "\n".join(
            [*opening, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
        )


def styled() -> Any:
    """A context in which figures get the package's style."""
    return mpl.rc_context(STYLE)


def figure_files(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.pdf", folder / f"{name}.png"


def save_figure(figure: Figure, folder: Path, name: str) -> bytes:
    """Write it as PDF and PNG, and return the PNG."""
    for path in figure_files(folder, name):
        data = io.BytesIO()
        figure.savefig(data, format=path.suffix[1:], dpi=160)
        files.write_atomically(path, data.getvalue())
    return data.getvalue()


def remove_outdated(folder: Path, written: Sequence[Path]) -> None:
    """Record the files just `written`, and remove the last record's others: they show other runs.

    A file that the user has added or edited stays.
    """

    def name(path: Path) -> bytes:
        return bytes(path.relative_to(folder))

    def entry(path: Path) -> bytes:
        return name(path) + b" " + hashlib.sha256(path.read_bytes()).hexdigest().encode()

    record = folder / ".written"
    with files.writing(record):
        earlier = set(record.read_bytes().splitlines() if record.exists() else ())
        names = {line.rpartition(b" ")[0] for line in earlier}
        for parent in {path.parent for path in written}:
            for path in set(parent.iterdir()) - set(written):
                if name(path) in names and entry(path) in earlier:
                    path.unlink()
        files.write_atomically(record, b"\n".join(map(entry, written)))


def slug(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)[:100]


def _one_line(cell: Any) -> str:
    return " ".join(str(cell).split())


def _plain_markdown(cell: Any) -> str:
    return re.sub(r"([\\`*\[<>|&$]|(?<!\w)_)", r"\\\1", _one_line(cell))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and re.match(
        r"\s*([=+@]|-(?![\d.]+( ± [\d.]+)?( \(n=\d+\))?( at [\d,]+)?$))", cell
    )
    return f"'{cell}" if is_formula else cell
