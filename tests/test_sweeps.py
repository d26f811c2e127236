import os
import signal
from contextlib import ExitStack

import pytest
import yaml

from rotoc_torchrl.training import sweep
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.jobs import LocalJob
from tests.helpers import SMOKE, assert_same_run, finish, refusal, rotoc, start, wait_for_step


def test_swept_keys_name_the_folders_unless_they_are_at_their_default():
    configs, launcher = sweep.expand(
        ["seed=range(2)", "chunk_length=2,3", "hydra.launcher.n_jobs=4"]
    )
    stem = "runs/rotoc-cartpole_swingup-standard-paper-seed"
    expected = [f"{stem}{seed}{end}" for seed in (0, 1) for end in ("", "-chunk_length_3")]
    assert [config.run_dir for config in configs] == expected
    assert sweep.parallel_jobs(configs, launcher) == 4
    configs, _ = sweep.expand(["seed=0,1", "run_dir=mine/${seed}"])
    assert [config.run_dir for config in configs] == ["mine/0", "mine/1"]


@pytest.mark.parametrize(
    ("run_dir", "folder"),
    [
        ("my disk/${task}/${seed}", "my disk/cartpole_swingup/{}"),
        ("my disk", "my disk/rotoc-cartpole_swingup-standard-paper-seed{}"),
    ],
)
def test_a_sweep_follows_run_dir_wherever_it_is_set(run_dir, folder, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/cluster.yaml").write_text(f"# @package _global_\nrun_dir: {run_dir}\n")
    for word in ("+site=cluster", f"++run_dir={run_dir}"):
        configs, _ = sweep.expand([word, "seed=0,1"], config_dir=str(tmp_path))
        assert [config.run_dir for config in configs] == [folder.format(0), folder.format(1)]


def test_a_sweep_from_a_stored_config_goes_beside_that_run(tmp_path, capsys):
    rotoc("train", "--show")
    (tmp_path / "config.yaml").write_text(capsys.readouterr().out)
    rotoc("train", "-m", "--show", "--config", tmp_path / "config.yaml", "seed=1,2")
    assert [each["run_dir"] for each in yaml.safe_load_all(capsys.readouterr().out)] == [
        f"runs/rotoc-cartpole_swingup-standard-paper-seed{seed}" for seed in (1, 2)
    ]


def test_no_run_goes_into_another(finished_run, capsys):
    words = ("train", "-m", "--config", finished_run / "config.yaml", "seed=1,2")
    assert "is a run itself" in refusal(capsys, *words)
    assert "is a run itself" in refusal(capsys, *words, f"run_dir={finished_run}/further/down")


def test_a_launcher_in_a_config_is_refused_rather_than_ignored(tmp_path, capsys):
    (tmp_path / "site").mkdir()
    text = "# @package _global_\ndefaults: [override /hydra/launcher: joblib]"
    (tmp_path / "site/cluster.yaml").write_text(text)
    words = ("train", "-m", "--show", "--config-dir", tmp_path, "+site=cluster")
    assert "sets the launcher" in refusal(capsys, *words)


def test_a_launcher_needs_a_sweep(capsys):
    assert "add -m" in refusal(capsys, "train", "--show", "hydra/launcher=joblib")


def test_a_forced_number_of_jobs_counts():
    assert sweep.parallel_jobs(*sweep.expand(["seed=0,1", "++hydra.launcher.n_jobs=7"])) == 7


def test_a_varied_key_is_named_against_the_users_own_value():
    names = [
        sweep.named_run(["batch_size=128", f"batch_size={n}"], ["batch_size"]).run_dir
        for n in (128, 256)
    ]
    assert names[1] == names[0] + "-batch_size_256"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("agent.discount=0.9,7", "agent.discount=7"),
        ("algorithm=sac,sak", "Did you mean 'sac'"),
        ("task=cartpole_swingup,cartpole_swingupp", "Did you mean 'cartpole_swingup'"),
        ("seed=0,1 setting=video videos=nowhere", "nowhere"),
        ("seed=0,1 hydra.launcher.n_jobs=0", "at least 1"),
        ("seed=0,1 run_dir=${task}", "would share"),
        ("seed=0,1 hydra/launcher=nothing", "hydra/launcher"),
    ],
)
def test_bad_input_stops_a_sweep_before_any_run(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, "train", "-m", *SMOKE, *words.split())
    assert not list(tmp_path.rglob("config.yaml"))


def test_failed_runs_are_named_and_stop_no_other(tmp_path, finished_run, capsys):
    simulators = "simulator=tests.toys.Crashing,tests.toys.Poisoned,rotoc_torchrl.envs.ControlEnv"
    words = ("train", "-m", *SMOKE, f"run_dir={tmp_path}", "hydra.launcher.n_jobs=2")
    output = finish(start("-m", "rotoc_torchrl", *words, simulators), status=2)
    assert "2 of 3 runs failed" in output
    assert "Crashing: its process was killed" in output
    assert "Poisoned: loss_critic is not finite" in output
    assert_same_run(tmp_path / "rotoc-cartpole_swingup-standard-smoke-seed0", finished_run)
    rotoc(*words)
    assert "All 1 runs are finished" in capsys.readouterr().err


def test_ctrl_c_saves_the_running_runs_and_starts_no_more(tmp_path):
    overrides = ["seed=0,1,2", "steps=1000000", "checkpoint_every=1000000", "run_dir=${seed}"]
    words = ("train", "-m", *SMOKE, *overrides, "hydra.launcher.n_jobs=2")
    process = start("-m", "rotoc_torchrl", *words, cwd=tmp_path, start_new_session=True)
    for seed in "01":
        wait_for_step(process, tmp_path / seed, 240)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in finish(process, 130)
    assert all(RunFolder(tmp_path / seed).checkpoint.manifest().step >= 240 for seed in "01")
    assert not (tmp_path / "2").exists()


def test_the_process_that_waits_for_a_run_holds_no_torch():
    code = "import sys, rotoc_torchrl.training.jobs; assert 'torch' not in sys.modules"
    finish(start("-c", code))


def test_concurrent_runs_take_different_gpus(tmp_path):
    job, config = LocalJob(tmp_path, slots=4, gpus=2, threads=1), compose_config()
    with ExitStack() as stack:
        stack.enter_context(job._device(config))
        with job._device(config) as second:
            assert second == "cuda:1"
        taken = [stack.enter_context(job._device(config)) for _ in range(3)]
    assert taken == ["cuda:1", "cuda:0", "cuda:1"]
