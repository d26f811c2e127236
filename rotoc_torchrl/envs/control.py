"""A dm_control suite task as a TorchRL environment that renders once per decision."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from rotoc_torchrl.envs.rendering import choose_backend, rendering_failure
from rotoc_torchrl.errors import RotocError, unknown
from rotoc_torchrl.tasks import EPISODE_STEPS, PAPER_TASKS

# Camera 0 shows the quadruped from too far away; DrQ-v2 and Dreamer use camera 2.
CAMERAS = {"quadruped": 2}
INSTALL_COMMAND = "pip install --no-deps 'dm_control~=1.0.54'"
UNBOUNDED_ACTION = 1e9
PLANE, DECORATION = 0, 4  # MuJoCo's mjGEOM_PLANE and mjCAT_DECOR


class ControlEnv(EnvBase):
    """One task, seen as `"pixels"` (uint8 `[3, size, size]`) with its `"state"` beside them.

    Actions lie in [-1, 1] and are held for `action_repeat` simulator steps, whose rewards are
    summed. The time limit sets `truncated`, not `terminated`. `"state"` is the task's own
    observation vector, for analysis: no agent reads it.
    """

    def __init__(
        self,
        task: str,
        action_repeat: int,
        image_size: int = 84,
        episode_steps: int = EPISODE_STEPS,
        shadows: bool = True,
    ) -> None:
        if min(action_repeat, image_size, episode_steps) < 1:
            raise RotocError("action_repeat, image_size and episode_steps must be at least 1")
        super().__init__()
        self._env, domain = _load(task)
        self._action_repeat = action_repeat
        self._episode_steps = episode_steps
        self._elapsed = 0
        self._flags = {} if shadows else {"shadow": False, "reflection": False}
        floors: list[Any] = []
        camera_id = CAMERAS.get(domain, 0)
        self._camera = _open_camera(self.physics, image_size, camera_id, _unshading(floors))
        # Nothing is seen below these tasks' floors, and a test holds this renderer to that.
        if shadows and task in PAPER_TASKS and "llvmpipe" in self.renderer:
            self._camera.update()
            geoms = self._camera.scene.geoms
            floors += [g for g in geoms if g.type == PLANE and g.mat[2, 2] == 1]

        actions = self._env.action_spec()
        low = np.where(actions.minimum < -UNBOUNDED_ACTION, -1.0, actions.minimum)
        high = np.where(actions.maximum > UNBOUNDED_ACTION, 1.0, actions.maximum)
        self._action_centre, self._action_radius = (high + low) / 2, (high - low) / 2
        state_size = sum(int(np.prod(spec.shape)) for spec in self._env.observation_spec().values())
        self.observation_spec = Composite(
            pixels=Bounded(0, 255, (3, image_size, image_size), dtype=torch.uint8),
            state=Unbounded((state_size,)),
        )
        self.action_spec = Bounded(-1.0, 1.0, actions.shape)
        self.reward_spec = Unbounded((1,))
        flag = Categorical(2, (1,), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag.clone(), truncated=flag.clone())

    @property
    def physics(self) -> Any:
        """dm_control's `Physics`."""
        return self._env.physics

    @property
    def renderer(self) -> str:
        """The backend and the OpenGL device that draw the frames."""
        from OpenGL import GL

        with self.physics.contexts.gl.make_current() as context:
            device = context.call(GL.glGetString, GL.GL_RENDERER).decode()
        return f"{os.environ.get('MUJOCO_GL', 'default')}: {device}"

    def _set_seed(self, seed: int | None) -> None:
        self._env.task.random.seed(None if seed is None else seed % 2**32)

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        self._elapsed = 0
        return self._observe(self._env.reset(), terminated=False, truncated=False)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        action = tensordict["action"].detach().cpu().numpy()
        control = self._action_centre + self._action_radius * action
        reward = 0.0
        for _ in range(self._action_repeat):
            time_step = self._env.step(control)
            reward += time_step.reward
            self._elapsed += 1
            over = time_step.last() or self._elapsed >= self._episode_steps
            if over:
                break
        terminated = time_step.discount == 0
        result = self._observe(time_step, terminated, truncated=over and not terminated)
        return result.set("reward", torch.tensor([reward], dtype=torch.float32))

    def _observe(self, time_step: Any, terminated: bool, truncated: bool) -> TensorDictBase:
        frame = self._camera.render(render_flag_overrides=self._flags)
        state = np.concatenate([np.ravel(value) for value in time_step.observation.values()])
        return TensorDict(
            pixels=torch.from_numpy(frame.transpose(2, 0, 1).copy()),
            state=torch.from_numpy(state.astype(np.float32)),
            done=torch.tensor([bool(terminated or truncated)]),
            terminated=torch.tensor([bool(terminated)]),
            truncated=torch.tensor([bool(truncated)]),
        )

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._env.physics.free()
        super().close(raise_if_closed=raise_if_closed)


def find_task(task: str) -> tuple[str, str]:
    """The domain and the name of a suite task."""
    if find_spec("dm_control") is None:
        raise RotocError(f"dm_control is not installed. Run: {INSTALL_COMMAND}")
    choose_backend()
    try:
        from dm_control import suite
    except (ImportError, AttributeError, RuntimeError, OSError) as error:
        raise rendering_failure(error) from error
    tasks = {f"{domain}_{name}": (domain, name) for domain, name in suite.ALL_TASKS}
    if task not in tasks:
        raise unknown("task", task, tasks)
    return tasks[task]


def _load(task: str) -> tuple[Any, str]:
    domain, name = find_task(task)
    from dm_control import suite

    # The seed fixes the model of the tasks that draw one (lqr); episodes are seeded afresh.
    env = suite.load(domain, name, task_kwargs={"time_limit": float("inf"), "random": 0})
    env.task.random.seed()
    return env, domain


def _unshading(geoms: list[Any]) -> Callable[[Any, Any], None]:
    """Keeps `geoms` from casting shadows. A floor's would fill the 2048 x 2048 shadow map."""

    def before_render(physics: Any, scene: Any) -> None:
        for geom in geoms:
            geom.category = DECORATION

    return before_render


def _open_camera(physics: Any, size: int, camera_id: int, before_render: Any) -> Any:
    from dm_control.mujoco import Camera

    # The default 640 x 480 buffer gives the same pixels and takes longer to clear.
    physics.model.vis.global_.offwidth = physics.model.vis.global_.offheight = size
    try:
        return Camera(physics, size, size, camera_id, scene_callback=before_render)
    except Exception as error:  # Each backend fails with an error class of its own.
        raise rendering_failure(error) from error
