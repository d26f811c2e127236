import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from rotoc_torchrl.objectives import bilinear_infonce, gaussian_kl


def test_kl_of_numbers_worked_by_hand():
    # N(0, 1) from N(1, 4) is ln 2 + 2/8 - 1/2, and the second dimensions are equal.
    kl = gaussian_kl(*torch.tensor([[0.0, 3], [1, 5], [1, 3], [2, 5]]))
    assert kl.item() == pytest.approx(math.log(2) - 0.25)


def test_kl_equals_the_closed_form():
    p_loc, q_loc = torch.randn(2, 4, 3, 5)
    p_scale, q_scale = torch.rand(2, 4, 3, 5) + 0.1
    expected = kl_divergence(Normal(p_loc, p_scale), Normal(q_loc, q_scale)).sum(-1)
    torch.testing.assert_close(gaussian_kl(p_loc, p_scale, q_loc, q_scale), expected)


def test_infonce_equals_a_loop_over_every_pair():
    queries, keys, weight = torch.randn(3, 2, 4), torch.randn(3, 2, 5), torch.randn(4, 5)
    losses = bilinear_infonce(queries, keys, weight)
    for b in range(3):
        for t in range(2):
            scores = [math.exp(queries[b, t] @ weight @ key) for key in keys.flatten(0, 1)]
            expected = -math.log(scores[2 * b + t] / sum(scores))
            assert losses[b, t].item() == pytest.approx(expected, abs=1e-4)


def test_infonce_is_at_chance_when_all_keys_are_equal():
    losses = bilinear_infonce(torch.randn(8, 3), torch.ones(8, 3), torch.randn(3, 3))
    torch.testing.assert_close(losses, torch.full((8,), math.log(8)))


def test_padding_is_no_negative():
    queries, keys, weight = torch.randn(5, 3), torch.randn(5, 3), torch.randn(3, 3)
    padded = bilinear_infonce(queries, keys, weight, torch.arange(5) < 3)
    torch.testing.assert_close(padded[:3], bilinear_infonce(queries[:3], keys[:3], weight))
    assert padded.isfinite().all()


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        gaussian_kl(torch.ones(4, 3), torch.ones(4, 1), torch.ones(4, 3), torch.ones(4, 3))
    with pytest.raises(ValueError, match="expected queries"):
        bilinear_infonce(torch.ones(2, 3, 4), torch.ones(3, 2, 4), torch.ones(4, 4))
