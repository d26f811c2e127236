"""Every recipe from training to picture, under `preset=smoke`."""

import runpy
import sys

import pytest
import torch

from rotoc_torchrl.analysis.study import Study
from rotoc_torchrl.training import cost
from tests.helpers import ROOT, SMOKE, TOY, finish, rotoc, rows, start

RECIPES = ROOT / "recipes"


@pytest.fixture
def cook(tmp_path, monkeypatch, capsys):
    """Run a recipe as a script, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(name, *words):
        path = RECIPES / f"{name}.py"
        monkeypatch.setattr(sys, "argv", [str(path), *map(str, words)])
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_papers_recipes_share_their_runs(cook, clips, tmp_path):
    small = [*SMOKE, "seeds=1", "tasks=cartpole_swingup", f"videos={clips}", "steps=240"]
    small += ["eval_episodes=1", "probe.updates=2", "hydra.launcher.n_jobs=1"]
    reports, probes = tmp_path / "reports", "cartpole_swingup-video"

    printed = cook("comparison", *small, "algorithms=rotoc,db", "settings=standard,video")
    assert "Runs needed: 4, of which 0" in printed
    assert all(word in printed for word in (" min ", "GB of memory", "GB of disk"))
    assert len(rows(reports / "comparison" / "tables" / "drops.csv")) == 2

    assert "Runs needed: 5, of which 1" in cook("ablations", *small, "settings=video")
    assert len({row["algorithm"] for row in rows(reports / "ablations" / "scores.csv")}) == 5

    assert "Runs needed: 7, of which 1" in cook("chunk_length", *small, "settings=video")
    variants = {row["variant"] for row in rows(reports / "chunk_length/equal_samples/scores.csv")}
    assert {"", "chunk_length=5", "batch_size=20, chunk_length=1"} < variants

    assert "Runs needed: 6, of which 6" in cook("predictability", *small)
    assert len(rows(reports / "predictability" / probes / "predictability.csv")) == 12

    assert "Runs needed: 2, of which 2" in cook("embedding", *small, "algorithms=rotoc,db")
    assert len(list((reports / "embedding" / probes).glob("embedding-*.png"))) == 3

    assert "Runs needed: 2, of which 1" in cook("intrinsic_reward", *small, "seeds=2")
    along = rows(reports / "intrinsic_reward" / probes / "trajectories.csv")
    assert {row["step"] for row in along} == {"200", "240"}


def test_a_dry_run_prints_the_plan_and_writes_nothing(cook, capsys, tmp_path):
    with pytest.raises(SystemExit, match="0"):
        cook("ablations", "preset=smoke", "threads=1", "dry_run=true")
    assert "Runs needed: 225" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_plan_times_updates_on_the_threads_of_the_runs(cook, monkeypatch):
    used = set()
    monkeypatch.setattr(cost, "update_seconds", lambda _: used.add(torch.get_num_threads()) or 1)
    with pytest.raises(SystemExit, match="0"):
        cook("ablations", *SMOKE, "seeds=1", "tasks=cartpole_swingup", "threads=3", "dry_run=true")
    assert used == {3}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("seed=3", "takes seeds="),
        ("++seed=3", "takes seeds="),
        ("++run_dir=mine", "takes runs="),
        ("runs=mine/${task}", "give their parent"),
    ],
)
def test_a_recipe_refuses_what_would_override_its_grid(cook, capsys, word, message):
    with pytest.raises(SystemExit, match="2"):
        cook("ablations", "preset=smoke", "dry_run=true", word)
    assert message in capsys.readouterr().err


def test_a_recipe_takes_lists_of_clips():
    study = Study(["settings=video", "videos=[a,b]", "eval_videos=[c,d]"], out="unused")
    (config,) = study.grid()
    assert (config.videos, config.eval_videos) == (["a", "b"], ["c", "d"])


def test_overview(cook, clips, tmp_path):
    cook("overview", f"videos={clips}", "tasks=walker_walk")
    out = tmp_path / "reports" / "overview"
    assert rows(out / "parameters.csv")[0] == {"method": "rotoc", "parameters": "3459564"}
    assert (out / "tasks.png").exists()


def test_train(cook, tmp_path):
    cook("train", *SMOKE, "run_dir=run")
    assert len(rows(tmp_path / "run" / "eval.csv")) == 4


def test_own_loop_with_the_loss_and_without(cook, tmp_path):
    for choice in ("--rotoc", "--no-rotoc"):
        cook("own_loop", choice, "--decisions=20", "--warmup=15", "--episodes=1")
    rotoc("report", *(tmp_path / "runs").glob("*.csv"), "out=report")
    scores = rows(tmp_path / "report" / "scores.csv")
    assert [(row["algorithm"], row["step"]) for row in scores] == [
        ("td3", "160"),
        ("td3_rotoc", "160"),
    ]
    assert scores[0]["mean"] != scores[1]["mean"]


def test_own_agent(cook, finished_run, tmp_path):
    cook("own_agent", "--episodes=1", "--runs", finished_run)
    scores = rows(tmp_path / "reports" / "own_agent" / "scores.csv")
    assert {(row["algorithm"], row["setting"]) for row in scores} == {
        ("my_agent", "standard"),
        ("my_agent", "noise"),
        ("rotoc", "standard"),
    }


def test_a_new_algorithm_gets_sweeps_resume_and_reports(tmp_path):
    def rotoc(*words):
        return finish(start(RECIPES / "new_algorithm.py", *words, cwd=tmp_path))

    train = ("train", *SMOKE, *TOY, "algorithm=inverse")
    rotoc(*train, "-m", "seed=0,1", "steps=200", "hydra.launcher.n_jobs=1")
    assert "from step 200" in rotoc(*train)
    rotoc("report", "runs")
    scores = rows(tmp_path / "report" / "scores.csv")
    assert [(row["algorithm"], row["seeds"]) for row in scores] == [
        ("inverse", "2"),
        ("inverse", "1"),
    ]
