"""What must hold for every algorithm."""

import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import ExplorationType, set_exploration_type

from rotoc_torchrl import load_policy
from rotoc_torchrl.agents import Adam, step_together
from rotoc_torchrl.envs import PixelEnv
from rotoc_torchrl.training.building import build_agent
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.cost import random_chunks
from rotoc_torchrl.training.evaluation import run_episodes
from rotoc_torchrl.training.folder import RunFolder
from rotoc_torchrl.training.loading import load_agent
from rotoc_torchrl.training.updater import Updater
from tests.helpers import ALGORITHMS, TOY, assert_same_run, make_agent, rotoc, rows, smoke_run
from tests.toys import Sides

# Episodes of 10 decisions, worth 10 at best and 0 to a blind policy.
LEARNING = [*TOY, "action_repeat=1", "episode_steps=10", "warmup_steps=100", "batch_size=16"]
LEARNING += ["agent.discount=0.5", "log_every=100", "checkpoint_every=1000", "snapshot_every=0"]
LEARNING += ["steps=300", "eval_every=300", "eval_episodes=10"]
SLOWER = {"plan2explore": ["steps=500", "eval_every=500", "agent.actor_lr=0.01"]}


@pytest.fixture(scope="module", params=ALGORITHMS)
def trained(request, tmp_path_factory):
    name = request.param
    return smoke_run(
        tmp_path_factory.mktemp(name), f"algorithm={name}", *LEARNING, *SLOWER.get(name, [])
    )


def toy_env(run):
    return PixelEnv(Sides(), frame_stack=RunFolder(run).config().frame_stack)


def test_it_solves_a_toy_pixel_task(trained):
    returns = [float(row["return"]) for row in rows(trained / "eval.csv")]
    assert min(returns) > 5


def test_the_reloaded_policy_solves_it_too(trained):
    env, policy = toy_env(trained), load_policy(trained)
    returns = run_episodes(env, policy, 4, seed=7)
    assert min(returns) > 5
    env.set_seed(7)
    rollout = env.rollout(40, policy, break_when_any_done=False)
    assert rollout["next", "reward"].view(4, 10).sum(1).tolist() == pytest.approx(returns, abs=1e-4)


def test_exports_give_the_same_actions(trained, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    for name in ("policy.onnx", "policy.pt2"):
        rotoc("export", trained, f"out={tmp_path / name}")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    program = torch.export.load(tmp_path / "policy.pt2").module()

    def by_onnx(*inputs):
        feed = {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
        return [torch.from_numpy(output) for output in session.run(None, feed)]

    def by_torch(*inputs):
        outputs = program(*inputs)
        return outputs if isinstance(outputs, tuple) else [outputs]

    env, policy = toy_env(trained), load_policy(trained)
    episodes = torch.stack([env.rollout(3, policy) for _ in range(3)])
    for exported in (by_onnx, by_torch):
        for batch in (episodes, episodes[:1]):
            memory = [torch.zeros(len(batch), n) for n in load_agent(trained).memory().values()]
            for step in batch.unbind(1):
                action, *memory = exported(step["pixels"], *memory)
                torch.testing.assert_close(action, step["action"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_seed_repeats_and_a_resume_is_exact(algorithm, tmp_path):
    overrides = [f"algorithm={algorithm}", *TOY, "setting=noise", "replay_capacity=14"]
    overrides += ["log_every=8", "eval_every=56", "eval_episodes=1"]
    straight = smoke_run(tmp_path / "straight", *overrides, "steps=336")
    # Step 280 is in the middle of an episode, after an odd number of updates.
    smoke_run(tmp_path / "resumed", *overrides, "steps=280")
    assert_same_run(straight, smoke_run(tmp_path / "resumed", *overrides, "steps=336"))
    other = smoke_run(tmp_path / "other", *overrides, "steps=56", "seed=1")
    assert rows(other / "eval.csv")[0] != rows(straight / "eval.csv")[0]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_updates_move_every_weight_and_only_exploration_is_random(algorithm):
    config = compose_config([f"algorithm={algorithm}", "preset=smoke"])
    agent = build_agent(config, 1, torch.device("cpu"))
    before = {name: tensor.clone() for name, tensor in agent.weights().items()}
    for index in range(5):
        Updater(agent)(random_chunks(4, agent.context), index)
    still = {name for name, tensor in agent.weights().items() if torch.equal(tensor, before[name])}
    constants = ("alpha_init", "target_entropy", "gamma", "log_dual")
    assert [name for name in still if not name.endswith(constants)] == []

    seen, policy = random_chunks(4, agent.context)[0].select("pixels"), agent.policy()
    assert torch.equal(policy(seen.copy())["action"], policy(seen.copy())["action"])
    with set_exploration_type(ExplorationType.RANDOM):
        assert not torch.equal(policy(seen.copy())["action"], policy(seen.copy())["action"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_update_stays_on_its_device(algorithm, monkeypatch):
    """The meta device, like a GPU, refuses to be mixed with CPU tensors or read as a number."""
    # Two operations that only a real device has.
    monkeypatch.setattr(Adam, "step", lambda self: None)
    monkeypatch.setattr(torch.Tensor, "is_set_to", lambda self, other: False)
    config = compose_config([f"algorithm={algorithm}", "preset=smoke"])
    agent = build_agent(config, 1, torch.device("meta"))
    chunks = random_chunks(4, agent.context).to("meta")
    outputs = [*agent.update(chunks, 0).values(), agent.policy()(chunks.select("pixels"))["action"]]
    assert all(tensor.is_meta for tensor in [*outputs, *agent.weights().values()])


@pytest.mark.parametrize(
    ("algorithm", "trainers"),
    [
        ("rotoc", {"sac.critic_optimizer", "aux_optimizer"}),
        ("db", {"sac.critic_optimizer", "aux_optimizer"}),
        ("sac", {"sac.critic_optimizer"}),
        ("rpc", {"sac.critic_optimizer"}),
        ("proto_rl", {"aux_optimizer"}),
        ("drqv2", {"critic_optimizer"}),
        ("plan2explore", {"model_optimizer"}),
    ],
)
def test_which_optimisers_train_the_convolutions(algorithm, trainers):
    agent = make_agent(f"algorithm={algorithm}", "preset=smoke")
    kernel = next(m.weight for m in agent.modules() if isinstance(m, torch.nn.Conv2d))
    assert {
        name for name, o in agent.optimizers().items() if kernel in set(o.parameters)
    } == trainers


def test_two_losses_reach_a_shared_weight_through_their_own_adams():
    weight = torch.nn.Parameter(torch.tensor(1.0))
    shared = weight.square()
    # Adam's first step is its rate, against the gradient's sign. The summed loss would give 0.9.
    step_together((Adam([weight], 0.1), 5 * shared), (Adam([weight], 0.03), -shared))
    assert weight.item() == pytest.approx(0.93)


def test_n_step_transitions_worked_by_hand():
    agent = make_agent(
        "algorithm=sac", "preset=smoke", "agent.n_step=2", "chunk_length=3", "agent.discount=0.5"
    )
    ends = torch.tensor([[[False], [True], [False]]])
    chunks = TensorDict(
        action=torch.tensor([[[7.0], [8], [9]]]),
        next={"done": ends, "terminated": ends},
        batch_size=[1, 3],
    )
    first = agent.first_transitions(chunks, torch.tensor([[[1.0], [4], [100]]]))
    assert (first["action"].item(), first["next", "reward"].item()) == (7, 3)
    assert first["next", "terminated"].item()
    assert agent.sac.loss.value_estimator.gamma.item() == 0.25


def test_shifts_can_be_turned_off():
    pixels = torch.randint(256, (8, 9, 24, 24), dtype=torch.uint8)
    for shift, same in ((0, True), (1, False)):
        agent = make_agent("algorithm=sac", "preset=smoke", f"agent.shift={shift}")
        assert torch.equal(agent.encode(pixels)["features"], agent.represent(pixels)["c"]) == same
