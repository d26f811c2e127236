"""A user's own scores, from a CSV file as a spreadsheet saves it."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from rotoc_torchrl.analysis.runs import Run
from rotoc_torchrl.errors import RotocError

COLUMNS = ("algorithm", "task", "setting", "seed", "step", "return")
# One mark before exactly three digits: a thousand and more, or one with decimals.
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_scores(path: Path) -> list[Run]:
    """One run per algorithm, task, setting and seed. Rows at one step are its episodes."""
    rows, delimiter = _read_table(path)
    numbers = [row[key] for row in rows.values() for key in ("return", "step")]
    mark = _decimal_mark(numbers) or ("." if delimiter == "," else None)
    returns: dict[tuple[str, ...], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    spellings: dict[str, str] = {}
    for line, row in rows.items():
        place = f"{path}, line {line}"
        if empty := [key for key in COLUMNS if not row[key]]:
            raise RotocError(f"{place}: {empty[0]} is empty")
        seed, step, value = (_number(row[key], mark, f"{place}: {key}") for key in COLUMNS[3:])
        if step < 0 or step % 1 or seed % 1:
            raise RotocError(f"{place}: seed and step must be whole numbers, step at least 0")
        algorithm = spellings.setdefault(row["algorithm"].casefold(), row["algorithm"])
        name = (algorithm, row["task"].lower(), row["setting"].lower(), str(int(seed)))
        returns[name][int(step)].append(value)
    return [
        Run(path, algorithm, task, setting, seed, {s: fmean(curve[s]) for s in sorted(curve)})
        for (algorithm, task, setting, seed), curve in returns.items()
    ]


def _read_table(path: Path) -> tuple[dict[int, dict[str, str]], str]:
    """The rows below the header, by line number, and the delimiter that made it a header."""
    try:
        text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise RotocError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise RotocError(f"cannot read {path}: {error.strerror}") from None
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        header: list[str] = []
        rows = {}
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise RotocError(f"cannot read {path}: {error}") from None
        for line, cells in lines:
            lowered = [cell.lower() for cell in cells]
            if set(COLUMNS) <= set(lowered):
                header = lowered
                if repeated := [key for key in COLUMNS if header.count(key) > 1]:
                    raise RotocError(f"{path} has two columns named {repeated[0]}")
            elif header and any(cells):
                if any(cells[len(header) :]):
                    raise RotocError(f"{path}, line {line}: more cells than the header has")
                rows[line] = dict(zip(header, cells + [""] * len(header), strict=False))
        if rows:
            return rows, delimiter
    raise RotocError(f"{path} needs a header with {', '.join(COLUMNS)}, and rows below it")


def _decimal_mark(numbers: list[str]) -> str | None:
    """The mark, if any number of the file shows which it is."""
    for number in numbers:
        marks = re.findall(r"[.,]", number)
        if marks and not AMBIGUOUS.fullmatch(number):
            repeated = len(marks) > 1 and len(set(marks)) == 1
            return {".": ",", ",": "."}[marks[-1]] if repeated else marks[-1]
    return None


def _number(text: str, mark: str | None, place: str) -> float:
    if mark is None and AMBIGUOUS.fullmatch(text):
        raise RotocError(
            f"{place} {text!r} may hold decimals or thousands: write it without grouping"
        )
    grouping = r"[\s'’.]" if mark == "," else r"[\s'’,]"
    plain = re.sub(rf"(?<=\d){grouping}(?=\d{{3}}(?!\d))", "", text).replace("−", "-")
    mixed = mark == "," and "." in plain
    try:
        value = math.nan if mixed else float(plain.replace(mark or ".", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise RotocError(f"{place} {text!r} is not a number with {mark or '.'!r} for decimals")
    return value
