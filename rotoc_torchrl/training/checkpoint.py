"""Checkpoints that cost what was added since the last one.

`manifest.json` names the files of the current checkpoint, with their checksums. Those files never
change. A save writes new ones, replaces the manifest, and only then deletes the old ones.
"""

import hashlib
from pathlib import Path
from typing import Any

from tensordict import TensorDict

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.replay import FrameReplay
from rotoc_torchrl.schema import Schema
from rotoc_torchrl.training import files, packing

SEGMENT_BYTES = 64 * 2**20


class Segment(Schema):
    """The replay's rows numbered `start` to `stop`."""

    start: int
    stop: int
    sha256: str


class Manifest(Schema):
    step: int
    parts: dict[str, str]
    replay: list[Segment]


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest_path = folder / "manifest.json"

    def manifest(self) -> Manifest:
        values = files.read_json(self.manifest_path)
        try:
            return Manifest.parse(values)
        except RotocError as error:
            raise files.damaged(self.manifest_path, error) from None

    def start(self) -> None:
        """Record that the run has not saved anything yet. A missing manifest then means damage."""
        files.write_json(self.manifest_path, Manifest(step=0, parts={}, replay=[]).model_dump())

    def save(self, step: int, parts: dict[str, Any], replay: FrameReplay) -> None:
        previous = self.manifest()
        try:
            manifest = Manifest(
                step=step,
                parts={name: self._write(name, tree) for name, tree in parts.items()},
                replay=self._write_replay(previous.replay, replay),
            )
            files.write_json(self.manifest_path, manifest.model_dump())
        except RotocError as error:
            raise RotocError(
                f"{error}\nThe checkpoint of step {previous.step} is intact."
            ) from error
        finally:
            self._prune()

    def load(self, name: str) -> Any:
        manifest = self.manifest()
        if name not in manifest.parts:
            raise RotocError(f"{self.folder.parent} has not saved a checkpoint yet")
        try:
            return self._read(name, manifest.parts[name])
        except RotocError:
            if self.manifest() == manifest:
                raise
            return self.load(name)  # The run is training, and has just saved again.

    def load_replay(self, replay: FrameReplay) -> None:
        segments = self.manifest().replay
        oldest = max(segments[0].start, segments[-1].stop - replay.rows)
        replay.resume_at(oldest)
        for segment in segments:
            if segment.stop > oldest:
                replay.write(self.read_segment(segment)[max(0, oldest - segment.start) :])

    def read_segment(self, segment: Segment) -> TensorDict:
        return TensorDict(self._read("replay", segment.sha256), [segment.stop - segment.start])

    def _write_replay(self, saved: list[Segment], replay: FrameReplay) -> list[Segment]:
        segments = [segment for segment in saved if segment.stop > replay.oldest]
        unsaved = segments[-1].stop if segments else replay.oldest
        size = max(1, SEGMENT_BYTES // replay.read(replay.oldest, replay.oldest + 1).bytes())
        for start in range(unsaved, replay.written, size):
            stop = min(start + size, replay.written)
            checksum = self._write("replay", replay.read(start, stop).to_dict())
            segments.append(Segment(start=start, stop=stop, sha256=checksum))
        return segments

    def _path(self, name: str, checksum: str) -> Path:
        return self.folder / f"{name}-{checksum[:16]}.safetensors"

    def _write(self, name: str, tree: Any) -> str:
        data = packing.pack(tree)
        checksum = hashlib.sha256(data).hexdigest()
        files.write_atomically(self._path(name, checksum), data)
        return checksum

    def _read(self, name: str, checksum: str) -> Any:
        path = self._path(name, checksum)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise files.damaged(path, error) from None
        if hashlib.sha256(data).hexdigest() != checksum:
            raise files.damaged(path, "its checksum does not match")
        return packing.unpack(data)

    def _prune(self) -> None:
        manifest = self.manifest()
        named = {self._path(name, checksum) for name, checksum in manifest.parts.items()}
        named |= {self._path("replay", segment.sha256) for segment in manifest.replay}
        for path in set(self.folder.glob("*.safetensors*")) - named:
            path.unlink()
