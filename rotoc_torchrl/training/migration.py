"""Reading the configs and metadata of runs that were stored in an earlier format."""

from typing import Any

FORMAT_VERSION = 4

# What later formats added, with the values that describe an earlier run. An agent is known by a key
# of its own, so that a user's subclass of it is too.
META_KEYS = {"compile": False}
RUN_KEYS = {
    "eval_workers": 0,
    "compile": False,
    "cuda_graphs": False,
    "supersample": 1,
    "group_size": 1,
}
AGENT_KEYS: dict[str, dict[str, Any]] = {
    "centre_input": {"motion_input": False},
    "gaussian_head": {"horizon": 1, "reward_weight": 0.0},
    "explorer_task_weight": {"blur": 0, "prior_weight": 1.0},
}


def upgraded(values: dict[str, Any]) -> dict[str, Any]:
    """A stored config with today's keys. Any other settings are returned as they are."""
    agent = values.get("agent")
    if not (isinstance(agent, dict) and "_target_" in agent and "run_dir" in values):
        return values
    for marker, added in AGENT_KEYS.items():
        if marker in agent:
            agent = added | agent
    return RUN_KEYS | values | {"agent": agent}
