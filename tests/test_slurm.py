import subprocess

import pytest

from tests.helpers import SMOKE, assert_same_run, finish, smoke_run, start, wait_for_step


@pytest.mark.slurm
def test_a_preempted_job_requeues_resumes_and_ends_the_same(tmp_path):
    overrides = ["steps=4000", "setting=noise", "eval_every=1000", "checkpoint_every=1000"]
    run = tmp_path / "runs" / "rotoc-cartpole_swingup-noise-smoke-seed0"
    words = ["train", "-m", *SMOKE, *overrides, "hydra/launcher=submitit_slurm"]
    sweep = start("-m", "rotoc_torchrl", *words, cwd=tmp_path)
    wait_for_step(sweep, run, 1200)
    urgent = ["sbatch", "--partition=urgent", "--cpus-per-task=2", "--wait", "--wrap=true"]
    subprocess.run(urgent, check=True, cwd=tmp_path, timeout=120)

    assert "All 1 runs are finished" in finish(sweep)
    logs = "".join(path.read_text() for path in tmp_path.glob("runs/.sweeps/**/*.err"))
    assert "DUE TO PREEMPTION" in logs
    assert "Resuming" in logs
    assert_same_run(run, smoke_run(tmp_path / "straight", *overrides))
