"""Robust Predictable Control (Eysenbach et al., 2021), shaped as in the ROTOC paper's B.7."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn import functional as F

from rotoc_torchrl.modules import heads
from rotoc_torchrl.objectives.bounds import gaussian_kl
from rotoc_torchrl.objectives.momentum import MomentumEncoderLoss

LOG_DUAL_LIMIT = math.log(1e6)


class BoundedGaussianHead(nn.Module):
    """A mean within ±30 and a softplus σ within [0.1, 10], both bounded by a scaled tanh."""

    MEAN_LIMIT = 30.0
    RAW_SCALE_LIMITS = (math.log(math.expm1(0.1)), math.log(math.expm1(10)))

    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        loc, raw = outputs.chunk(2, -1)
        limit = torch.where(raw < 0, *self.RAW_SCALE_LIMITS)
        loc = self.MEAN_LIMIT * (loc / self.MEAN_LIMIT).tanh()
        return loc, F.softplus(limit * (raw / limit).tanh())


class RPCLoss(MomentumEncoderLoss):
    """Charge the policy for the information that its latent takes from each new observation.

        z ~ g(sg φ(s)),  kl = KL(g(sg φ(s')) ‖ q(sg z, a))
        loss_kl   = sg λ · kl, which joins the actor's loss
        loss_dual = −log λ · sg(kl − kl_constraint)

    −λ · kl is written to `("next", "intrinsic_reward")`. Both states go through the online
    encoder; the momentum copy is there for the critic's target.
    """

    writes_reward = True

    def __init__(
        self,
        encoder: TensorDictModuleBase,
        feature_dim: int,
        action_dim: int,
        *,
        hidden_dim: int = 1024,
        kl_constraint: float = 3.0,
        dual_init: float = 1e-6,
        reduction: str = "mean",
    ) -> None:
        super().__init__(encoder, reduction=reduction)
        self.feature_dim = feature_dim
        self.action_dim = action_dim
        self.kl_constraint = kl_constraint
        with self._default_device:
            self.stochastic_encoder = heads.make_stochastic_encoder(
                feature_dim, feature_dim, hidden_dim, BoundedGaussianHead()
            )
            self.transition_model = heads.make_transition_model(
                feature_dim, action_dim, hidden_dim, BoundedGaussianHead()
            )
            self.log_dual = nn.Parameter(torch.tensor(math.log(dual_init)))
        # q starts by predicting no change.
        nn.init.zeros_(self.transition_model.module[-2].weight)

    def feature_loss(self, tensordict: TensorDictBase) -> TensorDictBase:
        features, action, next_features = self._read_transitions(tensordict)

        with torch.no_grad():
            latent = heads.sample(*self.stochastic_encoder.module(features))
        change, scale = self.transition_model.module(latent, action)
        next_loc, next_scale = self.stochastic_encoder.module(next_features)
        kl = gaussian_kl(next_loc, next_scale, latent + change, scale)
        dual = self.log_dual.detach().exp()
        loss_dual = -self.log_dual * (kl.detach() - self.kl_constraint)

        self._write_reward(tensordict, -dual * kl)
        return TensorDict(
            loss_kl=self._reduce_loss(dual * kl, tensordict),
            loss_dual=self._reduce_loss(loss_dual, tensordict),
            kl=self._metric(kl, tensordict),
            dual=dual,
        )

    def clamp_dual(self) -> None:
        """Keep λ within [1e-6, 1e6]. Call it after each step on `loss_dual`."""
        self.log_dual.data.clamp_(-LOG_DUAL_LIMIT, LOG_DUAL_LIMIT)

    def _next_features(self, observations: TensorDictBase) -> Tensor:
        return self.online_features(observations)
