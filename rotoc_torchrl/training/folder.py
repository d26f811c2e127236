"""The run folder: its configuration, its description and its lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import files
from rotoc_torchrl.training.checkpoint import Checkpoint
from rotoc_torchrl.training.compose import read_config
from rotoc_torchrl.training.config import RunConfig
from rotoc_torchrl.training.migration import FORMAT_VERSION, META_KEYS


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.yaml"
        self.meta_path = self.path / "meta.json"
        self.train_csv = self.path / "train.csv"
        self.eval_csv = self.path / "eval.csv"
        self.snapshots = self.path / "snapshots"
        self.checkpoint = Checkpoint(self.path / "checkpoint")
        self._awaited = self.checkpoint.folder / "awaited"
        self._lock_path = self.path / ".lock"

    @property
    def started(self) -> bool:
        return self.config_path.exists()

    def meta(self) -> dict[str, Any]:
        meta = files.read_json(self.meta_path)
        if meta.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise RotocError(
                f"{self.meta_path} has format version {meta.get('format_version')}, "
                f"and this release reads versions up to {FORMAT_VERSION}: upgrade rotoc_torchrl"
            )
        return META_KEYS | meta

    def config(self) -> RunConfig:
        """The stored configuration, read as plain data: nothing in it is resolved or imported."""
        if not (self.started and self.meta_path.exists()):
            raise RotocError(f"{self.path} is not a run: it lacks config.yaml or meta.json")
        self.meta()
        values = read_config(self.config_path)
        try:
            return RunConfig.parse(values)
        except RotocError as error:
            raise files.damaged(self.config_path, error) from None

    def has_finished(self, config: RunConfig) -> bool:
        """Whether there is nothing to do. Other clips must first be compared by their frames."""
        if not (self.started and self.meta()["finished"]):
            return False
        stored = self.config()
        same_clips = (stored.videos, stored.eval_videos) == (config.videos, config.eval_videos)
        return same_clips and self.checkpoint.manifest().step >= config.steps

    def snapshot_path(self, step: int) -> Path:
        return self.snapshots / f"step-{step}.safetensors"

    def awaited_path(self, step: int) -> Path:
        """The weights of an evaluation that no checkpoint has the result of yet."""
        return self._awaited / f"step-{step}.safetensors"

    def prune_awaited(self, keep: list[int]) -> None:
        for path in set(self._awaited.glob("step-*")) - set(map(self.awaited_path, keep)):
            path.unlink()

    def snapshot_steps(self) -> list[int]:
        return sorted(int(path.stem[5:]) for path in self.snapshots.glob("step-*.safetensors"))

    def check_usable(self, config: RunConfig) -> None:
        """Refuse to write over other files, or to go on with other settings. Writes nothing."""
        nearest = next(path for path in (self.path, *self.path.parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise RotocError(f"cannot write run_dir={self.path}: {nearest} is no writable folder")
        if self.started:
            before, now = self.config().learning_settings(), config.learning_settings()
            changes = [
                f"{key} ({before.get(key)} -> {now.get(key)})"
                for key in before | now
                if before.get(key) != now.get(key)
            ]
            if changes:
                raise RotocError(
                    f"{self.path} was trained with other settings: {', '.join(changes)}.\n"
                    "Repeat its settings to resume it, or choose another run_dir."
                )
        elif self.checkpoint.manifest_path.exists() and self.checkpoint.manifest().step:
            raise files.damaged(self.config_path, "it is missing")
        elif outer := [path for path in self.path.parents if _holds_a_checkpoint(path)]:
            raise RotocError(f"{outer[0]} is a run itself: choose another run_dir")
        elif nearest == self.path and any(self.path.iterdir()) and not self._lock_path.exists():
            raise RotocError(
                f"run_dir={self.path} holds other files: choose an empty or new folder"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system drops the lock when a process dies."""
        lock = FileLock(self._lock_path, blocking=False)
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise RotocError(f"another process is training {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    def write(self, config: RunConfig, meta: dict[str, Any]) -> None:
        if not self.started:
            self.checkpoint.start()
        self.write_meta(meta)
        # Last, since it marks the run as started.
        text = yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True)
        files.write_atomically(self.config_path, text.encode())

    def write_meta(self, meta: dict[str, Any]) -> None:
        files.write_json(self.meta_path, {"format_version": FORMAT_VERSION, **meta})


def _holds_a_checkpoint(path: Path) -> bool:
    return RunFolder(path).checkpoint.manifest_path.exists()
