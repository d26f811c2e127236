"""What only a GPU can show. Without one, these tests are skipped."""

import json

import pytest
import torch

from benchmarks import gpu
from rotoc_torchrl import load_policy
from rotoc_torchrl.training import building
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.cost import random_chunks
from rotoc_torchrl.training.folder import RunFolder
from tests.helpers import DISTINCT, assert_same_run, make_agent, rotoc, smoke_run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CUDA = torch.device("cuda", 0)


@pytest.fixture
def exact():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.fixture(scope="module")
def gpu_run(tmp_path_factory):
    return smoke_run(tmp_path_factory.mktemp("run"), "device=cuda", "setting=noise")


def test_updates_equal_those_of_the_cpu(exact, monkeypatch):
    # The two devices draw different numbers.
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.full_like(like, 0.5))
    overrides = ["preset=smoke", "agent.shift=0"]
    on_cpu, on_gpu = (
        make_agent(*overrides),
        building.build_agent(compose_config(overrides), 1, CUDA),
    )
    on_gpu.load_weights(on_cpu.weights())
    for index in range(4):
        chunks = random_chunks(16, on_cpu.context)
        found, expected = on_gpu.update(chunks.to(CUDA), index), on_cpu.update(chunks, index)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, check_device=False)


@pytest.mark.parametrize("group_size", [1, 16])
def test_the_replay_draws_what_it_does_on_the_cpu(group_size, gpu_run):
    folder, draws = RunFolder(gpu_run), []
    config = folder.config().replace(batch_size=256, group_size=group_size)
    for device in (CUDA, torch.device("cpu")):
        replay = building.build_replay(config, device)
        folder.checkpoint.load_replay(replay)
        torch.manual_seed(0)
        draws.append(replay.sample().cpu())
    assert (draws[0] == draws[1]).all()


def test_storing_a_step_and_drawing_a_batch_never_wait(gpu_run):
    folder = RunFolder(gpu_run)
    replay = building.build_replay(folder.config(), CUDA)
    folder.checkpoint.load_replay(replay)
    row = replay.read(1, 2)
    with gpu.forbid_waiting():
        replay.write(row)
        replay.sample()
    assert (replay.read(replay.written - 1, replay.written) == row).all()


@pytest.mark.parametrize("compiled", [False, True], ids=["recorded", "compiled"])
@pytest.mark.parametrize("algorithm", DISTINCT)
def test_cuda_graphs_give_the_eager_updates_and_never_wait(algorithm, compiled):
    torch.compiler.reset()
    gpu.check([f"algorithm={algorithm}", "cuda_graphs=true", f"compile={compiled}"], CUDA)


@pytest.mark.parametrize(("precision", "inside"), [("float32", False), ("bfloat16", True)])
def test_tf32_comes_with_bfloat16_and_ends_with_the_update(precision, inside, monkeypatch):
    config = compose_config(["preset=smoke"])
    agent = building.build_agent(config, 1, CUDA, precision)
    monkeypatch.setattr(agent, "update", lambda *_: torch.backends.cuda.matmul.allow_tf32)
    updater = building.build_updater(config, agent, CUDA)
    assert updater(random_chunks(4, agent.context).to(CUDA), 0) is inside
    assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(
    "overrides",
    [
        "algorithm=rotoc",
        "algorithm=rotoc cuda_graphs=true precision=bfloat16",
        "algorithm=drqv2 cuda_graphs=true",
        "algorithm=proto_rl",
        "algorithm=plan2explore",
    ],
)
def test_with_deterministic_kernels_a_run_resumes_exactly(overrides, exact, tmp_path):
    words = [*overrides.split(), "device=cuda", "setting=noise"]
    smoke_run(tmp_path / "resumed", *words, "steps=200", "log_every=40")
    resumed = smoke_run(tmp_path / "resumed", *words, "log_every=40")
    assert_same_run(resumed, smoke_run(tmp_path / "straight", *words, "log_every=40"))


def test_a_run_scores_the_same_on_both_devices(gpu_run, exact, capsys):
    means = []
    for device in ("cuda", "cpu"):
        rotoc("eval", gpu_run, f"device={device}")
        means.append(json.loads(capsys.readouterr().out.splitlines()[-1])["mean"])
    assert means[0] == pytest.approx(means[1], rel=0.01)
    assert next(load_policy(gpu_run, "cuda").parameters()).is_cuda


@pytest.mark.parametrize(
    ("name", "file"), [("readout", "readout.png"), ("intrinsic-reward", "trajectories.csv")]
)
def test_probes(name, file, gpu_run, tmp_path):
    rotoc("probe", name, gpu_run, "device=cuda", f"out={tmp_path}")
    assert (tmp_path / file).stat().st_size > 0
