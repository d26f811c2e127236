"""On equal weights, batch and noise, ROTOC and its extensions match plain losses and gradients."""

from collections import Counter

import pytest
import torch
from tensordict import TensorDict

from benchmarks.plain_baselines import PLAIN
from rotoc_torchrl.agents import Adam
from rotoc_torchrl.training.cost import random_chunks
from tests.helpers import make_agent


def paired_tensors(agent, reference):
    """Each of our weights, the plain one, and a map from our layout to the plain one's."""
    loss, sac = agent.representation, agent.sac.loss

    def same(tensor):
        return tensor

    def channels_first(tensor):
        # We flatten the convolutions' output as H, W, C; the plain code as C, H, W.
        wide = tensor.shape[-1] == reference.encoder.size
        return tensor.view(50, -1, 32).mT.flatten(1) if wide else tensor

    def leaves(params):
        return list(params.values(True, True))

    groups = [
        (leaves(loss.encoder_params), reference.encoder, channels_first),
        (leaves(loss.target_encoder_params), reference.targets.encoder, channels_first),
        (leaves(loss.stochastic_encoder_params), reference.stochastic, same),
        (leaves(loss.target_stochastic_encoder_params), reference.targets.stochastic, same),
        (leaves(loss.prediction_head_params), reference.prediction, same),
        (leaves(loss.target_prediction_head_params), reference.targets.prediction, same),
        (loss.transition_model.parameters(), reference.transition, same),
        (loss.projection_head.parameters(), reference.projection, same),
        (agent.sac.actor.parameters(), reference.actor, same),
    ]
    if loss.reward_weight:
        groups.append((loss.reward_head.parameters(), reference.reward_head, same))
    for k in range(2):
        groups.append(
            (leaves(sac.qvalue_network_params), reference.critics[k], lambda t, k=k: t[k])
        )
        groups.append(
            (
                leaves(sac.target_qvalue_network_params),
                reference.targets.critics[k],
                lambda t, k=k: t[k],
            )
        )
    pairs = [(loss.score_weight, reference.score, same), (sac.log_alpha, reference.log_alpha, same)]
    for ours, theirs, convert in groups:
        pairs += [(a, b, convert) for a, b in zip(ours, theirs.parameters(), strict=True)]
    return pairs


@pytest.mark.parametrize(
    ("algorithm", "length"),
    [("rotoc", 1), ("rotoc", 2), ("rotoc", 3), ("rotoc_grouped", 2), ("rotoc_multistep", 3)],
)
def test_losses_gradients_and_targets(algorithm, length, monkeypatch):
    agent = make_agent(
        f"algorithm={algorithm}",
        "image_size=20",
        "agent.hidden_dim=16",
        "agent.shift=0",
        f"chunk_length={length}",
        action_dim=2,
    )
    reference = PLAIN[algorithm](action_dim=2, image_size=20, width=16)
    pairs = paired_tensors(agent, reference)
    assert len(pairs) == len(list(reference.parameters()))
    for ours, _, _ in pairs:
        ours.data += 0.03 * torch.randn_like(ours)
    for ours, theirs, convert in pairs:
        theirs.data.copy_(convert(ours.data))

    # Record each step instead of taking it, so that every loss sees the same weights.
    steps = []

    def record(optimizer):
        groups = optimizer.param_groups
        steps.append(
            {p: (p.grad.clone(), group["lr"]) for group in groups for p in group["params"]}
        )

    monkeypatch.setattr(Adam, "step", record)
    monkeypatch.setattr(torch.optim.Adam, "step", record)

    states = torch.randint(256, (5, length + 1, 9, 20, 20), dtype=torch.uint8)
    action, reward = torch.rand(5, length, 2), torch.rand(5, length, 1)
    # The time limit has ended these episodes, which must not stop the bootstrap.
    flags = {"done": torch.ones_like(reward).bool(), "terminated": torch.zeros_like(reward).bool()}
    following = {"pixels": states[:, 1:], "reward": reward, **flags}
    chunks = TensorDict(
        pixels=states[:, :-1], action=action, next=following, batch_size=[5, length]
    )
    batch = {
        "pixels": states[:, :-1],
        "action": action,
        "reward": reward,
        "next_pixels": states[:, 1:],
    }
    torch.manual_seed(1)
    metrics = agent.update(chunks, 0)
    torch.manual_seed(1)
    expected = reference.update(batch, 0, pad=0)

    losses = {name: metrics[f"loss_{name}"] for name in ("critic", "actor", "alpha")}
    losses["aux"] = metrics["loss_infonce"] + metrics["loss_kl"] + metrics.get("loss_reward", 0)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=1e-5)
    for our_step, plain_step in zip(steps[:4], steps[4:], strict=True):
        for ours, theirs, convert in pairs:
            assert (ours in our_step) == (theirs in plain_step)
            if ours in our_step:
                (gradient, rate), (plain_gradient, plain_rate) = our_step[ours], plain_step[theirs]
                assert rate == plain_rate
                assert (convert(gradient) - plain_gradient).norm() < 2e-3 * plain_gradient.norm()
    for ours, theirs, convert in pairs:
        torch.testing.assert_close(convert(ours.data), theirs.data)


@pytest.mark.parametrize("algorithm", PLAIN)
def test_each_plain_baseline_steps_as_many_weights_at_the_same_rates(algorithm, monkeypatch):
    agent = make_agent(f"algorithm={algorithm}", "image_size=20", "agent.hidden_dim=16")
    reference, steps = PLAIN[algorithm](image_size=20, width=16), []

    def record(optimizer):
        for group in optimizer.param_groups:
            sizes = [p.numel() for p in group["params"] if p.grad is not None]
            steps[-1][group["lr"]] += sum(sizes)

    monkeypatch.setattr(Adam, "step", record)
    monkeypatch.setattr(torch.optim.Adam, "step", record)
    for index in range(2):
        chunks = random_chunks(4, agent.context)
        batch = {key: chunks[key] for key in ("pixels", "action")}
        batch |= {"next_pixels": chunks["next", "pixels"], "reward": chunks["next", "reward"]}
        for learner, data in ((agent, chunks), (reference, batch)):
            steps.append(Counter())
            learner.update(data, index)
        assert steps[-2] == steps[-1] != Counter()
