"""One file per algorithm: each wires modules, losses and optimisers into `policy` and `update`."""

from rotoc_torchrl import _torchrl  # noqa: F401
from rotoc_torchrl.agents.base import Agent, Context, Metrics
from rotoc_torchrl.agents.optim import Adam, step_together

__all__ = ["Adam", "Agent", "Context", "Metrics", "step_together"]
