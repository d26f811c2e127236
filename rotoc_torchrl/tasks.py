"""The paper's tasks, with the settings of its Table B.2."""

from typing import Literal, NamedTuple

Setting = Literal["standard", "noise", "video"]

EPISODE_STEPS = 1000


class TaskDefaults(NamedTuple):
    action_repeat: int
    batch_size: int


PAPER_TASKS = {
    "cartpole_swingup": TaskDefaults(8, 256),
    "cartpole_swingup_sparse": TaskDefaults(8, 256),
    "ball_in_cup_catch": TaskDefaults(4, 256),
    "reacher_easy": TaskDefaults(4, 256),
    "cheetah_run": TaskDefaults(4, 256),
    "walker_walk": TaskDefaults(2, 128),
}


def task_defaults(task: str) -> TaskDefaults:
    """Table B.2, or DrQ-v2's repeat and batch size for a task that the paper does not use."""
    return PAPER_TASKS.get(task, TaskDefaults(2, 256))
