"""Ways to start runs and make clips, shared by the tests."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from rotoc_torchrl.cli import main
from rotoc_torchrl.training.building import build_agent
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.run import train

ROOT = Path(__file__).parents[1]
OUTSIDE_CLIPS = ROOT.parent / "shared" / "videos"
ALGORITHMS = sorted(path.stem for path in (ROOT / "rotoc_torchrl/configs/algorithm").glob("*.yaml"))
DISTINCT = [name for name in ALGORITHMS if not name.startswith("rotoc_no_")]
SMOKE = ["preset=smoke", "progress=false", "threads=1", "device=cpu"]
TOY = ["simulator=tests.toys.Sides", "image_size=16"]


def smoke_run(folder, *overrides):
    return train(compose_config([*SMOKE, f"run_dir={folder}", *overrides]))


def make_agent(*overrides, action_dim=1):
    torch.manual_seed(0)
    return build_agent(compose_config(overrides), action_dim, torch.device("cpu"))


def rotoc(*words):
    main([str(word) for word in words])


def refusal(capsys, *words):
    """The message of a command that must fail with one or two lines."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        rotoc(*words)
    message = capsys.readouterr().err
    assert stop.value.code == 2
    assert 1 <= len(message.splitlines()) <= 2, message
    return message


def start(*words, env=None, cwd=ROOT, **options):
    """Python in a process of its own, on a machine without a screen."""
    unset = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    inherited = {key: value for key, value in os.environ.items() if key not in unset}
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=inherited | {"PYTHONPATH": str(ROOT)} | (env or {}),
        cwd=cwd,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    )


def launch(folder, *overrides, **options):
    return start("-m", "rotoc_torchrl", "train", *SMOKE, f"run_dir={folder}", *overrides, **options)


def finish(process, status=0):
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, err
    return out + err


def wait_for_step(process, folder, step):
    log = folder / "train.csv"
    while not (log.exists() and any(int(row["step"]) >= step for row in rows(log))):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def assert_same_run(one, other):
    assert (one / "eval.csv").read_text() == (other / "eval.csv").read_text()
    assert_same_training(one, other)


def assert_same_training(one, other):
    logs = [[row | {"seconds": 0} for row in rows(run / "train.csv")] for run in (one, other)]
    assert logs[0] == logs[1]
    weights = [RunFolder(run).checkpoint.load("weights") for run in (one, other)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def reached(loss, module):
    """The names of the parameters of `module` on which `loss` has a non-zero gradient."""
    named = {name: p for name, p in module.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(
        loss, list(named.values()), allow_unused=True, retain_graph=True
    )
    return {name for name, g in zip(named, gradients, strict=True) if g is not None and g.any()}


def parts_reached(loss, module):
    return {name.split(".")[0].removesuffix("_params") for name in reached(loss, module)}


def write_video(path, levels, size=(32, 24), rotation=0, title=""):
    """A lossless clip whose n-th frame has the red level `levels[n]`, and a green top row."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format="mov") as container:
        container.metadata["title"] = title
        stream = container.add_stream("png", 25, width=size[0], height=size[1], pix_fmt="rgb24")
        if rotation:
            stream.set_display_rotation(rotation)
        for level in levels:
            frame = np.zeros((size[1], size[0], 3), np.uint8)
            frame[..., 0], frame[:2, :, 1] = level, 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path
