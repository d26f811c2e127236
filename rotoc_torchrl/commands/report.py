import sys
from argparse import Namespace
from pathlib import Path

from pydantic import PositiveInt

from rotoc_torchrl.analysis.report import write_report
from rotoc_torchrl.commands import arguments
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.schema import Schema


class Options(Schema):
    out: Path = Path("report")
    step: PositiveInt | None = None


def run(words: list[str], flags: Namespace) -> None:
    paths, values = arguments.split(words)
    options = Options.parse(values)
    if not paths:
        raise RotocError("expected run folders, their parents or CSV files: rotoc report runs/")
    notes = write_report(paths, options.out, options.step).notes
    if notes:
        print(f"Note 1 of {len(notes)} on the page: {notes[0]}", file=sys.stderr)
    print(f"Wrote {options.out / 'index.html'}.")
