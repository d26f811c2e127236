import json
import math
import re

import numpy as np
import pytest
import yaml
from scipy import stats

from rotoc_torchrl.analysis import statistics
from rotoc_torchrl.analysis.report import write_report
from rotoc_torchrl.analysis.spreadsheet import read_scores
from rotoc_torchrl.training.compose import default_settings
from tests.helpers import finish, refusal, rotoc, rows, start


def fake_run(folder, curve, seed=0, finished=True, **settings):
    """A run whose two episodes at each step lie 10 either side of the curve."""
    named = {
        "algorithm": "rotoc",
        "task": "cartpole_swingup",
        "setting": "standard",
        "preset": "paper",
    }
    config = default_settings(**{key: settings.get(key, value) for key, value in named.items()})
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config | settings | {"seed": seed}))
    (folder / "meta.json").write_text(json.dumps({"finished": finished}))
    lines = [f"{s},{e},{r + d}\n" for s, r in curve.items() for e, d in enumerate((-10, 10))]
    (folder / "eval.csv").write_text("step,episode,return\n" + "".join(lines))


@pytest.fixture
def report(tmp_path):
    def make(*sources, **options):
        write_report(sources or [tmp_path / "runs"], tmp_path / "out", **options)
        page = (tmp_path / "out" / "index.html").read_text()
        return rows(tmp_path / "out" / "scores.csv"), re.sub(r"base64,[^\"]+", "", page)

    return make


def test_summaries_worked_by_hand():
    summary = statistics.Summary.of([100, 200, 600])
    assert summary == pytest.approx((3, 300, math.sqrt(70_000 / 3)))
    assert statistics.half_widths([summary])[0] == pytest.approx(2.92 * summary.sem, rel=1e-3)
    assert statistics.Summary.of([5]).text() == "5 (n=1)"


def test_interquartile_mean_resamples_within_tasks():
    assert statistics.interquartile_mean([[0, 1, 2, 3], [4, 5, 6, 1000]]).value == 3.5
    scores = np.random.default_rng(0).normal(size=(3, 5))
    assert statistics.interquartile_mean(scores).value == pytest.approx(
        stats.trim_mean(scores.ravel(), 0.25)
    )
    assert statistics.interquartile_mean([[900] * 8, [300] * 2]).value == pytest.approx(600)
    # Seeds that agree leave no uncertainty, however far apart the tasks are.
    assert statistics.interquartile_mean([[0] * 4, [100] * 4]) == pytest.approx((50, 50, 50))
    assert math.isnan(statistics.interquartile_mean([[1], [2, 3]]).low)


def test_probability_of_improvement_is_the_mann_whitney_statistic():
    generator = np.random.default_rng(0)
    ours, theirs = generator.integers(5, size=(3, 6)) + 1, generator.integers(5, size=(3, 4))
    expected = np.mean(
        [stats.mannwhitneyu(a, b).statistic / 24 for a, b in zip(ours, theirs, strict=True)]
    )
    value, low, high = statistics.probability_of_improvement(ours, theirs)
    assert value == pytest.approx(expected)
    assert low < value < high


def test_scores_are_over_seeds_not_episodes(report, tmp_path):
    for seed, (plain, noisy) in enumerate([(100, 50), (300, 150)]):
        fake_run(tmp_path / "runs" / f"a{seed}", {10: 0, 20: plain}, seed)
        fake_run(tmp_path / "runs" / "deep" / f"b{seed}", {20: noisy}, seed, setting="noise")
    scores, page = report(tmp_path / "runs", tmp_path / "runs" / "a0")
    assert list(scores[0])[:7] == ["algorithm", "task", "setting", "step", "seeds", "mean", "sem"]
    assert [list(row.values())[2:7] for row in scores] == [
        ["noise", "20", "2", "100.0", "50.0"],
        ["standard", "10", "2", "0.0", "0.0"],
        ["standard", "20", "2", "200.0", "100.0"],
    ]
    assert "200 ± 100 (n=2)" in page
    assert "<details" not in page
    assert not re.search(r"https?://|<script", page)
    out = tmp_path / "out"
    assert rows(out / "tables" / "drops.csv")[0]["drop"] == "100 ± 112"
    assert r"200 $\pm$ 100 (n=2) \\" in (out / "tables" / "returns-standard.tex").read_text()
    assert {"curves-noise.pdf", "by-setting.png"} <= {p.name for p in (out / "figures").iterdir()}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"agent.kl_weight": 0.5}),
        ({}, {"preset": "quick"}),
        (
            {"setting": "video", "videos": "a"},
            {"setting": "video", "videos": "a", "eval_videos": "b"},
        ),
        ({}, {"task": "walker_walk", "chunk_length": 3}),
    ],
)
def test_different_settings_are_different_methods(one, other, report, tmp_path):
    fake_run(tmp_path / "runs" / "a", {10: 100}, 0, **one)
    fake_run(tmp_path / "runs" / "b", {10: 300}, 1, **other)
    scores, _ = report()
    assert sorted((row["mean"], row["seeds"]) for row in scores) == [("100.0", "1"), ("300.0", "1")]
    assert scores[0]["variant"] != scores[1]["variant"]


def test_one_method_stays_one_across_tasks_and_spellings_of_its_clips(report, tmp_path):
    for name, extra in (("mine", {}), ("rotoc", {"batch_size": 128})):
        for seed, (task, clips) in enumerate([("walker_walk", "a"), ("cheetah_run", "a/")]):
            folder = tmp_path / "runs" / f"{name}{seed}"
            fake_run(folder, {10: 1}, task=task, setting="video", videos=clips, **extra)
            config = folder / "config.yaml"
            config.write_text(config.read_text().replace("algorithm: rotoc", f"algorithm: {name}"))
    assert {row["variant"] for row in report()[0]} == {""}


def test_another_protocol_is_named_between_algorithms(report, tmp_path):
    fake_run(tmp_path / "runs" / "a", {10: 1}, episode_steps=200)
    fake_run(tmp_path / "runs" / "b", {10: 1}, algorithm="sac")
    assert [row["variant"] for row in report()[0]] == ["episode_steps=200", ""]


def test_methods_are_compared_at_a_step_that_they_share(report, tmp_path):
    fake_run(tmp_path / "runs" / "a", {10: 800, 20: 900})
    fake_run(tmp_path / "runs" / "b", {10: 850}, algorithm="sac")
    fake_run(tmp_path / "runs" / "c", {10: 5}, algorithm="db", finished=False)
    assert "800 (n=1); 900 (n=1) at 20" in report()[1]
    across = rows(tmp_path / "out" / "tables" / "across-tasks-standard.csv")
    assert [row["interquartile mean"] for row in across] == [
        "800",
        "a task is missing or unfinished",
        "850",
    ]


def test_each_set_of_clips_has_its_own_drop(report, tmp_path):
    fake_run(tmp_path / "runs" / "plain", {10: 800})
    for clips, score in (("a", 700), ("b", 100)):
        fake_run(tmp_path / "runs" / clips, {10: score}, setting="video", videos=clips)
    report()
    assert [row["drop"] for row in rows(tmp_path / "out" / "tables" / "drops.csv")] == [
        "100",
        "700",
    ]


def test_one_task_gets_its_settings_side_by_side(report, tmp_path):
    fake_run(tmp_path / "runs" / "plain", {10: 800})
    fake_run(tmp_path / "runs" / "noise", {20: 500}, setting="noise")
    fake_run(tmp_path / "runs" / "sac", {20: 100}, setting="noise", algorithm="sac")
    report()
    assert rows(tmp_path / "out" / "tables" / "returns.csv") == [
        {"method": "rotoc", "standard at 10": "800 (n=1)", "noise at 20": "500 (n=1)"},
        {"method": "sac", "standard at 10": "–", "noise at 20": "100 (n=1)"},
    ]
    assert (tmp_path / "out" / "figures" / "curves.png").exists()


def test_every_seed_is_shown_up_to_the_step_that_they_share(report, tmp_path):
    fake_run(tmp_path / "runs" / "a", {10: 100, 20: 500, 30: 900}, seed=10)
    fake_run(tmp_path / "runs" / "b", {10: 40, 20: 20}, seed=2)
    report()
    (row,) = rows(tmp_path / "out" / "tables" / "seeds.csv")
    assert list(row.values())[3:] == ["20", "2, 10", "20, 500", "30, 300"]


def test_a_drop_needs_equal_settings_but_for_the_defaults_of_a_background(report, tmp_path):
    quick = {"preset": "quick", "setting": "noise"}
    fake_run(tmp_path / "runs" / "plain", {10: 800}, preset="quick")
    fake_run(tmp_path / "runs" / "noise", {10: 500}, **quick)
    fake_run(tmp_path / "runs" / "other", {10: 100}, **quick, **{"agent.shift": 3})
    report()
    assert [row["drop"] for row in rows(tmp_path / "out" / "tables" / "drops.csv")] == ["300"]


def test_a_run_inside_another_counts(report, tmp_path):
    fake_run(tmp_path / "runs/outer", {10: 100}, 0)
    fake_run(tmp_path / "runs/outer/inner", {10: 300}, 1)
    assert [(row["seeds"], row["mean"]) for row in report()[0]] == [("2", "200.0")]


def test_an_ablation_that_ablates_nothing_is_noted(report, tmp_path):
    fake_run(tmp_path / "runs/whole", {10: 1})
    fake_run(tmp_path / "runs/true", {10: 1}, algorithm="rotoc_no_reward")
    fake_run(tmp_path / "runs/false", {10: 1}, algorithm="rotoc_no_kl", **{"agent.kl_weight": 0.1})
    assert re.findall("Only the name tells (.*?):", report()[1]) == ["rotoc from rotoc_no_kl"]


def test_unfinished_missing_duplicate_and_damaged_runs_are_shown(report, tmp_path):
    runs = tmp_path / "runs"
    fake_run(runs / "whole", {10: 100, 20: 500}, 0)
    fake_run(runs / "twin", {10: 900}, 0)
    fake_run(runs / "short", {10: 300}, 1, finished=False)
    fake_run(runs / "sac", {10: 1, 20: 2}, 0, algorithm="sac")
    fake_run(runs / "empty", {}, 0, algorithm="db")
    fake_run(runs / "nan", {10: math.nan}, 5)
    scores, page = report()
    assert [(r["seeds"], r["mean"]) for r in scores if r["algorithm"] == "rotoc"] == [
        ("2", "200.0"),
        ("1", "500.0"),
    ]
    for text in (
        "500 (n=1), 1 unfinished",
        "Duplicate seed 0",
        "Missing seeds 1: sac",
        "no evaluation",
        "is damaged",
    ):
        assert text in page


@pytest.mark.parametrize(
    ("step", "settings", "shown"),
    [
        (500_000, {}, True),
        (490_000, {}, False),
        (500_000, {"preset": "quick"}, False),
        (500_000, {"action_repeat": 2}, False),
        (500_000, {"task": "finger_spin"}, False),
        (500_000, {"algorithm": "drqv2"}, False),
    ],
)
def test_published_scores_appear_only_where_they_match(step, settings, shown, report, tmp_path):
    fake_run(tmp_path / "runs" / "a", {step: 123}, setting="noise", **settings)
    scores, page = report()
    assert ("published: 869 ± 6 (n=10)" in page) == ("arXiv 2209.05333" in page) == shown
    assert [row["mean"] for row in scores] == ["123.0"]


HEADER = "algorithm,task,setting,seed,step,return"


@pytest.mark.parametrize(
    "data",
    [
        f"{HEADER}\nmüller,walker_walk,noise,0,10000,812.5\n".encode(),
        f'{HEADER.title()}\r\n müller ,Walker_Walk,Noise,0.0,"10,000",812.5\r\n,,,,,\r\n'.encode(
            "utf-8-sig"
        ),
        f"Mine\n\n{HEADER.replace(',', ';')};\nmüller;walker_walk;noise;0;10.000;812,5;\n".encode(),
        f"{HEADER}\nmüller,walker_walk,noise,0,1E+04,812.5\n".replace(",", "\t").encode(),
        (HEADER + "".join(f"\nmüller,walker_walk,noise,0,10000,{r}" for r in (800, 825))).encode(),
    ],
)
def test_a_csv_as_spreadsheets_save_it(data, tmp_path):
    (tmp_path / "mine.csv").write_bytes(data)
    (run,) = read_scores(tmp_path / "mine.csv")
    assert (run.algorithm, run.task, run.setting, run.seed) == (
        "müller",
        "walker_walk",
        "noise",
        "0",
    )
    assert run.curve == {10_000: 812.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "needs a header"),
        (f"{HEADER}\nmüller,t,noise,0,10,1", "save it as 'CSV UTF-8'"),
        (f"{HEADER}\nx,t,noise,0,10,#N/A", "line 2: return '#N/A'"),
        (f"{HEADER}\nx,t,noise,0,10,", "line 2: return is empty"),
        (f"{HEADER}\nx,t,noise,0,10,812,5", "more cells"),
        (f"{HEADER}\nx,t,noise,0,10,812.345".replace(",", ";"), "decimals or thousands"),
    ],
)
def test_an_unclear_csv_is_refused(text, message, tmp_path, capsys):
    (tmp_path / "mine.csv").write_text(text, encoding="cp1252")
    assert message in refusal(capsys, "report", tmp_path / "mine.csv", f"out={tmp_path}/out")
    assert not (tmp_path / "out").exists()


def test_spellings_of_one_name_are_one_run(tmp_path):
    lines = [HEADER, "Müller,t,noise,0,10,1", "MU\u0308LLER,t,noise,0,20,2"]
    (tmp_path / "mine.csv").write_text("\n".join(lines), encoding="utf-8")
    (run,) = read_scores(tmp_path / "mine.csv")
    assert (run.algorithm, run.curve) == ("Müller", {10: 1, 20: 2})


def test_a_report_never_replaces_its_own_input(tmp_path, capsys):
    (tmp_path / "scores.csv").write_text(f"{HEADER}\nx,t,noise,0,10,1")
    assert "write over" in refusal(capsys, "report", tmp_path / "scores.csv", f"out={tmp_path}")


def test_names_stay_text_and_imports_stay_apart_from_runs(report, tmp_path):
    fake_run(tmp_path / "runs" / "a", {10: 100})
    name = r"=1+1 <b>$\x_&|"
    (tmp_path / "mine.csv").write_text(
        f"{HEADER}\n{name},t,../up,0,10,1\nrotoc,cartpole_swingup,standard,1,10,5"
    )
    scores, page = report(tmp_path / "runs", tmp_path / "mine.csv")
    assert [(row["algorithm"], row["seeds"]) for row in scores] == [
        (f"'{name}", "1"),
        ("rotoc", "1"),
        ("rotoc", "1"),
    ]
    assert "<b>" not in page
    tables = tmp_path / "out" / "tables"
    assert r"\$\textbackslash{}x\_\&\textbar{}" in (tables / "returns-_up.tex").read_text()
    assert r"\<b\>\$\\x_\&\|" in (tables / "returns-_up.md").read_text()


def test_a_real_run_reports_without_torch_or_opengl(finished_run, tmp_path):
    code = (
        "import sys; from rotoc_torchrl.cli import main; main(); assert 'torch' not in sys.modules"
    )
    finish(start("-c", code, "report", finished_run, f"out={tmp_path}", env={"MUJOCO_GL": "none"}))
    rotoc("report", finished_run, f"out={tmp_path}", "step=200")
    (score,) = rows(tmp_path / "scores.csv")
    returns = [float(row["return"]) for row in rows(finished_run / "eval.csv")[:2]]
    assert float(score["mean"]) == pytest.approx(sum(returns) / 2)
    assert rows(tmp_path / "tables" / "methods.csv") == [
        {"method": "rotoc", "settings": "preset=smoke"}
    ]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_second_report_leaves_nothing_of_the_first_but_the_users_files(tmp_path, report, ending):
    fake_run(tmp_path / "runs" / "plain", {100: 300})
    fake_run(tmp_path / "runs" / "noisy", {100: 200}, setting="noise")
    report()
    out, fresh = tmp_path / "out", tmp_path / "fresh"
    record = out / ".written"  # git may have changed its line endings
    record.write_bytes(record.read_bytes().replace(b"\n", ending))
    (out / "tables" / "drops.tex").write_text("edited for a paper")
    (out / "figures" / "curves-final.png").write_bytes(
        (out / "figures" / "curves.png").read_bytes()
    )

    report(tmp_path / "runs" / "noisy")
    write_report([tmp_path / "runs" / "noisy"], fresh)
    left, expected = ({str(p.relative_to(f)) for p in f.rglob("*")} for f in (out, fresh))
    assert left == expected | {"tables/drops.tex", "figures/curves-final.png"}


def test_settings_that_would_share_a_file_are_refused(tmp_path, capsys):
    scores = tmp_path / "mine.csv"
    scores.write_text(
        "algorithm,task,setting,seed,step,return\na,t,noise+,0,1,5\na,t,noise++,0,1,3"
    )
    assert "'noise+' and 'noise++'" in refusal(capsys, "report", scores, f"out={tmp_path}/out")
    assert not (tmp_path / "out").exists()
