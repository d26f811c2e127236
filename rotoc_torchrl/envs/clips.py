"""Finding clips: video files, and folders of numbered images."""

import glob
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rotoc_torchrl.envs import davis
from rotoc_torchrl.errors import RotocError

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv .y4m".split()
)
IMAGE_SUFFIXES = frozenset(".bmp .jpeg .jpg .png .ppm .tif .tiff .webp".split())
# Archive and NAS litter, and the segmentation masks that DAVIS keeps beside its frames.
SKIPPED_FOLDER = re.compile(r"\..*|__MACOSX|@eaDir|Annotations(_\w+)?", re.IGNORECASE)
NUMBER = re.compile(r"(\d+)")


@dataclass(frozen=True)
class Clip:
    """A video file, or a folder and the names of its `images`."""

    path: Path
    images: tuple[str, ...] = ()

    @property
    def files(self) -> list[Path]:
        """In playing order."""
        return [self.path / name for name in sorted(self.images, key=_natural)] or [self.path]


def find_clips(source: Source) -> list[Clip]:
    """The clips that `source` names, in an order that depends on their names alone."""
    parts = [source] if isinstance(source, str | os.PathLike) else source
    clips = [clip for part in parts for clip in _find(os.fspath(part))]
    if not clips:
        raise RotocError("the list of clips is empty")
    return clips


def _find(source: str) -> list[Clip]:
    if source in davis.SPLITS:
        return [clip for folder in davis.fetch(source) for clip in _find(str(folder))]
    path = Path(source).expanduser()
    if path.is_file():
        return [Clip(path)]
    if source and path.is_dir():
        matches = [str(path)]
    else:
        matches = [
            match
            for match in glob.glob(os.path.expanduser(source), recursive=True)
            if not any(map(SKIPPED_FOLDER.fullmatch, set(Path(match).parts) - set(path.parts)))
        ]
    if not matches:
        raise RotocError(f"no file or folder matches the clips {source!r}")
    # A glob may match a folder and also what is in it.
    files = {file for match in matches for file in _files_under(match)}
    clips = sorted(_group(files), key=lambda clip: _natural(str(clip.path)))
    if not clips:
        raise RotocError(f"found no video files or numbered image sequences in {source!r}")
    return clips


def _files_under(root: str) -> Iterator[str]:
    if not os.path.isdir(root):
        yield os.path.normpath(root)
    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not SKIPPED_FOLDER.fullmatch(name))
        yield from (os.path.normpath(os.path.join(folder, name)) for name in names)


def _refuse(error: OSError) -> None:
    if not isinstance(error, NotADirectoryError):
        raise RotocError(f"cannot list the clips in {error.filename}: {error.strerror}")


def _group(files: Iterable[str]) -> Iterator[Clip]:
    images = defaultdict(list)
    videos: Counter[str] = Counter()
    for file in files:
        folder, name = os.path.split(file)
        stem, suffix = os.path.splitext(name.casefold())
        if name.startswith("."):
            continue
        if suffix in VIDEO_SUFFIXES:
            videos[folder] += 1
            yield Clip(Path(file))
        elif suffix in IMAGE_SUFFIXES and NUMBER.search(stem):
            # Frames of one sequence differ in their numbers alone.
            images[folder, NUMBER.sub("#", stem), suffix].append(name)
    for (folder, *_), names in sorted(images.items()):
        # A lone picture is no sequence, and one picture for each video is their thumbnails.
        if len(names) > max(1, videos[folder]):
            yield Clip(Path(folder), tuple(names))


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts frame2 before frame10, the same way on every file system."""
    pieces = NUMBER.split(unicodedata.normalize("NFC", name).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
