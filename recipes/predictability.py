"""n-step predictability of z and c, by chunk length and without the KL: Tables 4, D.1 and D.2."""

from rotoc_torchrl.analysis.probes import predictability
from rotoc_torchrl.analysis.study import recipe

if __name__ == "__main__":
    with recipe(
        __doc__,
        tasks=["cartpole_swingup_sparse"],
        settings=["video"],
        seeds=5,
        out="reports/predictability",
    ) as study:
        runs = [run for n in (1, 2, 3, 5) for run in study.grid(f"chunk_length={n}")]
        runs += study.grid("chunk_length=1", f"batch_size={2 * runs[0].batch_size}")
        runs += study.grid(algorithms=["rotoc_no_kl"])
        study.train(runs)
        # Every encoder reads the replay of the first run, whose chunk length is 1.
        study.analyse(predictability, runs)
