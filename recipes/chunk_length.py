"""Chunk lengths 1, 2, 3 and 5, and single transitions at equal samples: Tables 2 and 3."""

from rotoc_torchrl.analysis.study import recipe

if __name__ == "__main__":
    with recipe(
        __doc__,
        tasks=["cartpole_swingup_sparse", "ball_in_cup_catch"],
        seeds=10,
        out="reports/chunk_length",
    ) as study:
        lengths = [run for n in (1, 2, 3, 5) for run in study.grid(f"chunk_length={n}")]
        # The paper runs its controls on the first task alone.
        chunked = [run for run in lengths if run.task == lengths[0].task and run.chunk_length > 1]
        controls = [
            run
            for samples in sorted({run.batch_size * run.chunk_length for run in chunked})
            for run in study.grid("chunk_length=1", f"batch_size={samples}")
            if run.task == lengths[0].task
        ]
        study.train(lengths + controls)
        study.report(lengths, "lengths")
        study.report(chunked + controls, "equal_samples")
