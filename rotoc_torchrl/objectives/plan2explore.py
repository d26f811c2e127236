"""Plan2Explore (Sekar et al., 2020): the world model, and behaviour learnt in imagination."""

from collections.abc import Callable

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import LossModule, hold_out_net

from rotoc_torchrl.modules.heads import sample
from rotoc_torchrl.modules.world_model import DreamActor, Ensemble, State, WorldModel
from rotoc_torchrl.objectives.bounds import gaussian_kl


def lambda_returns(rewards: Tensor, values: Tensor, discount: float, mix: float) -> Tensor:
    """R_t = r_t + γ((1 − λ) V_{t+1} + λ R_{t+1}), ending in V. Along time: H in, H − 1 out."""
    returns = [values[-1]]
    for reward, next_value in zip(rewards[:-1].flip(0), values[1:].flip(0), strict=True):
        returns.append(reward + discount * ((1 - mix) * next_value + mix * returns[-1]))
    return torch.stack(returns[:0:-1])


def _scale_gradient(value: Tensor, factor: float) -> Tensor:
    return value.detach() + factor * (value - value.detach())


class WorldModelLoss(LossModule):
    """Fit the model and the ensemble to `[B, L]` sequences, each from a zero state.

        loss_image    = image_weight · ½ ‖decoded − image‖², summed over pixels
        loss_kl       = max(0, KL(posterior ‖ prior) − free_nats)
        loss_reward   = ½ (head(sg state) − r)²
        loss_ensemble = Σ_k mean (member_k(sg h, a) − sg e)², each on its own resample of B

    So the task shapes nothing but its own head. With a `reward_weight` above 0, the reward loss has
    that weight and trains the model too. `prior_weight` scales the KL's gradient on the prior's
    side alone, which is DreamerV2's KL balancing.

    The posterior states are written, detached, to `("next", "latent")` and `("next", "belief")`.
    """

    def __init__(
        self,
        model: WorldModel,
        ensemble: Ensemble,
        free_nats: float = 3.0,
        image_weight: float = 1.0,
        reward_weight: float = 0.0,
        prior_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.model = model
        self.ensemble = ensemble
        self.free_nats = free_nats
        self.image_weight = image_weight
        self.reward_weight = reward_weight
        self.prior_weight = prior_weight

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        model, actions, pixels = self.model, tensordict["action"], tensordict["next", "pixels"]
        embeddings = model.encoder(pixels)
        states, posterior = self._filter(embeddings, actions)
        prior = [_scale_gradient(part, self.prior_weight) for part in model.predict(states.belief)]
        kl = gaussian_kl(*posterior, *prior)
        image_error = model.decode(states) - model.decoder_target(pixels)
        rewarded = states if self.reward_weight else states.detach()
        reward_error = model.reward(*rewarded) - tensordict["next", "reward"]
        states = states.detach()

        members, batch = len(self.ensemble.members), len(actions)
        errors = [
            self.ensemble.predict(k, states.belief[rows], actions[rows]) - embeddings.detach()[rows]
            for k, rows in enumerate(torch.randint(batch, (members, batch), device=actions.device))
        ]
        tensordict["next"].update(states._asdict())
        return TensorDict(
            loss_image=self.image_weight * image_error.square().sum((-3, -2, -1)).mean() / 2,
            loss_kl=(kl - self.free_nats).clamp(min=0).mean(),
            loss_reward=(self.reward_weight or 1) * reward_error.square().mean() / 2,
            loss_ensemble=torch.stack([error.square().mean() for error in errors]).sum(),
            kl=kl.detach().mean(),
        )

    def _filter(self, embeddings: Tensor, actions: Tensor) -> tuple[State, tuple[Tensor, Tensor]]:
        """The sampled states `[B, L]`, and the mean and standard deviation of their latents."""
        model, batch = self.model, len(actions)
        state = State(*(actions.new_zeros(batch, n) for n in (model.latent_dim, model.belief_dim)))
        steps = []
        for embedding, action in zip(embeddings.unbind(1), actions.unbind(1), strict=True):
            belief = model.advance(state, action)
            loc, scale = model.correct(belief, embedding)
            state = State(sample(loc, scale), belief)
            steps.append((*state, loc, scale))
        latent, belief, loc, scale = (torch.stack(part, 1) for part in zip(*steps, strict=True))
        return State(latent, belief), (loc, scale)


class ImaginationLoss(LossModule):
    """Train an actor and its value on `horizon` steps imagined from `"latent"` and `"belief"`.

        loss_actor = −mean γᵗ R_t, differentiated through the dynamics
        loss_value = mean ½ γᵗ (V(sg state_t) − sg R_t)²

    Args:
        reward: from imagined states, and the actions that led to them, to `[..., 1]`.
    """

    def __init__(
        self,
        model: WorldModel,
        actor: DreamActor,
        value: nn.Module,
        reward: Callable[[State, Tensor], Tensor],
        horizon: int = 15,
        discount: float = 0.99,
        mix: float = 0.95,
    ) -> None:
        super().__init__()
        self.model, self.actor, self.value, self.reward = model, actor, value, reward
        self.horizon, self.discount, self.mix = horizon, discount, mix

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        start = State(*(tensordict[key].detach().flatten(0, -2) for key in State._fields))
        with hold_out_net(self.model), hold_out_net(self.value):
            states, actions = self._imagine(start)
            rewards = self.reward(states, actions)
            returns = lambda_returns(rewards, self.value(*states), self.discount, self.mix)
        weights = self.discount ** torch.arange(len(returns), device=returns.device).view(-1, 1, 1)
        values = self.value(*(part[:-1] for part in states.detach()))
        return TensorDict(
            loss_actor=-(weights * returns).mean(),
            loss_value=(weights * (values - returns.detach()).square()).mean() / 2,
            imagined_reward=rewards.detach().mean(),
        )

    def _imagine(self, state: State) -> tuple[State, Tensor]:
        steps = []
        for _ in range(self.horizon):
            action = self.actor(state.detach())
            belief = self.model.advance(state, action)
            state = State(sample(*self.model.predict(belief)), belief)
            steps.append((*state, action))
        latent, belief, action = (torch.stack(part) for part in zip(*steps, strict=True))
        return State(latent, belief), action
