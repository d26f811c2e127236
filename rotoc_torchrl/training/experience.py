"""Collecting one transition at a time, in a way that can resume in the middle of an episode.

No simulator state is saved. An episode is a function of its seed, of the background's state when
it began, and of its actions, so a resume plays those actions again.
"""

from collections import deque
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.collectors import Collector
from torchrl.envs import ExplorationType, Transform

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.envs import PixelEnv
from rotoc_torchrl.seeding import derive_seed


class Experience:
    """The stream of training transitions, from a TorchRL `Collector`.

    Args:
        state: from `state()`, to go on where an earlier stream stopped.
    """

    def __init__(
        self,
        env: PixelEnv,
        agent: Agent,
        seed: int,
        device: torch.device,
        state: dict[str, Any] | None = None,
    ) -> None:
        self._episode = _EpisodeRecord(env, seed)
        self._behaviour = _Behaviour(agent, device)
        if state is not None:
            self._episode.number, self._episode.background = state["episode"], state["background"]
            self._behaviour.script.extend(torch.tensor(state["actions"]))
            self._behaviour.memory = state["memory"]
        self._collector = Collector(
            env.append_transform(self._episode),
            self._behaviour,
            frames_per_batch=1,
            total_frames=-1,
            exploration_type=ExplorationType.RANDOM,
            auto_register_policy_transforms=False,
            trust_policy=True,
            use_buffers=False,
            track_traj_ids=False,
        )
        self._transitions = iter(self._collector)
        while self._behaviour.script:
            next(self._transitions)

    def collect(self, random: bool) -> TensorDictBase:
        """The next transition, `[1]`, by a uniform action or by the agent's."""
        self._behaviour.random = random
        return next(self._transitions)

    def state(self) -> dict[str, Any]:
        return {
            "episode": self._episode.number,
            "background": self._episode.background,
            "actions": self._episode.actions,
            "memory": self._behaviour.memory,
        }


class _EpisodeRecord(Transform):
    """Seeds each episode by its number, and keeps what it takes to play it again."""

    def __init__(self, env: PixelEnv, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.number = 0
        self.background = _background_state(env)
        self.actions: list[list[float]] = []

    def _reset_env_preprocess(self, tensordict: TensorDictBase) -> TensorDictBase:
        env = self.container
        env.base_env.set_seed(derive_seed(self.seed, "episode", self.number))
        if env.background is not None:
            env.background.set_extra_state(self.background)
        return tensordict

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        self.actions.append(tensordict["action"].tolist())
        if next_tensordict["done"].item():
            self.number += 1
            self.background = _background_state(self.container)
            self.actions = []
        return next_tensordict


def _background_state(env: PixelEnv) -> Any:
    return None if env.background is None else env.background.get_extra_state()


class _Behaviour(TensorDictModuleBase):
    """Plays the script if there is one, else a uniform action or the agent's."""

    def __init__(self, agent: Agent, device: torch.device) -> None:
        super().__init__()
        self.in_keys, self.out_keys = ["pixels", "is_init"], ["action"]
        self.script: deque[Tensor] = deque()
        self.random = False
        self.memory: dict[str, Tensor] = {}
        # A bound method, not a submodule: the collector must not copy or move the weights.
        self._policy = agent.policy().__call__
        self._memory_keys = list(agent.memory())
        self._action_dim = agent.context.action_dim
        self._device = device

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.script:
            return tensordict.set("action", self.script.popleft())
        if self.random:
            return tensordict.set("action", torch.empty(self._action_dim).uniform_(-1, 1))
        seen = TensorDict({key: tensordict[key] for key in self.in_keys} | self.memory)
        decided = self._policy(seen.to(self._device, non_blocking=True))
        self.memory = {key: decided[key] for key in self._memory_keys}
        action = decided["action"].cpu()
        if not action.isfinite().all():
            raise FloatingPointError("the policy's action")
        return tensordict.set("action", action)
