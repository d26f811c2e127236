import errno
import json
import os
import random
import resource
import shutil
import signal
import time

import pytest

from rotoc_torchrl.training import files, packing
from rotoc_torchrl.training.folder import RunFolder
from tests.helpers import (
    SMOKE,
    TOY,
    assert_same_run,
    assert_same_training,
    finish,
    launch,
    refusal,
    rows,
    smoke_run,
    wait_for_step,
    write_video,
)

# Checkpoints fall inside episodes, and the replay wraps several times.
AWKWARD = ["steps=960", "replay_capacity=30", "checkpoint_every=104", "eval_every=160"]
# Step 480 is logged just before a long evaluation, which SIGTERM then interrupts.
SIGNALLED = ["steps=640", "checkpoint_every=10000", "eval_every=480", "eval_episodes=15"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")


@pytest.fixture(scope="module")
def longer_run(tmp_path_factory):
    return smoke_run(tmp_path_factory.mktemp("longer"), "steps=600")


@pytest.fixture(scope="module")
def unsignalled_run(tmp_path_factory):
    return smoke_run(tmp_path_factory.mktemp("unsignalled"), *SIGNALLED)


@pytest.mark.parametrize("setting", ["standard", "noise", "video"])
def test_killed_again_and_again_it_ends_the_same(setting, clips, tmp_path):
    overrides = [*AWKWARD, f"setting={setting}"] + [f"videos={clips}"] * (setting == "video")
    killed, delays = tmp_path / "killed", random.Random(setting)
    for step in (160, 480):
        process = launch(killed, *overrides)
        wait_for_step(process, killed, step)
        time.sleep(delays.uniform(0, 0.15))
        process.kill()
        finish(process, -signal.SIGKILL)
    smoke_run(killed, *overrides)
    assert_same_run(killed, smoke_run(tmp_path / "straight", *overrides))


class Killed(BaseException):
    pass


def test_a_crash_at_each_write_changes_nothing(tmp_path, monkeypatch):
    overrides = [*TOY, "setting=noise", "replay_capacity=12", "checkpoint_every=104", "steps=320"]
    straight = smoke_run(tmp_path / "straight", *overrides)
    sync, budget, crashes = os.fsync, 0, 0

    def failing_sync(descriptor):
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise Killed
        sync(descriptor)

    # Each attempt gets one write further than the last, counted from its own start.
    monkeypatch.setattr(os, "fsync", failing_sync)
    while True:
        budget = crashes
        try:
            crashed = smoke_run(tmp_path / "crashed", *overrides)
            break
        except Killed:
            crashes += 1
    assert crashes > 15
    assert_same_run(crashed, straight)


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 240), (signal.SIGTERM, 480)])
def test_a_signal_stops_with_a_checkpoint(number, step, unsignalled_run, tmp_path, capsys):
    stopped = tmp_path / "stopped"
    process = launch(stopped, *SIGNALLED)
    wait_for_step(process, stopped, step)
    process.send_signal(number)
    output = finish(process, 128 + number)
    saved = RunFolder(stopped).checkpoint.manifest().step
    assert saved >= step
    assert f"Stopped at step {saved}" in output
    assert "Traceback" not in output
    smoke_run(stopped, *SIGNALLED)
    assert f"from step {saved}" in capsys.readouterr().err
    assert_same_run(stopped, unsignalled_run)


def test_a_second_writer_is_refused(copy, capsys):
    with RunFolder(copy).locked():
        before = contents(copy)
        assert "another process" in finish(launch(copy, "steps=600"), 2)
        assert contents(copy) == before


def test_runs_started_together_equal_one_alone(finished_run, tmp_path):
    for name, process in [(name, launch(tmp_path / name)) for name in "ab"]:
        assert "Renderer: " in finish(process)
        assert_same_run(tmp_path / name, finished_run)


def test_a_finished_run_is_left_as_it_is(copy, capsys):
    before = contents(copy)
    smoke_run(copy)
    smoke_run(copy, "steps=200")
    assert capsys.readouterr().err.count("is finished, at step 400") == 2
    assert contents(copy) == before


def test_more_steps_extend_a_run(copy, longer_run):
    assert_same_run(smoke_run(copy, "steps=600"), longer_run)
    assert RunFolder(copy).config().steps == 600


def test_fewer_steps_finish_a_stopped_run_and_other_threads_are_recorded(copy, capsys):
    folder = RunFolder(copy)
    folder.write_meta(folder.meta() | {"finished": False})
    smoke_run(copy, "steps=80", "threads=2")
    assert "other threads" in capsys.readouterr().err
    assert (folder.config().steps, folder.meta()["finished"]) == (400, True)
    assert folder.meta()["earlier"] == [{"until_step": 400, "threads": 1}]


def test_a_checkpoint_without_its_config_is_never_started_over(copy, capsys):
    for name in ("config.yaml", "meta.json", "train.csv"):
        (copy / name).unlink()
    assert "config.yaml is damaged" in refusal(capsys, "train", *SMOKE, f"run_dir={copy}")


def test_changed_settings_are_named(copy, capsys):
    before = contents(copy)
    message = refusal(capsys, "train", *SMOKE, f"run_dir={copy}", "seed=1", "agent.kl_weight=0.5")
    assert "seed (0 -> 1), agent.kl_weight (0.1 -> 0.5)" in message
    assert contents(copy) == before


def test_clips_may_move_but_not_change(tmp_path, capsys):
    run, clip = tmp_path / "run", write_video(tmp_path / "old" / "road.mov", range(20))
    smoke_run(run, *TOY, "setting=video", f"videos={clip.parent}", "steps=200")
    used = json.loads((run / "meta.json").read_text())["clips"]["videos"]["clips"]
    assert used == [{"path": str(clip), "frames": 20}]
    moved = clip.parent.rename(tmp_path / "new")
    overrides = [*TOY, "setting=video", f"videos={moved}"]
    smoke_run(run, *overrides, "steps=240")
    other = write_video(tmp_path / "other.mov", range(5))
    finished = (*SMOKE, f"run_dir={run}", *overrides, "steps=240")
    assert "have changed" in refusal(capsys, "train", *finished, f"videos={other}")
    write_video(moved / "road.mov", range(1, 21))
    message = refusal(capsys, "train", *SMOKE, f"run_dir={run}", *overrides)
    assert "frames of videos have changed" in message
    assert "have changed" in refusal(capsys, "eval", run, "trust=true")


@pytest.mark.parametrize("overrides", [["eval_episodes=0"], ["eval_every=56", "eval_episodes=3"]])
def test_evaluation_never_changes_training(overrides, finished_run, tmp_path):
    assert_same_training(smoke_run(tmp_path, *overrides), finished_run)


@pytest.mark.parametrize("pattern", ["weights-*", "trainer-*", "replay-*", "manifest.json"])
@pytest.mark.parametrize("harm", ["delete", "flip"])
def test_a_damaged_checkpoint_is_named(pattern, harm, copy, capsys):
    victim = next((copy / "checkpoint").glob(pattern))
    data = victim.read_bytes()
    victim.unlink() if harm == "delete" else victim.write_bytes(
        data[:-2] + bytes([data[-2] ^ 1, data[-1]])
    )
    before = contents(copy)
    assert f"{victim} is damaged" in refusal(
        capsys, "train", *SMOKE, f"run_dir={copy}", "steps=600"
    )
    assert contents(copy) == before


def test_a_full_disk_keeps_the_last_checkpoint(copy, longer_run, monkeypatch):
    replace = files.Path.replace

    def full(source, target):
        if target.name.startswith("replay"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(source, target)

    before = contents(copy / "checkpoint")
    with monkeypatch.context() as patch:
        patch.setattr(files.Path, "replace", full)
        with pytest.raises(ValueError, match=r"No space left on device\n.*step 400 is intact"):
            smoke_run(copy, "steps=600")
    assert contents(copy / "checkpoint") == before
    assert_same_run(smoke_run(copy, "steps=600"), longer_run)


def test_a_write_that_the_system_refuses_keeps_the_last_checkpoint(copy):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    before = contents(copy / "checkpoint")
    process = launch(
        copy, "steps=800", preexec_fn=small_files, env={"PYTHONDONTWRITEBYTECODE": "1"}
    )
    output = finish(process, 2)
    assert "cannot write" in output
    assert "Traceback" not in output
    assert contents(copy / "checkpoint") == before


def test_a_checkpoint_writes_only_the_new_rows_and_forgets_overwritten_ones(tmp_path, monkeypatch):
    written, pack = [], packing.pack

    def counting(tree):
        written.extend([len(tree["frame"])] if "frame" in tree else [])
        return pack(tree)

    monkeypatch.setattr(packing, "pack", counting)
    smoke_run(tmp_path, *TOY, "steps=800", "replay_capacity=40", "checkpoint_every=160")
    assert written == [22] * 5
    assert len(list((tmp_path / "checkpoint").glob("replay-*"))) == 2


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(ValueError, match=r"loss_critic is not finite at step \d+.*200 is intact"):
        smoke_run(
            tmp_path, *TOY, "simulator=tests.toys.Poisoned", "checkpoint_every=200", "batch_size=32"
        )
    weights = RunFolder(tmp_path).checkpoint.load("weights")
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_steps_are_simulator_steps(finished_run):
    train = rows(finished_run / "train.csv")
    assert [(int(row["step"]), int(row["updates"])) for row in train] == [
        (80, 0),
        (160, 0),
        (240, 10),
        (320, 20),
        (400, 30),
    ]
    evaluated = [(row["step"], row["episode"]) for row in rows(finished_run / "eval.csv")]
    assert evaluated == [("200", "0"), ("200", "1"), ("400", "0"), ("400", "1")]
    assert {"curve.png", "policy.gif"} <= {path.name for path in finished_run.iterdir()}
