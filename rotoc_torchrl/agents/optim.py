"""Optimisers that can share one forward pass."""

from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor, nn


class Adam(torch.optim.Adam):
    """Fused Adam over the trainable parameters of `modules`."""

    def __init__(
        self,
        modules: Iterable[nn.Module | nn.Parameter],
        lr: float,
        eps: float = 1e-8,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(_trainable(modules), lr=lr, eps=eps, fused=True)
        self.max_grad_norm = max_grad_norm

    @property
    def parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def add(self, modules: Iterable[nn.Module], lr: float) -> None:
        """Take on, at another rate, those parameters of `modules` that are not here yet."""
        known = set(self.parameters)
        new = [parameter for parameter in _trainable(modules) if parameter not in known]
        self.add_param_group({"params": new, "lr": lr})

    def minimise(self, loss: Tensor) -> None:
        """One step on `loss`. Parameters outside this optimiser get no gradient."""
        step_together((self, loss))


def step_together(*objectives: tuple[Adam, Tensor]) -> None:
    """Step each optimiser on its own loss, with all the gradients taken at the present weights.

    The losses may share a graph and the optimisers may share parameters. Adam is not linear in
    the gradient, so this is not the same as one step on the sum of the losses.
    """
    gradients = []
    for position, (optimizer, loss) in enumerate(objectives, start=1):
        optimizer.zero_grad()
        # `backward` gives each gradient its parameter's memory layout, which fused Adam assumes.
        loss.backward(inputs=optimizer.parameters, retain_graph=position < len(objectives))
        gradients.append([parameter.grad for parameter in optimizer.parameters])
    for (optimizer, _), own in zip(objectives, gradients, strict=True):
        for parameter, gradient in zip(optimizer.parameters, own, strict=True):
            parameter.grad = gradient
        if optimizer.max_grad_norm is not None:
            nn.utils.clip_grad_norm_(optimizer.parameters, optimizer.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()


def _trainable(modules: Iterable[nn.Module | nn.Parameter]) -> list[Tensor]:
    found = chain(*(m.parameters() if isinstance(m, nn.Module) else [m] for m in modules))
    return [parameter for parameter in dict.fromkeys(found) if parameter.requires_grad]
