"""What the representation losses share: an online encoder and its momentum copy."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, TensorDictParams, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import LossModule

from rotoc_torchrl.errors import RotocError, unknown

REDUCTIONS = ("mean", "sum", "none")


class MomentumEncoderLoss(LossModule):
    """Holds an encoder and a target copy that `SoftUpdate` moves.

    A subclass writes `feature_loss`. Calling the module encodes the batch first; an agent that
    has the features already calls `feature_loss` itself. On its own, this class is the momentum
    encoder of plain SAC.

    Args:
        encoder: any TensorDict module with one out key.
        reduction: `"mean"`, `"sum"` or `"none"`.
    """

    @dataclass
    class _AcceptedKeys:
        """The keys that `set_keys` can change.

        Attributes:
            action: the action, at the root.
            reward: the task's reward, under `"next"`, for a loss that reads it.
            intrinsic_reward: written under `"next"`.
        """

        action: NestedKey = "action"
        reward: NestedKey = "reward"
        intrinsic_reward: NestedKey = "intrinsic_reward"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    writes_reward = False
    """Whether a call writes `("next", "intrinsic_reward")`."""

    feature_dim: int
    action_dim: int
    encoder: TensorDictModuleBase
    encoder_params: TensorDictParams
    target_encoder_params: TensorDictParams

    def __init__(self, encoder: TensorDictModuleBase, *, reduction: str = "mean") -> None:
        super().__init__()
        out_keys = getattr(encoder, "out_keys", None)
        if out_keys is None or len(out_keys) != 1:
            found = type(encoder).__name__ if out_keys is None else f"out keys {out_keys}"
            raise RotocError(
                f"expected a TensorDictModule with one out key as encoder, got {found}"
            )
        if reduction not in REDUCTIONS:
            raise unknown("reduction", reduction, REDUCTIONS)
        self.reduction = reduction
        self.feature_key: NestedKey = out_keys[0]
        self.convert_to_functional(encoder, "encoder", create_target_params=True)

    @property
    def in_keys(self) -> list[NestedKey]:
        next_keys = [unravel_key(("next", key)) for key in self.encoder.in_keys]
        return [*self.encoder.in_keys, self.tensor_keys.action, *next_keys]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Encode s with the online encoder and s' with the target, then apply `feature_loss`."""
        missing = [key for key in self.in_keys if tensordict.get(key, None) is None]
        if missing:
            raise KeyError(f"{type(self).__name__} reads {self.in_keys}; the batch lacks {missing}")
        encoded = tensordict.copy()
        encoded[self.feature_key] = self.online_features(encoded)
        encoded["next", self.feature_key] = self._next_features(encoded["next"])
        terms = self.feature_loss(encoded)
        reward_key = ("next", self.tensor_keys.intrinsic_reward)
        if (reward := encoded.get(reward_key, None)) is not None:
            tensordict.set(reward_key, reward)
        return terms

    def feature_loss(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The loss, from online features at the root and target features under `"next"`."""
        raise NotImplementedError

    def online_features(self, observations: TensorDictBase) -> Tensor:
        """φ(s)."""
        return self._encode(self.encoder_params, observations)

    @torch.no_grad()
    def target_features(self, observations: TensorDictBase) -> Tensor:
        """φ_m(s), without gradient."""
        return self._encode(self.target_encoder_params, observations)

    def train(self, mode: bool = True) -> Self:
        # A functional module is no child of the loss, so the mode would not reach it.
        self.encoder.train(mode)
        return super().train(mode)

    def _encode(self, params: TensorDictParams, observations: TensorDictBase) -> Tensor:
        with params.to_module(self.encoder, preserve_module_state=False):
            return self.encoder(observations.select(*self.encoder.in_keys))[self.feature_key]

    def _next_features(self, observations: TensorDictBase) -> Tensor:
        return self.target_features(observations)

    def _metric(self, values: Tensor, tensordict: TensorDictBase) -> Tensor:
        return self._reduce_loss(values.detach(), tensordict, reduction="mean")

    def _write_reward(self, tensordict: TensorDictBase, reward: Tensor) -> None:
        tensordict["next", self.tensor_keys.intrinsic_reward] = reward.detach().unsqueeze(-1)

    def _call(self, name: str, *inputs: Tensor) -> Any:
        """Run the functional module `name`, or its momentum copy `target_<name>`, on tensors."""
        module = getattr(self, name.removeprefix("target_"))
        with getattr(self, f"{name}_params").to_module(module, preserve_module_state=False):
            return module.module(*inputs)

    def _valid(self, tensordict: TensorDictBase, like: Tensor) -> Tensor | None:
        """Which transitions are real, where the sampler padded its slices."""
        masks = [tensordict.get(key, None) for key in self._loss_mask_keys()]
        found = [self._expand_loss_mask(mask, like) for mask in masks if mask is not None]
        return torch.stack(found).all(0) if found else None

    def _read_transitions(self, tensordict: TensorDictBase) -> tuple[Tensor, Tensor, Tensor]:
        """The features, the action and the next features, which never carry a gradient."""
        return (
            self._read(tensordict, self.feature_key, self.feature_dim),
            self._read(tensordict, self.tensor_keys.action, self.action_dim),
            self._read(tensordict, ("next", self.feature_key), self.feature_dim).detach(),
        )

    def _read(self, tensordict: TensorDictBase, key: NestedKey, size: int) -> Tensor:
        """The entry `key`, checked to be one float vector of `size` per transition."""
        value = tensordict.get(key, None)
        if value is None:
            raise KeyError(f"{type(self).__name__} reads {key!r}, which the batch lacks")
        expected = [*tensordict.batch_size, size]
        dtype = next(self.parameters()).dtype
        # Autocast hands over features in half precision.
        accepted = (dtype, torch.bfloat16, torch.float16)
        if list(value.shape) != expected or value.dtype not in accepted:
            raise RotocError(
                f"{type(self).__name__} expected {key!r} to be {dtype} {expected}, "
                f"got {value.dtype} {list(value.shape)}"
            )
        return value
