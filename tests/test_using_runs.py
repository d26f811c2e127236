import json
import shutil

import av
import pytest
import torch
import yaml
from PIL import Image

from rotoc_torchrl import evaluate, load_policy, make_env
from rotoc_torchrl.envs import backgrounds
from rotoc_torchrl.envs.clips import find_clips
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.loading import env_options
from rotoc_torchrl.training.migration import FORMAT_VERSION
from rotoc_torchrl.training.process import torch_threads
from tests.helpers import ROOT, SMOKE, TOY, finish, refusal, rotoc, rows, smoke_run, start

SMALL = {"image_size": 24, "episode_steps": 80, "shadows": False}


def score(capsys, *words):
    rotoc("eval", *words)
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_eval_agrees_with_evaluate_and_with_a_plain_rollout(finished_run, capsys):
    result = score(capsys, finished_run, "episodes=3", "seed=4")
    policy = load_policy(finished_run)
    assert result["returns"] == evaluate(policy, episodes=3, seed=4, **SMALL)
    assert result["mean"] == pytest.approx(sum(result["returns"]) / 3)
    rollout = make_env(seed=4, **SMALL).rollout(1000, policy)
    assert rollout["next", "reward"].sum().item() == pytest.approx(result["returns"][0])


def test_a_score_does_not_depend_on_the_callers_threads():
    # Each thread sums its own part, so the count changes the last digits.
    weights = torch.randn(1_000_000, generator=torch.Generator().manual_seed(0))

    def policy(state):
        return state.set("action", (weights * state["pixels"].float().mean()).sum().sin()[None])

    def returns_under(callers, **options):
        with torch_threads(callers):
            returns = evaluate(policy, episodes=1, **SMALL, **options)
            assert torch.get_num_threads() == callers
        return returns

    assert returns_under(1) == returns_under(3) != returns_under(1, threads=3)
    with pytest.raises(RotocError, match="threads must be at least 1"):
        evaluate(policy, threads=0)


def test_null_leaves_a_key_of_eval_unset(finished_run, capsys):
    unset = score(capsys, finished_run, "episodes=1", "videos=null", "step=null")
    assert unset == score(capsys, finished_run, "episodes=1")


def test_evaluate_keeps_the_protocol_of_a_loaded_policy(tmp_path, capsys):
    run = smoke_run(
        tmp_path, "algorithm=drqv2", "task=cartpole_balance", "action_repeat=4", "steps=200"
    )
    policy = load_policy(run)
    assert evaluate(policy, episodes=1) == score(capsys, run, "episodes=1")["returns"]
    assert evaluate(policy, episodes=1) == evaluate(policy, episodes=1, action_repeat=4, **SMALL)
    assert evaluate(policy, episodes=1) != evaluate(policy, episodes=1, action_repeat=8)
    policy.run_config = policy.run_config.replace(simulator="tests.toys.Sides")
    with pytest.raises(ValueError, match=r"trained in tests\.toys\.Sides"):
        evaluate(policy)


@pytest.mark.parametrize(
    ("trained", "drawn"),
    [
        ("preset=quick", [1, 2]),
        ("preset=quick setting=noise", [1, 2]),
        ("preset=quick setting=noise supersample=1", [1, 1]),
        ("preset=paper", [1, 1]),
    ],
)
def test_another_setting_is_drawn_as_its_own_runs_are(trained, drawn):
    config = compose_config(trained.split())
    assert [env_options(config, each)["supersample"] for each in ("standard", "noise")] == drawn


def test_every_way_to_score_takes_the_same_split_of_davis(finished_run, clips, capsys, monkeypatch):
    asked = []
    monkeypatch.setattr(
        backgrounds, "find_clips", lambda source: asked.append(source) or find_clips(clips)
    )
    for key, split in (("videos", "davis_val"), ("eval_videos", "davis")):
        asked.clear()
        score(capsys, finished_run, "episodes=1", "setting=video", f"{key}=davis")
        evaluate(load_policy(finished_run), setting="video", episodes=1, **{key: "davis"})
        assert asked == [split, split]


def test_eval_in_other_settings_and_at_a_snapshot(finished_run, clips, capsys):
    choices = ([], ["setting=noise"], ["setting=video", f"videos={clips}"], ["step=200"])
    means = {score(capsys, finished_run, "episodes=1", *words)["mean"] for words in choices}
    assert len(means) == 4


@pytest.mark.parametrize("name", ["clip.mp4", "clip.gif"])
def test_eval_writes_a_clip(name, finished_run, tmp_path, capsys):
    score(capsys, finished_run, "setting=noise", "episodes=2", f"out={tmp_path / name}")
    with av.open(tmp_path / name) as container:
        assert len(list(container.decode(video=0))) == 10


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval {run} episods=1", "Did you mean 'episodes'"),
        ("eval {run} videos=x", "add setting=video"),
        ("eval {run} task=walker_walk", "actions of walker_walk"),
        ("eval {run} step=7", "snapshots at [200, 400]"),
        ("eval {run} out=x.avi", "must end in"),
        ("eval {run}/nothing", "is not a run"),
        ("export", "one run folder"),
        ("export {run} out=x.zip", "must end in .onnx or .pt2"),
    ],
)
def test_bad_input(words, message, finished_run, capsys):
    assert message in refusal(capsys, *words.format(run=finished_run).split())


@pytest.mark.parametrize("key", ["agent._target_", "simulator"])
def test_a_run_imports_no_outside_code_unless_trusted(
    key, finished_run, tmp_path, monkeypatch, capsys
):
    run = shutil.copytree(finished_run, tmp_path / "run")
    module = f"outside_{len(key)}"
    (tmp_path / f"{module}.py").write_text(
        f"open({str(tmp_path / 'imported')!r}, 'w').close()\n"
        "from rotoc_torchrl.agents.rotoc import ROTOCAgent\n"
        "from rotoc_torchrl.envs import ControlEnv\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    config = yaml.safe_load((run / "config.yaml").read_text())
    if key == "simulator":
        config["simulator"] = f"{module}.ControlEnv"
    else:
        config["agent"]["_target_"] = f"{module}.ROTOCAgent"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert "trust=True" in refusal(capsys, "eval", run)
    assert not (tmp_path / "imported").exists()
    assert score(capsys, run, "episodes=1", "trust=True")["step"] == 400


def test_a_run_from_a_gpu_loads_and_resumes_on_a_cpu(finished_run, tmp_path, capsys):
    run = shutil.copytree(finished_run, tmp_path / "run")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("device: cpu", "device: cuda:3"))
    assert next(load_policy(run).parameters()).device.type == "cpu"
    assert score(capsys, run, "episodes=1") == score(capsys, finished_run, "episodes=1")
    assert rows(smoke_run(run, "steps=480") / "train.csv")[-1]["step"] == "480"


def test_a_newer_format_is_refused(finished_run, tmp_path, capsys):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "meta.json").write_text('{"format_version": 99}')
    assert "format version 99" in refusal(capsys, "eval", run)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_opens_and_resumes(version, tmp_path):
    stored = ROOT / "tests" / "stored" / f"format-{version}"
    run = shutil.copytree(stored / "run", tmp_path / "run")
    expected = json.loads((stored / "actions.json").read_text())
    pixels = (torch.arange(2 * 9 * 12 * 12) * 7 % 256).to(torch.uint8).view(2, 9, 12, 12)
    torch.testing.assert_close(load_policy(run)(pixels=pixels), torch.tensor(expected))
    rotoc("train", "--config", run / "config.yaml", f"run_dir={run}", "steps=320")
    assert rows(run / "eval.csv")[:2] == rows(stored / "run" / "eval.csv")[:2]
    assert [row["updates"] for row in rows(run / "train.csv")] == ["0", "0", "10", "20"]


@pytest.mark.parametrize(
    ("algorithm", "added"),
    [
        ("plan2explore", ["blur", "prior_weight"]),
        ("rotoc", ["horizon", "reward_weight", "motion_input"]),
        ("drqv2", ["motion_input"]),
    ],
)
def test_agent_keys_that_format_1_lacks_get_their_old_values(algorithm, added, tmp_path):
    run = smoke_run(tmp_path, f"algorithm={algorithm}", "steps=200", "eval_episodes=0")
    folder = RunFolder(run)
    config = folder.config()
    later = {"eval_workers", "compile", "cuda_graphs", "supersample", "group_size"}
    stored = config.model_dump(exclude=later)
    stored["agent"] = {key: value for key, value in config.agent.items() if key not in added}
    folder.config_path.write_text(yaml.safe_dump(stored))
    folder.write_meta(folder.meta() | {"format_version": 1})
    assert folder.config() == config
    rotoc("train", "--config", folder.config_path, "steps=240")
    assert folder.meta()["format_version"] == FORMAT_VERSION
    assert folder.config() == config.replace(steps=240)


def test_exported_files_run_without_the_package(finished_run, tmp_path):
    rotoc("export", finished_run, f"out={tmp_path}/policy.pt2")
    pixels = torch.randint(256, (3, 9, 24, 24), dtype=torch.uint8)
    torch.save((pixels, load_policy(finished_run)(pixels=pixels)), tmp_path / "case.pt")
    code = (
        "import sys, torch; sys.modules.update(rotoc_torchrl=None, tensordict=None, torchrl=None)\n"
        "pixels, actions = torch.load('case.pt')\n"
        "torch.testing.assert_close(torch.export.load('policy.pt2').module()(pixels), actions)"
    )
    finish(start("-c", code, cwd=tmp_path))


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_preview(name, tmp_path):
    rotoc("preview", "preset=smoke", "setting=noise", f"out={tmp_path / name}")
    image = Image.open(tmp_path / name)
    assert (image.size, image.n_frames) == {"a.png": ((1176, 588), 1), "a.gif": ((192, 192), 10)}[
        name
    ]


def test_tensorboard_gets_each_row_once_across_a_resume(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    smoke_run(tmp_path, *TOY, "logger=tensorboard", "steps=200")
    shutil.copytree(tmp_path / "checkpoint", tmp_path / "earlier")
    smoke_run(tmp_path, *TOY, "logger=tensorboard", "steps=400")
    # As if the run had been killed after logging step 400, and before saving it.
    shutil.rmtree(tmp_path / "checkpoint")
    (tmp_path / "earlier").rename(tmp_path / "checkpoint")
    smoke_run(tmp_path, *TOY, "logger=tensorboard", "steps=600")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("eval/return")
    assert [event.step for event in events] == [200, 400, 600]
    last = [float(row["return"]) for row in rows(tmp_path / "eval.csv")[-2:]]
    assert events[-1].value == pytest.approx(sum(last) / 2, abs=1e-3)


def test_wandb_offline(tmp_path):
    words = ("-m", "rotoc_torchrl", "train", *SMOKE, *TOY, "logger=wandb", f"run_dir={tmp_path}")
    finish(start(*words, env={"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}))
    (record,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"eval/return" in record.read_bytes()
    assert len(rows(tmp_path / "eval.csv")) == 4
