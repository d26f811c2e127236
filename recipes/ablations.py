"""ROTOC without each of its parts, on the three sparse-reward tasks: Fig. 6 and D.1."""

from rotoc_torchrl.analysis.study import recipe

if __name__ == "__main__":
    with recipe(
        __doc__,
        algorithms=["rotoc", "rotoc_no_reward", "rotoc_no_kl", "rotoc_no_infonce", "sac"],
        tasks=["cartpole_swingup_sparse", "ball_in_cup_catch", "reacher_easy"],
        settings=["standard", "noise", "video"],
        seeds=5,
        out="reports/ablations",
    ) as study:
        runs = study.grid()
        study.train(runs)
        study.report(runs)
