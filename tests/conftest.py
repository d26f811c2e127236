import os

import pytest
import torch

from tests.helpers import smoke_run, write_video

os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_video(folder / "first.mov", range(0, 120, 4))
    write_video(folder / "second.mov", range(130, 250, 4))
    return folder


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A run that no test may change."""
    return smoke_run(tmp_path_factory.mktemp("run"))
