"""Small simulators with known answers. They take the arguments of `ControlEnv`."""

import os
import signal

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

BLUE = torch.tensor([0, 0, 90], dtype=torch.uint8).view(3, 1, 1)


class Toy(EnvBase):
    def __init__(self, task="toy", action_repeat=1, image_size=16, episode_steps=10, shadows=False):
        super().__init__()
        self.size, self.length = image_size, episode_steps // action_repeat
        self.generator = torch.Generator()
        self.observation_spec = Composite(
            pixels=Bounded(0, 255, (3, image_size, image_size), dtype=torch.uint8)
        )
        self.action_spec = Bounded(-1.0, 1.0, (1,))
        self.reward_spec = Unbounded((1,))
        flag = Categorical(2, (1,), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag.clone(), truncated=flag.clone())

    def _set_seed(self, seed):
        self.generator.manual_seed(seed)

    def _reset(self, tensordict=None, **kwargs):
        self.time = 0
        return self.full_done_spec.zero().set("pixels", self.draw())

    def _step(self, tensordict):
        reward = self.score(tensordict["action"].item())
        self.time += 1
        over = torch.tensor([self.time >= self.length])
        return TensorDict(
            pixels=self.draw(),
            reward=torch.tensor([float(reward)]),
            done=over,
            truncated=over.clone(),
            terminated=torch.tensor([False]),
        )


class Numbered(Toy):
    """Frames carry a serial number, and the reward repeats it. Episodes last 1 to 9 steps."""

    serial = -1

    def _reset(self, tensordict=None, **kwargs):
        self.length = int(torch.randint(1, 10, (), generator=self.generator))
        return super()._reset()

    def draw(self):
        self.serial += 1
        frame = torch.tensor([self.serial // 256, self.serial % 256, self.time], dtype=torch.uint8)
        return frame.view(3, 1, 1).expand(3, self.size, self.size).clone()

    def score(self, action):
        return self.serial + 1


class Sides(Toy):
    """Push towards the side that is lit, which changes with each episode.

    A band at the bottom shows how well the last push did, so that a model of the images alone can
    predict the reward. A blind policy scores 0 on average, and the best scores 1 a step.
    """

    def _reset(self, tensordict=None, **kwargs):
        self.side = 2 * int(torch.randint(2, (), generator=self.generator)) - 1
        self.last = 0.0
        return super()._reset()

    def draw(self):
        frame, half = BLUE.expand(3, self.size, self.size).clone(), self.size // 2
        frame[0, :half, slice(None, half) if self.side < 0 else slice(half, None)] = 255
        frame[:2, half + 1 :] = round(170 + 80 * self.last)
        return frame

    def score(self, action):
        self.last = self.side * action
        return self.last


class Poisoned(Sides):
    """Its rewards grow, in the fourth episode, beyond what a float32 can square."""

    def _step(self, tensordict):
        self.steps = getattr(self, "steps", 0) + 1
        result = super()._step(tensordict)
        return result.set("reward", result["reward"] * (1e30 if self.steps > 30 else 1))


class Crashing(Sides):
    """Dies as a process does when memory runs out."""

    def _step(self, tensordict):
        os.kill(os.getpid(), signal.SIGKILL)
