import gc
from ctypes.util import find_library
from functools import partial

import numpy as np
import pytest
import torch
from torchrl.envs import CatFrames, ParallelEnv, TransformedEnv, check_env_specs

from rotoc_torchrl import make_env
from rotoc_torchrl.envs import ControlEnv, PixelEnv, rendering
from rotoc_torchrl.envs.backgrounds import colour_key
from tests.helpers import finish, start
from tests.toys import Sides

SETTINGS = ["standard", "noise", "video"]


def in_setting(setting, clips, task="cartpole_swingup", **options):
    return make_env(task, setting, clips if setting == "video" else None, **{"seed": 0} | options)


def push(tensordict):
    return tensordict.set("action", torch.full((*tensordict.shape, 1), 0.5))


@pytest.mark.parametrize("setting", SETTINGS)
def test_specs_in_each_setting(setting, clips):
    env = in_setting(setting, clips, "walker_walk")
    check_env_specs(env)
    pixels = env.reset()["pixels"]
    assert (pixels.dtype, pixels.shape) == (torch.uint8, (9, 84, 84))
    assert torch.equal(pixels[:3], pixels[6:])


@pytest.mark.parametrize(
    ("task", "domain", "repeat"),
    [
        ("cartpole_swingup", "cartpole", 8),
        ("cartpole_swingup_sparse", "cartpole", 8),
        ("ball_in_cup_catch", "ball_in_cup", 4),
        ("reacher_easy", "reacher", 4),
        ("cheetah_run", "cheetah", 4),
        ("walker_walk", "walker", 2),
        ("finger_spin", "finger", 2),
    ],
)
def test_pixels_and_rewards_equal_dm_control(task, domain, repeat):
    rollout = make_env(task, seed=3).rollout(25)
    from dm_control import suite

    stock = suite.load(domain, task.removeprefix(domain + "_"), task_kwargs={"random": 3})
    stock.reset()
    for transition in rollout:
        reward = sum(stock.step(transition["action"].numpy()).reward for _ in range(repeat))
        assert transition["next", "reward"].item() == pytest.approx(reward, rel=1e-5)
        ours = transition["next", "pixels"][-3:].permute(1, 2, 0).numpy()
        assert np.array_equal(ours, stock.physics.render(84, 84, camera_id=0))


@pytest.mark.parametrize("task", ["quadruped_walk", "lqr_lqr_2_1", "point_mass_easy"])
def test_other_suite_tasks_take_unit_actions(task):
    env = make_env(task, seed=0, image_size=16, shadows=False, episode_steps=6)
    check_env_specs(env)
    assert (env.action_spec.low == -1).all()
    assert (env.action_spec.high == 1).all()
    assert len(env.rollout(100)) == 3


def test_the_time_limit_truncates_after_one_render_per_decision(monkeypatch):
    env = make_env(seed=0, image_size=16, shadows=False)
    camera, renders = env.base_env._camera, []
    render = camera.render
    monkeypatch.setattr(camera, "render", lambda **kw: renders.append(1) or render(**kw))
    following = env.rollout(1000)["next"]
    assert (len(following), len(renders)) == (125, 126)
    assert following["truncated"][-1]
    assert not following["terminated"].any()


@pytest.mark.parametrize("setting", ["noise", "video"])
def test_backgrounds_change_neither_body_nor_reward(setting, clips):
    plain, painted = (in_setting(name, clips).rollout(5, push) for name in ("standard", setting))
    assert torch.equal(plain["next", "reward"], painted["next", "reward"])
    before, after = (r["pixels"].unflatten(1, (3, 3)).movedim(2, -1) for r in (plain, painted))
    background = colour_key(before.movedim(-1, 2))
    assert 0.9 < background.float().mean() < 0.995
    assert torch.equal(before[~background], after[~background])
    changed = (before != after).any(-1)
    assert changed[0][background[0]].float().mean() > 0.99


@pytest.mark.parametrize("setting", ["noise", "video"])
def test_set_seed_reaches_the_background(setting, clips):
    env = in_setting(setting, clips, seed=None)
    env.rollout(2)
    env.set_seed(5)
    fresh = in_setting(setting, clips, seed=5)
    assert torch.equal(env.rollout(3, push)["pixels"], fresh.rollout(3, push)["pixels"])


def test_environments_in_one_process_render_as_each_alone():
    tasks = ("cartpole_swingup", "pendulum_swingup")
    alone = [make_env(task, seed=0).rollout(4, push)["next", "pixels"] for task in tasks]
    envs = [make_env(task, seed=0) for task in tasks]
    states = [env.reset() for env in envs]
    for time in range(4):
        for i, env in enumerate(envs):
            if time == 1:
                make_env("walker_walk", image_size=32).close()
            if time == 2:
                make_env("walker_walk", image_size=32)
                gc.collect()
            states[i] = env.step_mdp(env.step(push(states[i])))
            assert torch.equal(states[i]["pixels"], alone[i][time])


def test_parallel_workers_render_as_each_alone(clips):
    makers = [partial(make_env, "cartpole_swingup", "video", clips) for _ in range(2)]
    parallel = ParallelEnv(2, makers)
    parallel.set_seed(0)
    together = parallel.rollout(3, push)["pixels"]
    parallel.close()
    seed = 0
    for maker, pixels in zip(makers, together, strict=True):
        env = maker()
        seed = env.set_seed(seed)
        assert torch.equal(env.rollout(3, push)["pixels"], pixels)


def test_the_parts_import_without_mujoco_or_hydra():
    code = (
        "import sys; from rotoc_torchrl import ROTOCLoss, NoiseBackground, VideoBackground, "
        "RandomShift; assert not {'mujoco', 'dm_control', 'hydra'} & set(sys.modules)"
    )
    finish(start("-c", code))


@pytest.mark.parametrize("backend", ["glfw", "vulkan"])
def test_the_users_backend_is_respected_even_if_it_fails(backend, tmp_path):
    words = ("-m", "rotoc_torchrl", "train", "preset=smoke", f"run_dir={tmp_path}")
    message = finish(start(*words, env={"MUJOCO_GL": backend}), status=2)
    assert f"cannot render with MUJOCO_GL={backend}" in message
    assert len(message.splitlines()) <= 2


@pytest.mark.skipif(not find_library("OSMesa"), reason="needs libosmesa6")
def test_osmesa_trains_and_exits_cleanly(tmp_path):
    words = ("-m", "rotoc_torchrl", "train", "preset=smoke", "steps=200", f"run_dir={tmp_path}")
    output = finish(start(*words, env={"MUJOCO_GL": "osmesa"}))
    assert "Renderer: osmesa" in output
    assert "Traceback" not in output


def test_closing_frees_the_renderer():
    env = make_env(image_size=16)
    context = env.base_env.physics.contexts.gl
    env.close()
    assert context.terminated


@pytest.fixture
def fresh_process(monkeypatch):
    monkeypatch.setattr(rendering.os, "environ", {})
    monkeypatch.delitem(rendering.sys.modules, "dm_control._render", raising=False)
    return rendering.os.environ


def test_egl_goes_to_the_gpu_of_the_run(fresh_process, monkeypatch):
    monkeypatch.setattr(rendering, "_egl_devices", lambda: {0: 1, 1: None, 2: 0})
    rendering.choose_backend(cuda_index=0)
    assert (fresh_process["MUJOCO_GL"], fresh_process["MUJOCO_EGL_DEVICE_ID"]) == ("egl", "2")
    rendering.choose_backend(cuda_index=1)
    assert fresh_process["MUJOCO_EGL_DEVICE_ID"] == "2"


def test_without_opengl_the_message_says_what_to_install(fresh_process, monkeypatch):
    monkeypatch.setattr(rendering, "_egl_devices", dict)
    monkeypatch.setattr(rendering, "_load", lambda name: None)
    with pytest.raises(ValueError, match="apt-get install libegl1"):
        rendering.choose_backend()


def test_without_dm_control_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(rendering.sys.modules, "dm_control", None)
    with pytest.raises(ValueError, match="pip install --no-deps 'dm_control"):
        make_env()


def test_the_frame_stack_is_catframes_and_is_in_the_state_dict():
    ours = PixelEnv(Sides())
    stock = TransformedEnv(Sides(), CatFrames(3, -3, in_keys=["pixels"]))
    rollouts = []
    for env in (ours, stock):
        env.set_seed(0)
        torch.manual_seed(0)
        rollouts.append(env.rollout(25, break_when_any_done=False))
    for key in ("pixels", ("next", "pixels")):
        assert torch.equal(rollouts[0][key], rollouts[1][key])
    twin = PixelEnv(Sides())
    twin.load_state_dict(ours.state_dict())
    assert torch.equal(torch.cat(twin.transform[0].frames), rollouts[0]["next", "pixels"][-1])


@pytest.mark.parametrize("setting", SETTINGS)
def test_supersampled_frames_are_block_means_of_the_larger_painted_ones(setting, clips):
    rollouts = []
    for size, factor in ((48, 1), (16, 3)):
        env = in_setting(setting, clips, image_size=size, supersample=factor, shadows=False)
        torch.manual_seed(0)
        rollouts.append(env.rollout(4)["pixels"].numpy())
        check_env_specs(env)
        env.close()
    large, small = rollouts
    assert np.array_equal(small, large.reshape(4, 9, 16, 3, 16, 3).mean((3, 5)).round())


@pytest.mark.parametrize("size", [48, 96])
def test_the_colour_key_keeps_most_of_a_thin_pole(size):
    env = ControlEnv("cartpole_swingup", 1, size, shadows=False)
    env.reset()

    def drawn(angle, opacity):
        env.physics.named.model.geom_rgba["pole_1"] = [0.5, 0.5, 0.5, opacity]
        with env.physics.reset_context():
            env.physics.data.qpos[:] = [0, angle]
        return env.step(env.full_action_spec.zero())["next", "pixels"]

    for angle in np.linspace(0, 2 * np.pi, 24, endpoint=False):
        frame = drawn(angle, opacity=1)
        pole = (frame.float() - drawn(angle, opacity=0)).abs().sum(0)
        assert pole[~colour_key(frame)].sum() > 0.8 * pole.sum() > 0


def test_supersampling_halves_the_spread_of_noise():
    skies = [
        make_env(setting="noise", seed=0, image_size=48, supersample=n).reset()["pixels"][:, :12]
        for n in (1, 2)
    ]
    assert skies[1].float().std() / skies[0].float().std() == pytest.approx(0.5, abs=0.03)
