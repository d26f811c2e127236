import math
import shutil

import numpy as np
import pytest
import torch
import yaml
from tensordict import TensorDict

from rotoc_torchrl.analysis.probes import ProbeOptions, data
from rotoc_torchrl.analysis.probes.embedding import arrange
from rotoc_torchrl.analysis.probes.intrinsic_reward import _subset_batches, pole_subsets, reward_of
from rotoc_torchrl.analysis.probes.predictability import log_likelihood
from rotoc_torchrl.analysis.probes.readout import background_colours, explained_variance
from rotoc_torchrl.errors import RotocError
from tests.helpers import TOY, make_agent, refusal, rotoc, rows, smoke_run


@pytest.mark.parametrize("horizon", [1, 3])
def test_predictability_of_an_autoregressive_process(horizon):
    steps = [torch.randn(60, 2)]
    for _ in range(150):
        steps.append(0.9 * steps[-1] + math.sqrt(1 - 0.9**2) * torch.randn(60, 2))
    best = -math.log(2 * math.pi * math.e * (1 - 0.9 ** (2 * horizon)))
    score = log_likelihood(torch.stack(steps, 1).unbind(), horizon, updates=100)
    assert score == pytest.approx(best, abs=0.1)


def test_predictability_is_scored_on_episodes_that_it_has_not_seen():
    episodes = [torch.zeros(20, 1) + 0.1 * torch.randn(20, 1) for _ in range(4)]
    assert log_likelihood([*episodes, torch.randn(20, 1)], 1, updates=50) < -5


def test_readout_finds_the_share_that_is_there():
    states, backgrounds, noise = torch.randn(3, 20, 100, 3)
    codes = (states + noise) @ torch.randn(3, 8)
    assert explained_variance(codes.unbind(), states.unbind()) == pytest.approx(0.5, abs=0.06)
    assert explained_variance(codes.unbind(), backgrounds.unbind()) == pytest.approx(0, abs=0.02)


def test_background_colours_ignore_a_thin_body():
    frames = torch.full((1, 3, 32, 32), 40, dtype=torch.uint8)
    frames[..., 16:] = 90
    frames[..., 3:5] = 255
    assert background_colours(frames).tolist() == [[40, 40, 90, 90] * 12]


def test_embedding_keeps_clusters_together_in_distinct_cells():
    labels = np.arange(300) % 4
    codes = 20 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(300, 4))
    cells = arrange(codes)
    assert len({tuple(cell) for cell in cells}) == 300
    grid = np.empty((15, 20))
    grid[cells[:, 0], cells[:, 1]] = labels
    assert (grid[:, 1:] == grid[:, :-1]).mean() > 0.85


def cartpole_states(positions, degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([torch.tensor(positions), angles.cos(), angles.sin()], -1)


def test_pole_subsets():
    subsets = pole_subsets(cartpole_states([0, 0.2, 0.3, 0, 0, -0.2], [4.0, 356, 0, 6, 176, 186]))
    assert subsets["upright"].tolist() == [True, True, False, False, False, False]
    assert subsets["hanging"].tolist() == [False, False, False, False, True, False]


@pytest.mark.parametrize("algorithm", ["rotoc", "rotoc_multistep", "rotoc_grouped"])
def test_subsets_get_equal_batches_and_a_blind_score_is_at_chance(algorithm):
    degrees = torch.tensor([0.0] * 5 + [180.0] * 12 + [90.0])
    episode = TensorDict(
        frame=degrees.to(torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 24, 24),
        action=torch.zeros(18, 1),
        reward=torch.zeros(18, 1),
        state=cartpole_states([0.0] * 18, degrees.tolist()),
        batch_size=[18],
    )
    agent = make_agent("preset=smoke", f"algorithm={algorithm}")
    agent.representation.score_weight.data.zero_()
    batches = _subset_batches([episode], agent, 5)
    for name, level in (("upright", 0), ("hanging", 180)):
        assert (batches[name]["pixels"][:, -3:] == level).all()
        assert reward_of(agent, batches[name]).tolist() == pytest.approx([math.log(5)] * 5)


def test_episodes_are_whole_across_segments_and_a_wrap(tmp_path):
    overrides = ["steps=640", "replay_capacity=45", "checkpoint_every=56", "eval_episodes=0"]
    episodes = data.read_episodes(smoke_run(tmp_path, *overrides), ProbeOptions())
    logged = [float(row["return"]) for row in rows(tmp_path / "train.csv")]
    assert len(episodes) in (4, 5)
    sums = sorted(episode["reward"].sum().item() for episode in episodes)
    assert sums == pytest.approx(sorted(logged[-len(episodes) :]), rel=1e-4)
    assert all(len(e) == 11 and e["state"][0, 1] < -0.99 for e in episodes)


@pytest.mark.parametrize(
    ("name", "file"),
    [("readout", "readout.png"), ("intrinsic-reward", "trajectories.csv")],
)
def test_the_command(name, file, finished_run, tmp_path):
    rotoc("probe", name, finished_run, f"out={tmp_path}")
    assert (tmp_path / file).stat().st_size > 0


def test_no_earlier_figure_stays_beside_a_table_without_rows(finished_run, tmp_path):
    (tmp_path / "intrinsic-reward.png").touch()
    rotoc("probe", "intrinsic-reward", finished_run, f"out={tmp_path}", "step=200")
    assert rows(tmp_path / "intrinsic-reward.csv") == []
    assert not (tmp_path / "intrinsic-reward.png").exists()


@pytest.mark.parametrize(("key", "value"), [("supersample", 2), ("shadows", True)])
def test_frames_of_another_look_are_probed_only_on_request(key, value, finished_run, tmp_path):
    other = shutil.copytree(finished_run, tmp_path / "other")
    config = yaml.safe_load((other / "config.yaml").read_text())
    (other / "config.yaml").write_text(yaml.safe_dump(config | {key: value}))
    with pytest.raises(RotocError, match=f"{key} differs"):
        data.open_runs([finished_run, other], ProbeOptions(), shared_data=True)
    runs = data.open_runs([finished_run, other], ProbeOptions(data=other), shared_data=True)
    assert [run.variant for run in runs] == ["", f"{key}={value}"]


def test_seeds_count_once_and_longer_runs_stand_apart(finished_run, tmp_path, capsys):
    twin = shutil.copytree(finished_run, tmp_path / "twin")
    assert "same seed" in refusal(capsys, "probe", "readout", finished_run, twin)
    smoke_run(twin, "steps=480")
    runs = data.open_runs([finished_run, twin], ProbeOptions(), shared_data=True)
    assert [run.variant for run in runs] == ["trained_for=400", "trained_for=480"]


def test_bad_input(finished_run, tmp_path, capsys):
    other = smoke_run(tmp_path / "sac", *TOY, "algorithm=sac")
    assert "Did you mean 'embedding'" in refusal(capsys, "probe", "embeding", finished_run)
    assert "image_size differs" in refusal(capsys, "probe", "embedding", finished_run, other)
    assert "needs a run of rotoc" in refusal(capsys, "probe", "intrinsic-reward", other)
