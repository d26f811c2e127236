import copy
import doctest
import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.distributions import Normal, kl_divergence
from torchrl.objectives import SoftUpdate

from rotoc_torchrl import ROTOCLoss
from rotoc_torchrl.modules import PixelEncoder
from rotoc_torchrl.objectives import rotoc
from tests.helpers import parts_reached


def make_loss(network=None, out_key="features", **options):
    encoder = TensorDictModule(network or nn.Linear(7, 5), ["observation"], [out_key])
    loss = ROTOCLoss(encoder, 5, 2, **{"latent_dim": 4, "hidden_dim": 16} | options)
    return loss, SoftUpdate(loss, tau=0.05)


def make_batch(*shape):
    return TensorDict(
        observation=torch.randn(*shape, 7),
        action=torch.randn(*shape, 2),
        next={"observation": torch.randn(*shape, 7)},
        batch_size=shape,
    )


def test_the_docstring_example_runs():
    results = doctest.testmod(rotoc)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(("head", "count"), [("softplus", 3_459_164), ("layernorm_exp", 3_459_564)])
def test_parameter_count_of_the_paper(head, count):
    loss = ROTOCLoss(PixelEncoder(), feature_dim=50, action_dim=1, gaussian_head=head)
    assert sum(p.numel() for p in loss.parameters() if p.requires_grad) == count


def test_which_parameters_each_term_reaches():
    loss, _ = make_loss()
    out = loss(make_batch(6, 2))
    shared = {"encoder", "stochastic_encoder"}
    heads = {"projection_head", "prediction_head", "score_weight"}
    assert parts_reached(out["loss_infonce"], loss) == shared | heads
    assert parts_reached(out["loss_kl"], loss) == shared | {"transition_model"}


def test_a_copy_trains_its_own_parameters():
    loss = copy.deepcopy(make_loss()[0])
    assert {"encoder", "stochastic_encoder", "prediction_head"} < parts_reached(
        loss(make_batch(6))["loss_infonce"], loss
    )


def test_dtype_and_mode_reach_the_encoder():
    loss = make_loss(nn.Sequential(nn.Linear(7, 5), nn.BatchNorm1d(5)))[0].to(torch.float64)
    assert loss(make_batch(6).double())["loss_kl"].dtype == torch.float64
    assert not loss.eval().encoder.training


def test_the_next_state_gets_no_gradient():
    batch = make_batch(6, 2)
    batch["next", "observation"].requires_grad_()
    out = make_loss()[0](batch)
    (out["loss_infonce"] + out["loss_kl"]).backward()
    assert batch["next", "observation"].grad is None


@pytest.mark.parametrize("shape", [(6,), (6, 2), (2, 3, 2)])
def test_reductions_and_the_reward_for_any_batch_shape(shape):
    batch, outs = make_batch(*shape), {}
    for reduction in ("none", "mean", "sum"):
        torch.manual_seed(1)
        outs[reduction] = make_loss(reduction=reduction)[0](batch)
    for key in ("loss_infonce", "loss_kl"):
        assert outs["none"][key].shape == shape
        torch.testing.assert_close(outs["mean"][key], outs["none"][key].mean())
        torch.testing.assert_close(outs["sum"][key], outs["none"][key].sum())
    reward = batch["next", "intrinsic_reward"]
    assert not reward.requires_grad
    torch.testing.assert_close(reward, outs["none"]["loss_infonce"].detach().unsqueeze(-1))
    torch.testing.assert_close(outs["mean"]["loss_kl"].detach(), 0.1 * outs["mean"]["kl"])
    assert outs["mean"]["infonce_chance"].item() == pytest.approx(math.log(batch.numel()))


def test_the_call_adds_the_reward_and_nothing_else():
    loss, batch = make_loss()[0], make_batch(6, 2)
    before = set(batch.keys(True, True))
    assert set(loss(batch).keys()) == set(loss.out_keys)
    assert set(batch.keys(True, True)) == before | {("next", "intrinsic_reward")}


def test_latents_are_sampled():
    loss, batch = make_loss()[0], make_batch(6, 2)
    assert loss(batch)["loss_kl"] != loss(batch)["loss_kl"]


def test_set_keys_and_nested_keys():
    loss, _ = make_loss(out_key=("agent", "code"))
    loss.set_keys(action=("agent", "torque"), intrinsic_reward="bonus")
    batch = make_batch(6, 2).rename_key_("action", ("agent", "torque"))
    loss(batch)
    assert batch["next", "bonus"].shape == (6, 2, 1)
    assert loss.in_keys == ["observation", ("agent", "torque"), ("next", "observation")]
    assert ("agent", "code") not in batch.keys(True)


def test_soft_update_moves_the_three_targets():
    loss, momentum = make_loss()
    names = ("encoder", "stochastic_encoder", "prediction_head")
    before = {name: getattr(loss, f"target_{name}_params").data.clone() for name in names}
    for parameter in loss.parameters():
        if parameter.requires_grad:
            parameter.data += 1
    momentum.step()
    for name in names:
        moved = getattr(loss, f"target_{name}_params").data - before[name]
        for change in moved.values(True, True):
            torch.testing.assert_close(change, torch.full_like(change, 0.05))


def test_padding_changes_neither_loss_nor_gradient():
    loss, batch = make_loss()[0], make_batch(6, 2)
    batch["collector", "mask"] = torch.tensor([True, False]).expand(6, 2)
    results = []
    for _ in range(2):
        for key in ("observation", ("next", "observation")):
            batch[key][:, 1] = torch.randn(6, 7)
        with torch.random.fork_rng():
            torch.manual_seed(1)
            out = loss(batch)
        total = out["loss_infonce"] + out["loss_kl"]
        results.append((total, torch.autograd.grad(total, loss.encoder.module.weight)))
    torch.testing.assert_close(*results)
    assert out["infonce_chance"].item() == pytest.approx(math.log(6))


def test_a_dropped_term_has_no_networks():
    without_kl, _ = make_loss(kl_weight=0)
    assert not hasattr(without_kl, "transition_model")
    assert without_kl(make_batch(4))["loss_kl"] == 0
    without_infonce, batch = make_loss(infonce_weight=0)[0], make_batch(4)
    assert not hasattr(without_infonce, "prediction_head")
    assert without_infonce(batch)["loss_infonce"] == 0
    assert "intrinsic_reward" not in batch["next"]


def test_bad_input_says_what_was_expected():
    loss, _ = make_loss()
    with pytest.raises(KeyError, match=r"lacks.*next"):
        loss(make_batch(4).exclude("next"))
    with pytest.raises(ValueError, match=r"'action' to be torch.float32 \[4, 2\]"):
        loss(make_batch(4).set("action", torch.zeros(4, 3)))
    with pytest.raises(ValueError, match=r"got torch\.float64"):
        loss(make_batch(4).set("action", torch.zeros(4, 2).double()))
    with pytest.raises(ValueError, match=r"'features' to be torch.float32 \[4, 5\]"):
        make_loss(nn.Linear(7, 6))[0](make_batch(4))
    with pytest.raises(ValueError, match="one out key"):
        ROTOCLoss(nn.Linear(7, 5), 5, 2)
    with pytest.raises(ValueError, match=r"uint8 pixels of shape \[..., 9, 84, 84\]"):
        PixelEncoder()(TensorDict(pixels=torch.rand(9, 84, 84)))


def test_it_keeps_the_predictable_dimensions_and_drops_the_noise():
    network = nn.Linear(7, 5)
    loss, momentum = make_loss(network, hidden_dim=64)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-3)

    def share_on_noise():
        """How much of the movement of z comes from drawing the last five coordinates again."""
        states, others = torch.randn(2, 500, 7)
        is_noise = torch.arange(7) >= 2
        variants = torch.stack(
            [states, others.where(is_noise, states), states.where(is_noise, others)]
        )
        latent, new_noise, new_signal = loss.stochastic_encoder.module(network(variants))[0]
        by_noise, by_signal = ((z - latent).square().sum() for z in (new_noise, new_signal))
        return (by_noise / (by_noise + by_signal)).item()

    assert share_on_noise() > 0.5
    for _ in range(500):
        # Two coordinates follow the action, and the other five are drawn afresh.
        batch = make_batch(128)
        batch["next", "observation"][:, :2] = batch["observation"][:, :2] + 0.3 * batch["action"]
        out = loss(batch)
        optimizer.zero_grad()
        (out["loss_infonce"] + out["loss_kl"]).backward()
        optimizer.step()
        momentum.step()
    assert share_on_noise() < 0.01
    assert out["infonce"] < out["infonce_chance"] - 1


def test_each_horizon_against_a_loop_over_rollouts(monkeypatch):
    # With a fixed offset for noise, the order of the draws does not matter.
    monkeypatch.setattr(rotoc.heads, "sample", lambda loc, scale: loc + 0.5 * scale)
    loss, batch = make_loss(horizon=3, reward_weight=2, reduction="none")[0], make_batch(5, 4)
    rewards = batch["next", "reward"] = torch.randn(5, 4, 1)
    out = loss(batch)

    def sampled(gaussian):
        return gaussian[0] + 0.5 * gaussian[1]

    # The targets are still copies of the online networks.
    phi, g, f = loss.encoder.module, loss.stochastic_encoder.module, loss.prediction_head.module
    q, d = loss.transition_model.module, loss.projection_head.module
    actions, following = batch["action"], g(phi(batch["next", "observation"]))
    keys = f(sampled(following))
    infonces, kls, errors = ([[] for _ in range(4)] for _ in range(3))
    for start in range(4):
        z = sampled(g(phi(batch["observation"][:, start])))
        for t in range(start, min(4, start + 3)):
            query = f(d(z, actions[:, t])) @ loss.score_weight
            pool = keys[:, t - start :].flatten(0, 1)
            infonces[t].append((query @ pool.T).logsumexp(1) - (query * keys[:, t]).sum(1))
            target = Normal(following[0][:, t], following[1][:, t])
            kls[t].append(0.1 * kl_divergence(target, Normal(*q(z, actions[:, t]))).sum(1))
            errors[t].append(2 * (loss.reward_head(z, actions[:, t]) - rewards[:, t])[:, 0] ** 2)
            z = sampled(q(z, actions[:, t]))
    for key, terms in (("loss_infonce", infonces), ("loss_kl", kls), ("loss_reward", errors)):
        expected = torch.stack([sum(each) / len(each) for each in terms], 1)
        torch.testing.assert_close(out[key], expected, rtol=1e-4, atol=1e-4)
    one_step = torch.stack([each[-1] for each in infonces], 1)
    torch.testing.assert_close(
        batch["next", "intrinsic_reward"][..., 0], one_step, rtol=1e-4, atol=1e-4
    )


def test_a_longer_horizon_trains_the_transition_model_through_infonce():
    loss, _ = make_loss(horizon=2, kl_weight=0)
    assert "transition_model" in parts_reached(loss(make_batch(6, 2))["loss_infonce"], loss)


def test_the_reward_term_declares_its_keys_and_trains_the_encoder():
    loss, batch = make_loss(reward_weight=1)[0], make_batch(6, 2)
    with pytest.raises(KeyError, match="reward"):
        loss(batch)
    out = loss(batch.set(("next", "reward"), torch.randn(6, 2, 1)))
    assert set(out.keys()) == set(loss.out_keys)
    reached = {"encoder", "stochastic_encoder", "reward_head"}
    assert parts_reached(out["loss_reward"], loss) == reached


@pytest.mark.parametrize("shape", [(6,), (6, 2)])
def test_a_horizon_must_fit_the_chunks(shape):
    with pytest.raises(ValueError, match="horizon=3 needs chunks"):
        make_loss(horizon=3)[0](make_batch(*shape))
