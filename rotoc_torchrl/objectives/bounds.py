"""The two lower bounds on the predictive information I(z'; z, a), as losses per transition."""

import torch
from torch import Tensor

from rotoc_torchrl.errors import RotocError


def gaussian_kl(p_loc: Tensor, p_scale: Tensor, q_loc: Tensor, q_scale: Tensor) -> Tensor:
    """KL(p ‖ q) between diagonal Gaussians, in nats (paper, Eq. 5).

        Σ_d  log(σ_q / σ_p) + (σ_p² + (μ_p − μ_q)²) / (2 σ_q²) − 1/2

    All four inputs have one shape `[..., D]`. The result has shape `[...]`.
    """
    shapes = [list(x.shape) for x in (p_loc, p_scale, q_loc, q_scale)]
    if any(shape != shapes[0] for shape in shapes):
        raise RotocError(f"expected four tensors of one shape [..., D], got {shapes}")
    ratio = p_scale / q_scale
    distance = (p_loc - q_loc) / q_scale
    return ((ratio.square() + distance.square() - 1) / 2 - ratio.log()).sum(-1)


def bilinear_infonce(
    queries: Tensor, keys: Tensor, weight: Tensor, valid: Tensor | None = None
) -> Tensor:
    """The InfoNCE loss of each query against every key of the batch, in nats (paper, Eq. 6).

        loss_i = logsumexp_j(query_iᵀ W key_j) − query_iᵀ W key_i

    Chance level is ln N, for N transitions.

    Args:
        queries: `[..., D]`. All the leading dimensions form one pool of negatives.
        keys: `[..., E]`; `keys[i]` is the positive of `queries[i]`.
        weight: W, `[D, E]`.
        valid: bool `[...]`. Keys marked False, such as padding, are nobody's negative.

    Returns:
        The losses, of shape `[...]`.
    """
    batch_shape = queries.shape[:-1]
    if keys.shape[:-1] != batch_shape or weight.shape != (queries.shape[-1], keys.shape[-1]):
        raise RotocError(
            "expected queries [..., D], keys [..., E] and weight [D, E], got "
            f"{list(queries.shape)}, {list(keys.shape)} and {list(weight.shape)}"
        )
    logits = queries.reshape(-1, weight.shape[0]) @ weight @ keys.reshape(-1, weight.shape[1]).T
    if valid is not None:
        own_key = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
        logits = logits.masked_fill(~(valid.reshape(1, -1) | own_key), -torch.inf)
    return -logits.log_softmax(-1).diagonal().reshape(batch_shape)
