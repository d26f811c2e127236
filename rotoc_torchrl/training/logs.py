"""The CSV logs of a run, and the TorchRL logger that can mirror them."""

import csv
import io
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import files
from rotoc_torchrl.training.config import RunConfig

Row = dict[str, Any]


class Table:
    """A CSV file that grows by rows, and gains a column when a row brings a new one.

    Args:
        keep: how many of the file's rows the checkpoint vouches for. Later ones are dropped,
            since the resumed run writes them again.
    """

    def __init__(self, path: Path, columns: Sequence[str], keep: int) -> None:
        self.path = path
        found = read_rows(path) if path.exists() else []
        if len(found) < keep:
            raise files.damaged(path, f"it has {len(found)} rows of the {keep} that were logged")
        self.rows: list[Row] = list(found[:keep])
        self.columns = list(self.rows[0] if self.rows else columns)
        self._rewrite()

    def append(self, rows: Sequence[Row]) -> None:
        self.rows += rows
        new = [key for row in rows for key in row if key not in self.columns]
        if new:
            self.columns += dict.fromkeys(new)
            self._rewrite()
            return
        with files.writing(self.path), self.path.open("ab") as file:
            file.write(self._encode(rows, header=False))
            file.flush()
            os.fsync(file.fileno())

    def _rewrite(self) -> None:
        files.write_atomically(self.path, self._encode(self.rows, header=True))

    def _encode(self, rows: Sequence[Row], header: bool) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()


def read_rows(path: Path) -> list[dict[str, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
    except (OSError, UnicodeError, csv.Error) as error:
        raise files.damaged(path, error) from None
    if any(row.get("step") is None or None in row for row in rows):
        raise files.damaged(path, "expected comma-separated columns, one of them step")
    return rows


def require_logger(name: str | None) -> None:
    if name is not None and find_spec(name) is None:
        raise RotocError(f"logger={name} needs a package that is missing: pip install {name}")


class Mirror:
    """Sends scalars to TensorBoard or to Weights & Biases, as `config.logger` says."""

    def __init__(self, config: RunConfig, folder: Path, run_id: str) -> None:
        from torchrl.record import TensorboardLogger, WandbLogger

        self.kind = config.logger
        # A resumed run logs some steps again. The CSV files drop the old rows; a logger cannot.
        self.sent_path = folder / f".sent-to-{self.kind}.json"
        self.sent = files.read_json(self.sent_path) if self.sent_path.exists() else {}
        if self.kind == "tensorboard":
            self.logger = TensorboardLogger("tensorboard", log_dir=str(folder))
        elif self.kind == "wandb":
            self.logger = WandbLogger(
                folder.resolve().name,
                offline=os.environ.get("WANDB_MODE") == "offline",
                save_dir=str(folder),
                id=run_id,
                project=os.environ.get("WANDB_PROJECT", "rotoc"),
                config=config.model_dump(),
            )

    def log(self, group: str, scalars: Row, step: int) -> None:
        if self.kind is None or step <= self.sent.get(group, 0):
            return
        self.sent[group] = step
        files.write_json(self.sent_path, self.sent)
        self.logger.log_metrics({f"{group}/{k}": v for k, v in scalars.items()}, step=step)
        if self.kind == "tensorboard":
            self.logger.experiment.flush()

    def close(self) -> None:
        if self.kind == "tensorboard":
            self.logger.experiment.close()
        elif self.kind == "wandb":
            self.logger.experiment.finish()
