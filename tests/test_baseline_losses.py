"""Each baseline's loss against a computation that shares only its networks and its noise."""

import copy
import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F
from torchrl.objectives import SoftUpdate

from rotoc_torchrl.modules.world_model import (
    CoarseImage,
    DreamActor,
    Ensemble,
    State,
    WorldModel,
    dense,
)
from rotoc_torchrl.objectives.db import DBLoss
from rotoc_torchrl.objectives.drqv2 import DrQV2Loss, TwinCritic
from rotoc_torchrl.objectives.plan2explore import ImaginationLoss, WorldModelLoss, lambda_returns
from rotoc_torchrl.objectives.proto import ProtoLoss, sinkhorn
from rotoc_torchrl.objectives.rpc import BoundedGaussianHead, RPCLoss
from tests.helpers import make_agent, parts_reached, reached


def encoder():
    return TensorDictModule(nn.Linear(7, 5), ["observation"], ["features"])


def transitions():
    following = {"observation": torch.randn(6, 7)}
    return TensorDict(
        observation=torch.randn(6, 7), action=torch.randn(6, 2), next=following, batch_size=[6]
    )


def with_lagging_targets(loss):
    """Move the online weights away from the targets, and return a copy of where those stand."""
    SoftUpdate(loss, tau=0.05)
    names = [name[7:-7] for name, _ in loss.named_children() if name.startswith("target_")]
    targets = {name: copy.deepcopy(getattr(loss, name).module) for name in names}
    for parameter in loss.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return targets


def under_one_seed(function, *inputs):
    """Call it, and leave the generator where it was for the computation by hand."""
    with torch.random.fork_rng():
        return function(*inputs)


@pytest.mark.parametrize(
    ("algorithm", "count", "millions"),
    [
        ("rotoc", 3_459_164 + 2 * 200, 3.5),  # with the LayerNorms of g and q
        ("rpc", 3_350_591, 3.4),
        ("db", 4_602_302, 4.6),
        ("proto_rl", 5_245_344, 5.2),
    ],
)
def test_parameter_counts_of_table_e3(algorithm, count, millions):
    loss = make_agent(f"algorithm={algorithm}").representation
    assert sum(p.numel() for p in loss.parameters() if p.requires_grad) == count
    assert round(count / 1e6, 1) == millions


def test_db():
    loss, batch = (
        DBLoss(encoder(), 5, 2, latent_dim=4, hidden_dim=8, projection_dim=3),
        transitions(),
    )
    targets = with_lagging_targets(loss)
    out = under_one_seed(loss, batch)

    posterior = Normal(*loss.posterior(loss.encoder.module(batch["observation"]), batch["action"]))
    predicted = Normal(*loss.predictor(posterior.rsample()))
    following = targets["encoder"](batch["next", "observation"])
    queries, keys = loss.projector.module(predicted.rsample()), targets["projector"](following)
    kl = kl_divergence(posterior, Normal(0, 1)).sum(-1)
    infonce = F.cross_entropy(queries @ loss.score_weight @ keys.T, torch.arange(6))
    torch.testing.assert_close(out["loss_kl"], 0.001 * kl.mean())
    torch.testing.assert_close(
        out["loss_prediction"], -0.1 * predicted.log_prob(following).sum(-1).mean()
    )
    torch.testing.assert_close(out["loss_infonce"], 0.1 * infonce)
    torch.testing.assert_close(batch["next", "intrinsic_reward"], kl.detach()[:, None])

    inner = {"encoder", "posterior"}
    assert parts_reached(out["loss_kl"], loss) == inner
    assert parts_reached(out["loss_prediction"], loss) == inner | {"predictor"}
    assert parts_reached(out["loss_infonce"], loss) == inner | {
        "predictor",
        "projector",
        "score_weight",
    }


def test_rpc():
    loss, batch = RPCLoss(encoder(), 5, 2, hidden_dim=8, dual_init=0.5), transitions()
    change, _ = loss.transition_model.module(torch.randn(5), torch.randn(2))
    assert not change.any()
    with_lagging_targets(loss)
    out = under_one_seed(loss, batch)

    now, following = (
        Normal(*loss.stochastic_encoder.module(loss.encoder.module(b["observation"])))
        for b in (batch, batch["next"])
    )
    latent = now.rsample()
    change, scale = loss.transition_model.module(latent, batch["action"])
    kl, dual = kl_divergence(following, Normal(latent + change, scale)).sum(-1), loss.log_dual.exp()
    torch.testing.assert_close(out["loss_kl"], dual * kl.mean())
    torch.testing.assert_close(batch["next", "intrinsic_reward"], -(dual * kl).detach()[:, None])
    (slope,) = torch.autograd.grad(out["loss_dual"], loss.log_dual, retain_graph=True)
    torch.testing.assert_close(slope, 3.0 - kl.mean().detach())

    assert parts_reached(out["loss_kl"], loss) == {"stochastic_encoder", "transition_model"}
    assert parts_reached(out["loss_dual"], loss) == {"log_dual"}


def test_rpc_bounds():
    loc, scale = BoundedGaussianHead()(torch.tensor([-1e4, 0, 1e4, -1e4, 0, 1e4]))
    assert loc.tolist() == [-30, 0, 30]
    assert scale.tolist() == pytest.approx([0.1, math.log(2), 10])


def assignments_by_hand(logits):
    mass = logits.double().exp()
    for _ in range(3):
        mass = mass / mass.sum(0, keepdim=True) / mass.shape[1]
        mass = mass / mass.sum(1, keepdim=True) / mass.shape[0]
    return (mass * mass.shape[0]).float()


def test_sinkhorn_spreads_samples_that_all_prefer_one_prototype():
    logits = torch.tensor([[5.0, 0], [5, 0], [5, 0], [5, 0]])
    torch.testing.assert_close(sinkhorn(logits), torch.full((4, 2), 0.5))


def test_proto():
    loss, batch = ProtoLoss(encoder(), 5, hidden_dim=8, prototypes=4, queue_size=8), transitions()
    targets = with_lagging_targets(loss)
    loss.normalise_prototypes()
    out = loss(batch)

    def logits(vectors):
        return F.cosine_similarity(vectors[:, None], loss.prototypes[None], -1) / 0.1

    predicted = logits(loss.predictor(loss.encoder.module(batch["observation"])))
    assigned = assignments_by_hand(logits(targets["encoder"](batch["next", "observation"])))
    torch.testing.assert_close(out["loss_proto"], F.cross_entropy(predicted, assigned))
    assert parts_reached(out["loss_proto"], loss) == {"encoder", "predictor", "prototypes"}


def test_proto_reward_is_the_distance_to_the_third_nearest_of_a_fifo_queue():
    loss = ProtoLoss(encoder(), 5, prototypes=2, queue_size=4)
    first, second = 3 * torch.eye(5)[:1], 7 * torch.eye(5)[1:2]
    # Two copies of the state enter the queue; the third nearest is a zero, then the other state.
    rewards = [loss.entropy_reward(state).item() for state in (first, second, second)]
    assert rewards == pytest.approx([1, math.sqrt(2), 0])


def test_drqv2():
    actor, critic = nn.Sequential(nn.Linear(5, 2), nn.Tanh()), TwinCritic(5, 2, 4, 8)
    loss = DrQV2Loss(actor, critic, discount=0.9, noise_std=0.7)
    target_critic = with_lagging_targets(loss)["critic"]
    features = (3 * torch.randn(6, 5)).requires_grad_()
    over = torch.tensor([True, False] * 3)[:, None]
    following = {"features": torch.randn(6, 5), "reward": torch.randn(6, 1), "terminated": over}
    batch = TensorDict(features=features, action=torch.randn(6, 2), next=following, batch_size=[6])
    out = under_one_seed(loss, batch)

    def act(states):
        return (actor(states) + (0.7 * torch.randn(6, 2)).clamp(-0.3, 0.3)).clamp(-1, 1)

    next_value = target_critic(following["features"], act(following["features"])).min(1).values
    target = following["reward"][:, 0] + torch.where(over[:, 0], 0, 0.9 * next_value)
    errors = [F.mse_loss(value, target) for value in critic(features, batch["action"]).T]
    torch.testing.assert_close(out["loss_critic"], sum(errors))
    torch.testing.assert_close(
        out["loss_actor"], -critic(features, act(features)).min(1).values.mean()
    )

    assert parts_reached(out["loss_critic"], loss) == {"critic"}
    assert parts_reached(out["loss_actor"], loss) == {"actor"}
    out["loss_actor"].backward()
    assert features.grad is None
    out["loss_critic"].backward()
    assert features.grad.any()


def test_drqv2_noise_schedule_counts_decisions():
    agent = make_agent("algorithm=drqv2", "image_size=24")
    assert [agent.noise_std(n) for n in (0, 24_000, 49_000, 10**6)] == pytest.approx(
        [0.982, 0.55, 0.1, 0.1]
    )


def test_lambda_returns_worked_by_hand():
    rewards, values = torch.tensor([1.0, 2, 99]), torch.tensor([99.0, 10, 20])
    # R_1 = 2 + 0.5 * 20, and R_0 = 1 + 0.5 * (0.75 * 10 + 0.25 * 12).
    assert lambda_returns(rewards, values, discount=0.5, mix=0.25).tolist() == [6.25, 12]


def small_world():
    return WorldModel((3, 16, 16), action_dim=2, channels=2, latent_dim=3, hidden_dim=6)


def test_world_model():
    model, ensemble = small_world(), Ensemble(2, 6, 2, 5, 16)
    loss = WorldModelLoss(model, ensemble, free_nats=0.01)
    pixels = torch.randint(256, (4, 3, 3, 16, 16), dtype=torch.uint8)
    actions, rewards = torch.randn(4, 3, 2), torch.randn(4, 3, 1)
    batch = TensorDict(
        action=actions, next={"pixels": pixels, "reward": rewards}, batch_size=[4, 3]
    )
    out = under_one_seed(loss, batch)

    latent, belief, beliefs = torch.zeros(4, 3), torch.zeros(4, 6), []
    expected = dict.fromkeys(("loss_image", "loss_kl", "loss_reward"), 0)
    for t in range(3):
        # TorchRL's own forward passes, which the loss goes around.
        *prior, _, belief = model.prior(latent, belief, actions[:, t], noise=0)
        *posterior, latent = model.posterior(belief, model.encoder(pixels[:, t]))
        kl = kl_divergence(Normal(*posterior), Normal(*prior)).sum(-1)
        error = F.mse_loss(model.decoder(latent, belief), pixels[:, t] / 255 - 0.5, reduction="sum")
        expected["loss_image"] += error / 2 / 12
        expected["loss_kl"] += F.relu(kl - 0.01).mean() / 3
        expected["loss_reward"] += F.mse_loss(model.reward(latent, belief), rewards[:, t]) / 2 / 3
        beliefs.append(belief)
    beliefs, embeddings = torch.stack(beliefs, 1), model.encoder(pixels)
    expected["loss_ensemble"] = sum(
        F.mse_loss(ensemble.predict(k, beliefs, actions)[rows], embeddings[rows])
        for k, rows in enumerate(torch.randint(4, (2, 4)))
    )
    torch.testing.assert_close({key: out[key] for key in expected}, expected)

    assert parts_reached(out["loss_image"], model) == {"encoder", "prior", "posterior", "decoder"}
    assert parts_reached(out["loss_kl"], model) == {"encoder", "prior", "posterior"}
    assert parts_reached(out["loss_reward"], model) == {"reward"}
    assert parts_reached(out["loss_ensemble"], loss) == {"ensemble"}


def test_the_coarse_image_worked_by_hand():
    coarse, image = CoarseImage((1, 6, 6), stride=2), torch.zeros(2, 1, 6, 6)
    image[0, 0, 2, 0] = 32
    # The pixel lies in the two left windows of 16 pixels, and the batch's mean there is 1.
    assert coarse(image).flatten(1).tolist() == [[1, 0, 1, 0], [-1, 0, -1, 0]]
    assert coarse(0 * image)[0].flatten().tolist() == [-0.5, 0, -0.5, 0]


def test_prior_weight_scales_the_priors_gradient_alone():
    model, ensemble = small_world(), Ensemble(2, 6, 2, 5, 16)
    pixels = torch.randint(256, (4, 1, 3, 16, 16), dtype=torch.uint8)
    following = {"pixels": pixels, "reward": torch.zeros(4, 1, 1)}
    batch = TensorDict(action=torch.randn(4, 1, 2), next=following, batch_size=[4, 1])
    weights = [model.prior.rnn_to_prior_projector[0].weight, model.encoder.layers[0].weight]
    plain, balanced = (
        under_one_seed(WorldModelLoss(model, ensemble, 0, prior_weight=factor), batch)["loss_kl"]
        for factor in (1, 3)
    )
    assert plain == balanced
    prior, encoder = torch.autograd.grad(plain, weights)
    torch.testing.assert_close(torch.autograd.grad(balanced, weights), (3 * prior, encoder))


def test_disagreement_is_the_members_variance():
    ensemble = Ensemble(3, 6, 2, 5, 4)
    for member, constant in zip(ensemble.members, (1.0, 2.0, 6.0), strict=True):
        nn.init.zeros_(member[-1].weight)
        nn.init.constant_(member[-1].bias, constant)
    assert ensemble.disagreement(torch.randn(6), torch.randn(2)).item() == pytest.approx(14 / 3)


def test_disagreement_keeps_its_rows_across_blocks(monkeypatch):
    monkeypatch.setattr(Ensemble, "BLOCK_ROWS", 4)
    ensemble, belief, action = Ensemble(3, 6, 2, 5, 4), torch.randn(3, 5, 6), torch.randn(3, 5, 2)
    predictions = torch.stack([ensemble.predict(k, belief, action) for k in range(3)])
    expected = predictions.var(0, correction=0).mean(-1, keepdim=True)
    torch.testing.assert_close(ensemble.disagreement(belief, action), expected)


def test_imagination():
    model, actor, value = small_world(), DreamActor(9, 2, 8, 1), dense(9, 8, 1, 1)
    loss = ImaginationLoss(model, actor, value, lambda s, a: model.reward(*s), 3, 0.9, 0.8)
    latent, belief = torch.randn(4, 3), torch.randn(4, 6)
    out = under_one_seed(loss, TensorDict(latent=latent, belief=belief, batch_size=[4]))

    r, v = [], []
    for _ in range(3):
        action = actor(State(latent, belief).detach())
        *_, latent, belief = model.prior(latent, belief, action)
        r.append(model.reward(latent, belief))
        v.append(value(latent, belief))
    second = r[1] + 0.9 * v[2]
    first = r[0] + 0.9 * (0.2 * v[1] + 0.8 * second)
    loss_actor = -(first + 0.9 * second).mean() / 2
    loss_value = (F.mse_loss(v[0], first) + 0.9 * F.mse_loss(v[1], second)) / 4
    torch.testing.assert_close((out["loss_actor"], out["loss_value"]), (loss_actor, loss_value))
    weight = actor.network[0].weight
    ours, by_hand = (
        torch.autograd.grad(x, weight, retain_graph=True) for x in (out["loss_actor"], loss_actor)
    )
    torch.testing.assert_close(ours, by_hand)

    assert parts_reached(out["loss_actor"], loss) == {"actor"}
    assert parts_reached(out["loss_value"], loss) == {"value"}
    assert reached(out["loss_actor"], actor) == dict(actor.named_parameters()).keys()
