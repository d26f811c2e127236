import shutil
from pathlib import Path

import pytest
import yaml

from rotoc_torchrl.tasks import PAPER_TASKS
from rotoc_torchrl.training.building import agent_settings
from rotoc_torchrl.training.compose import compose_config
from tests.helpers import (
    ALGORITHMS,
    ROOT,
    SMOKE,
    TOY,
    assert_same_run,
    finish,
    refusal,
    rotoc,
    smoke_run,
    start,
)


def test_defaults_are_table_b1():
    config = compose_config()
    assert (config.algorithm, config.task, config.setting) == (
        "rotoc",
        "cartpole_swingup",
        "standard",
    )
    assert (config.steps, config.eval_every, config.eval_episodes) == (500_000, 10_000, 10)
    assert (config.replay_capacity, config.chunk_length, config.update_every) == (100_000, 2, 1)
    assert (config.image_size, config.frame_stack, config.episode_steps) == (84, 3, 1000)
    assert (config.shadows, config.precision, config.video_redraw) == (True, "float32", False)
    table = {
        "critic_lr": 1e-3,
        "critic_tau": 0.01,
        "target_every": 2,
        "actor_lr": 1e-3,
        "actor_every": 2,
        "log_std_bounds": [-10, 2],
        "temperature_lr": 1e-3,
        "discount": 0.99,
        "temperature": 0.1,
        "aux_lr": 1e-4,
        "aux_encoder_lr": 1e-4,
        "encoder_tau": 0.05,
        "kl_weight": 0.1,
        "intrinsic_weight": 0.001,
        "actor_input": "shared",  # §4.7
        "n_step": 1,
        "shift": 4,
    }
    assert {key: config.agent[key] for key in table} == table


def test_defaults_are_table_b2():
    configs = {task: compose_config([f"task={task}"]) for task in PAPER_TASKS}
    assert {task: (c.action_repeat, c.batch_size) for task, c in configs.items()} == {
        "ball_in_cup_catch": (4, 256),
        "cartpole_swingup_sparse": (8, 256),
        "reacher_easy": (4, 256),
        "cartpole_swingup": (8, 256),
        "walker_walk": (2, 128),
        "cheetah_run": (4, 256),
    }
    assert all(c.warmup_steps == 1000 * c.action_repeat for c in configs.values())


def test_drqv2_keeps_its_own_protocol():
    walker, cheetah = (
        compose_config(["algorithm=drqv2", f"task={task}"])
        for task in ("walker_walk", "cheetah_run")
    )
    assert (walker.batch_size, walker.chunk_length, walker.agent["noise_decisions"]) == (
        512,
        1,
        1e5,
    )
    assert (cheetah.batch_size, cheetah.chunk_length, cheetah.agent["noise_decisions"]) == (
        256,
        3,
        5e5,
    )
    assert (cheetah.action_repeat, cheetah.update_every, cheetah.warmup_steps) == (2, 2, 4000)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_fits_its_schema(algorithm):
    for preset in ("paper", "quick", "smoke"):
        config = compose_config([f"algorithm={algorithm}", f"preset={preset}"])
        agent_settings(config)
        assert config.run_dir == f"runs/{algorithm}-cartpole_swingup-standard-{preset}-seed0"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("task=cartpole_swing", "Did you mean 'cartpole_swingup'"),
        ("algorithm=rotok", "Did you mean 'rotoc'"),
        ("algorithm=SAC", "Did you mean 'sac'"),
        ("algorithm=null", "must be a name"),
        ("algorithm=1", "must be a name"),
        ("setting=noisy", "Did you mean 'noise'"),
        ("preset=quik", "Did you mean 'quick'"),
        ("sead=1", "Did you mean 'seed'"),
        ("agent.kl_wieght=1", "Did you mean 'agent.kl_weight'"),
        ("+agent.kl_wieght=1", "Did you mean 'agent.kl_weight'"),
        ("steps=many", "steps='many'"),
        ("steps=true", "steps=True"),
        ("steps=-1", "greater than 0"),
        ("action_repeat=x preset=paper", "action_repeat='x'"),
        ("steps", "expected key=value"),
        ("seed=1,2", "add -m"),
        ("agent.discount=2", "agent.discount=2"),
        ("agent.critic_lr=nan", "agent.critic_lr=nan"),
        ("agent.n_step=5", "chunk_length"),
        ("agent.strides=[9,9,9]", "too small"),
        ("agent.infonce_weight=0", "agent.intrinsic_weight=0"),
        ("agent._target_=os.system", "not a subclass"),
        ("videos=clips", "add setting=video"),
        ("setting=video", "needs clips"),
        ("setting=video videos=nowhere", "nowhere"),
        ("device=cuda:99", "GPUs"),
        ("device=tpu", "expected auto, cpu"),
        ("steps=1e12 replay_capacity=1e12", "GB are free"),
        ("warmup_steps=8", "too short for one chunk"),
        ("action_repeat=7", "must divide"),
        ("group_size=3", "must divide batch_size=4"),
        ("agent.motion_input=true frame_stack=1", "at least 2 RGB frames"),
        ("run_dir=/dev/null/run", "cannot write"),
        ("run_dir=/proc/run", "cannot write"),
    ],
)
def test_bad_input_gets_a_short_message_and_writes_nothing(
    words, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, "train", "preset=smoke", *words.split())
    assert not list(tmp_path.iterdir())


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch, capsys):
    (tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr("rotoc_torchrl.training.process.CGROUPS", tmp_path)
    assert "GB are free" in refusal(capsys, "train", *SMOKE, f"run_dir={tmp_path}/run")


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "meta.json"])
def test_a_folder_of_other_files_is_left_alone(name, tmp_path, capsys):
    (tmp_path / name).write_text("mine: 1")
    assert str(tmp_path) in refusal(capsys, "train", *SMOKE, f"run_dir={tmp_path}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine: 1"]


@pytest.mark.parametrize("path", ["Мои клипы (new), v2/*.mp4", r"C:\it's\here", "2024", "a=b"])
def test_paths_need_no_quoting(path):
    config = compose_config(["setting=video", f"videos={path}", f"run_dir={path}"])
    assert config.videos == config.run_dir == path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_saved_on_windows_gives_the_same_run(encoding, tmp_path):
    text = "# Läufe\r\nalgorithm: sac\r\npreset: quick\r\nagent:\r\n  actor_lr: 3e-4\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    rotoc("train", "--config", tmp_path / "mine.yaml", *SMOKE, *TOY, f"run_dir={tmp_path}/file")
    typed = smoke_run(tmp_path / "typed", *TOY, "algorithm=sac", "agent.actor_lr=0.0003")
    assert_same_run(tmp_path / "file", typed)
    smoke_run(tmp_path / "file", *TOY, "algorithm=sac", "agent.actor_lr=0.0003")


def test_the_config_of_a_run_describes_it_again(finished_run, capsys):
    rotoc("train", "--show", "--config", finished_run / "config.yaml")
    stored = (finished_run / "config.yaml").read_text()
    assert yaml.safe_load(capsys.readouterr().out) == yaml.safe_load(stored)


def test_help_loads_no_heavy_library():
    output = finish(start("-X", "importtime", "-m", "rotoc_torchrl", "train", "--help"))
    assert "usage: rotoc train" in output
    assert not [line for line in output.splitlines() if line.endswith((" torch", " hydra"))]


def test_quick_supersamples_under_a_background_alone():
    def drawn(*overrides):
        return compose_config(overrides).render_size

    assert drawn("preset=quick") == 48
    assert drawn("preset=quick", "setting=noise") == 96
    assert drawn("preset=quick", "setting=video", "videos=clips") == 96
    assert drawn("setting=noise") == 84


def shown(capsys, *words):
    capsys.readouterr()
    rotoc("train", "--show", *words)
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "choice",
    ["algorithm=rotoc_grouped", "preset=paper", "task=walker_walk", "setting=noise", "seed=1"],
)
def test_another_choice_over_a_stored_config_brings_its_own_values(choice, tmp_path, capsys):
    first = ["preset=quick", "agent.aux_lr=3e-4", "action_repeat=2", "steps=777"]
    (tmp_path / "config.yaml").write_text(shown(capsys, *first))
    again = shown(capsys, "--config", tmp_path / "config.yaml", choice)
    assert again == shown(capsys, *first, choice)


def test_a_stored_value_stays_when_another_has_moved_its_default(tmp_path, capsys):
    stored = shown(capsys, "action_repeat=4", "warmup_steps=8000")
    (tmp_path / "config.yaml").write_text(stored)
    assert shown(capsys, "--config", tmp_path / "config.yaml") == stored


def test_a_config_that_hydra_would_pass_over_is_refused(tmp_path, capsys):
    (tmp_path / "algorithm").mkdir()
    copy = Path(
        shutil.copy(ROOT / "rotoc_torchrl/configs/algorithm/sac.yaml", tmp_path / "algorithm")
    )
    assert "algorithm: sac" in shown(capsys, "--config-dir", tmp_path, "algorithm=sac")
    copy.write_text(copy.read_text() + "steps: 5\n")
    assert "another name" in refusal(capsys, "train", "--show", "--config-dir", tmp_path)
