"""The losses of DrQ-v2 (Yarats et al., 2022): DDPG with two critics and scheduled noise."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.objectives import LossModule

from rotoc_torchrl.modules import make_trunk, mlp


class TwinCritic(nn.Module):
    """Two Q-functions on one trunk: convolution features and an action to `[..., 2]` values."""

    def __init__(
        self, in_features: int, action_dim: int, feature_dim: int, hidden_dim: int
    ) -> None:
        super().__init__()
        self.trunk = make_trunk(in_features, feature_dim, tanh=True)
        self.heads = nn.ModuleList(
            mlp(feature_dim + action_dim, hidden_dim, hidden_dim, 1) for _ in range(2)
        )

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        features = self.trunk(features)
        return torch.cat([head(features, action) for head in self.heads], -1)


class DrQV2Loss(LossModule):
    """Reads `"features"` at the root and under `"next"`, with an n-step reward.

        a(s) = clip(μ(s) + clip(noise, ±noise_clip), ±1),  noise ~ N(0, noise_std²)
        loss_critic = Σ_k (Q_k(s, a) − r − discount · min_k Q_target,k(s', a(s')))²
        loss_actor  = −min_k Q_k(sg s, a(sg s))

    Args:
        actor: features to μ, in [-1, 1].
        critic: features and an action to two values.
        discount: γⁿ.
    """

    critic: TensorDictModule
    critic_params: TensorDictParams
    target_critic_params: TensorDictParams
    noise_std: Tensor

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        discount: float,
        noise_std: float = 1.0,
        noise_clip: float = 0.3,
    ) -> None:
        super().__init__()
        self.actor = actor
        self.convert_to_functional(
            TensorDictModule(critic, ["features", "action"], ["values"]),
            "critic",
            create_target_params=True,
        )
        self.discount = discount
        self.noise_clip = noise_clip
        self.register_buffer("noise_std", torch.tensor(noise_std, device=self._default_device))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return TensorDict(
            loss_critic=self.critic_loss(tensordict), loss_actor=self.actor_loss(tensordict)
        )

    def critic_loss(self, tensordict: TensorDictBase) -> Tensor:
        following = tensordict["next"]
        with torch.no_grad():
            next_value = self._value(self.target_critic_params, following["features"])
            target = following["reward"] + self.discount * ~following["terminated"] * next_value
        values = self._q_values(self.critic_params, tensordict["features"], tensordict["action"])
        return (values - target).square().sum(-1).mean()

    def actor_loss(self, tensordict: TensorDictBase) -> Tensor:
        return -self._value(self.critic_params.data, tensordict["features"].detach()).mean()

    def _value(self, critic_params: TensorDictBase, features: Tensor) -> Tensor:
        """The smaller Q-value of the actor's noisy action."""
        mean = self.actor(features)
        noise = (self.noise_std * torch.randn_like(mean)).clamp(-self.noise_clip, self.noise_clip)
        action = mean + noise
        # The gradient passes straight through the clip.
        action = action + (action.clamp(-1, 1) - action).detach()
        return self._q_values(critic_params, features, action).amin(-1, keepdim=True)

    def _q_values(self, params: TensorDictBase, features: Tensor, action: Tensor) -> Tensor:
        with params.to_module(self.critic, preserve_module_state=False):
            return self.critic.module(features, action)
