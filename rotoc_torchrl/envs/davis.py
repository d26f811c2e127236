"""DAVIS 2017 (Pont-Tuset et al., arXiv 1704.00675) as a source of clips."""

import shutil
import zipfile
from pathlib import Path

import pooch
from filelock import FileLock

from rotoc_torchrl.errors import RotocError

URL = "https://data.vision.ee.ethz.ch/csergi/share/davis/DAVIS-2017-trainval-480p.zip"
# As published by TensorFlow Datasets, in video/davis/checksums.tsv.
CHECKSUM = "sha256:e3d0b5b77c3d031b000a19e0e25e3e2cac65d183755601bc2cf066df1a2aa492"
SPLITS = {"davis": "train", "davis_val": "val"}


def fetch(name: str) -> list[Path]:
    """The frame folders of a split. The first call downloads the data set into the user's cache."""
    cache = pooch.create(pooch.os_cache("rotoc_torchrl"), base_url="", env="ROTOC_CACHE").abspath
    root = cache / "DAVIS"
    if not root.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        # The runs of a sweep start together; one downloads while the others wait.
        with FileLock(cache / "davis.lock"):
            if not root.is_dir():
                _download(root)
    sequences = (root / "ImageSets" / "2017" / f"{SPLITS[name]}.txt").read_text().split()
    return [root / "JPEGImages" / "480p" / sequence for sequence in sequences]


def _download(root: Path) -> None:
    try:
        archive = Path(pooch.retrieve(URL, CHECKSUM, "davis.zip", root.parent, progressbar=True))
    except (OSError, ValueError) as error:
        raise RotocError(
            f"cannot download DAVIS from {URL}: {error}\nYou can unzip it yourself as {root}."
        ) from error
    # Unpacked aside and then renamed, so that an interrupted attempt never looks complete.
    staging = root.with_name("davis.partial")
    with zipfile.ZipFile(archive) as contents:
        contents.extractall(staging)
    (staging / "DAVIS").rename(root)
    shutil.rmtree(staging)
    archive.unlink()
