"""Methods × six tasks × three settings: Fig. 4 and C.1 to C.3, Tables 1 and C.1."""

from rotoc_torchrl.analysis.study import recipe
from rotoc_torchrl.tasks import PAPER_TASKS

if __name__ == "__main__":
    with recipe(
        __doc__,
        algorithms=["rotoc", "db", "proto_rl", "plan2explore", "rpc", "sac"],
        tasks=list(PAPER_TASKS),
        settings=["standard", "noise", "video"],
        seeds=10,
        out="reports/comparison",
    ) as study:
        runs = study.grid()
        study.train(runs)
        study.report(runs)
