"""Evaluation in other processes gives the curve of evaluation in the loop."""

import os
import signal

import psutil
import pytest

from rotoc_torchrl.training.folder import RunFolder
from tests.helpers import assert_same_run, finish, launch, smoke_run, wait_for_step

RUN = ["setting=noise", "steps=960", "eval_every=240", "checkpoint_every=240"]


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return smoke_run(tmp_path_factory.mktemp("straight"), *RUN)


def awaited(run):
    return RunFolder(run).checkpoint.load("trainer")["progress"]["awaited"]


def workers_of(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


def test_a_kill_loses_no_evaluation_and_leaves_no_worker(straight, tmp_path):
    process = launch(tmp_path, *RUN, "eval_workers=1")
    wait_for_step(process, tmp_path, 560)
    assert workers_of(process)
    process.kill()
    # This returns once every process that shares the pipes has gone.
    finish(process, -signal.SIGKILL)
    assert awaited(tmp_path)
    assert_same_run(smoke_run(tmp_path, *RUN, "eval_workers=2"), straight)
    assert not list(tmp_path.glob("checkpoint/awaited/*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_all_is_quiet_and_the_run_may_go_on_without_workers(number, straight, tmp_path):
    process = launch(tmp_path, *RUN, "eval_workers=1", start_new_session=True)
    wait_for_step(process, tmp_path, 320)
    os.killpg(process.pid, number)
    assert "Traceback" not in finish(process, 128 + number)
    assert awaited(tmp_path)
    assert_same_run(smoke_run(tmp_path, *RUN), straight)


def test_a_dead_worker_is_reported_and_the_run_saved(tmp_path):
    process = launch(tmp_path, *RUN, "eval_workers=2", "checkpoint_every=10000")
    wait_for_step(process, tmp_path, 560)
    workers_of(process)[0].kill()
    assert "an evaluation worker died" in finish(process, 2)
    assert RunFolder(tmp_path).checkpoint.manifest().step >= 560
