"""Intrinsic reward of upright and hanging states, and along trajectories: Fig. 5, D.3 to D.5."""

from rotoc_torchrl.analysis.probes import intrinsic_reward
from rotoc_torchrl.analysis.study import recipe

if __name__ == "__main__":
    with recipe(
        __doc__,
        tasks=["cartpole_swingup_sparse"],
        settings=["video"],
        seeds=2,
        steps="${preset:1000000,150000,400}",
        out="reports/intrinsic_reward",
    ) as study:
        runs = study.grid()
        study.train(runs)
        # Each seed's snapshots are scored on the replay of the next seed.
        study.analyse(intrinsic_reward, runs)
