import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from PIL import Image

from rotoc_torchrl.envs import davis, pool
from rotoc_torchrl.envs.clips import find_clips
from rotoc_torchrl.envs.pool import read_pool
from rotoc_torchrl.training.compose import compose_config
from tests.helpers import OUTSIDE_CLIPS, write_video


def reds(source, size=1000, seed=0):
    return read_pool(find_clips(source), size, 12, 12, seed).frames[:, 0, 6, 6].tolist()


def write_images(folder, levels):
    folder.mkdir(parents=True, exist_ok=True)
    for name, level in levels.items():
        Image.new("RGB", (20, 16), (level, 0, 0)).save(folder / name)


def test_a_file_a_glob_a_folder_and_a_list(tmp_path):
    one = write_video(tmp_path / "Straße [1]" / "глубже" / "道路 100%d.MOV", [1, 2])
    other = write_video(tmp_path / "a:b.mov", [3])
    for stray in ("._a.mov", "Thumbs.db", "notes.txt", "__MACOSX/x.mp4", ".cache/y.mp4"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("stray")
    write_images(tmp_path, {"thumb1.jpg": 9})
    (tmp_path / "loop").symlink_to(tmp_path)
    assert reds(one) == reds(tmp_path / "Straße [1]") == [1, 2]
    assert reds(f"{tmp_path}/a*") == [3]
    assert sorted(reds(tmp_path)) == sorted(reds([one, other])) == [1, 2, 3]


def test_image_sequences_play_in_natural_order_without_their_masks(tmp_path):
    frames = {"f10.png": 10, "f2.PNG": 2, "F1.png": 1, "cover.png": 99, "poster2020.png": 99}
    write_images(tmp_path / "JPEGImages" / "480p" / "bear", frames)
    write_images(tmp_path / "Annotations" / "480p" / "bear", {"1.png": 99, "2.png": 99})
    assert reds(tmp_path) == reds(f"{tmp_path}/JPEGImages/**") == [1, 2, 10]


def test_globs_skip_masks_and_a_preview_hides_no_frames(tmp_path):
    write_images(tmp_path / "frames", {"1.png": 1, "2.png": 2, "1.bmp": 3, "2.bmp": 4})
    write_images(tmp_path / "Annotations", {"1.png": 99, "2.png": 99})
    write_video(tmp_path / "frames" / "preview.mov", [50])
    for source in (f"{tmp_path}/*", f"{tmp_path}/**"):
        played = [
            read_pool([clip], 9, 12, 12, 0).frames[:, 0, 6, 6].tolist()
            for clip in find_clips(source)
        ]
        assert sorted(played) == [[1, 2], [3, 4], [50]]


def test_the_pool_joins_shuffled_clips_and_opens_no_others(tmp_path, monkeypatch):
    for n in range(20):
        write_video(tmp_path / f"{n}.mov", range(10 * n, 10 * n + 4))
    opened, read = [], pool.read_frames
    monkeypatch.setattr(pool, "read_frames", lambda p, *size: opened.append(p) or read(p, *size))
    levels = reds(tmp_path, size=10)
    assert [level % 10 for level in levels] == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert len(opened) == 3
    assert levels == reds(tmp_path, size=10) != reds(tmp_path, size=10, seed=1)


@pytest.mark.parametrize(
    ("rotation", "edge"), [(0, (0, 6)), (90, (6, 0)), (-90, (6, -1)), (180, (-1, 6))]
)
def test_a_rotation_tag_is_applied(tmp_path, rotation, edge):
    clip = write_video(tmp_path / "phone.mov", [5], rotation=rotation)
    green = read_pool(find_clips(clip), 1, 12, 16, 0).frames[0, 1]
    assert green.shape == (12, 16)
    assert green[edge] > 128 > green[6, 8]


@pytest.mark.parametrize("content", [b"", b"not a video" * 100])
def test_an_unreadable_clip_is_named(tmp_path, content):
    (tmp_path / "broken.mp4").write_bytes(content)
    with pytest.raises(ValueError, match=r"cannot read the clip .*broken\.mp4"):
        reds(tmp_path)


def test_a_title_that_is_not_utf8_is_no_obstacle(tmp_path):
    clip = write_video(tmp_path / "clip.mov", [10, 20], title="cafe_au_lait")
    before, after = clip.read_bytes().split(b"cafe_au_lait")
    clip.write_bytes(before + "café_au_lait".encode("latin-1") + after)
    assert reds(clip) == [10, 20]


def test_a_source_without_clips_is_named(tmp_path):
    with pytest.raises(ValueError, match="found no video files"):
        find_clips(tmp_path)
    with pytest.raises(ValueError, match=r"no file or folder matches.*nowhere"):
        find_clips(tmp_path / "nowhere")


@pytest.mark.skipif(not OUTSIDE_CLIPS.is_dir(), reason="needs footage that we cannot distribute")
def test_awkward_real_files():
    clips = find_clips(OUTSIDE_CLIPS / "awkward")
    pools = {clip.path.name: read_pool([clip], 1000, 84, 84, 0).frames for clip in clips}
    assert len(pools) == 6
    assert len(pools["opencv_tree.avi"]) == 68
    assert len(pools["imageio_realshort.mp4"]) == 36
    for name, frames in pools.items():
        assert frames.shape[1:] == (3, 84, 84)
        assert (frames[:, 0] == frames[:, 2]).all() == ("gray" in name)


@pytest.fixture
def davis_server(tmp_path, monkeypatch):
    root = tmp_path / "source" / "DAVIS"
    (root / "ImageSets" / "2017").mkdir(parents=True)
    for split, sequence, level in (("train", "bear", 10), ("val", "camel", 200)):
        write_images(root / "JPEGImages/480p" / sequence, {"0.png": level, "1.png": level + 1})
        (root / "ImageSets" / "2017" / f"{split}.txt").write_text(sequence + "\n")
    with zipfile.ZipFile(tmp_path / "davis.zip", "w") as archive:
        for path in root.rglob("*"):
            archive.write(path, path.relative_to(root.parent))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(davis, "URL", f"http://127.0.0.1:{server.server_port}/davis.zip")
    monkeypatch.setenv("ROTOC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "davis.zip"
    server.shutdown()


def test_davis_downloads_once_and_holds_out_its_validation_split(davis_server, monkeypatch):
    monkeypatch.setattr(davis, "CHECKSUM", hashlib.sha256(davis_server.read_bytes()).hexdigest())
    config = compose_config(["setting=video", "videos=davis"])
    assert reds(config.videos) == [10, 11]
    davis_server.unlink()
    assert reds(config.evaluation_videos) == [200, 201]


def test_davis_with_another_checksum_is_refused(davis_server):
    with pytest.raises(ValueError, match="cannot download DAVIS"):
        find_clips("davis")
    assert not (davis_server.parent / "cache" / "DAVIS").exists()
