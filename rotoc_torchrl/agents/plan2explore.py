"""Plan2Explore: one actor collects data where the ensemble disagrees, another solves the task."""

from collections.abc import Callable
from typing import Annotated, Self

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from rotoc_torchrl.agents.base import Agent, Context, Metrics
from rotoc_torchrl.agents.optim import Adam, step_together
from rotoc_torchrl.modules import heads
from rotoc_torchrl.modules.world_model import DreamActor, Ensemble, State, WorldModel, dense
from rotoc_torchrl.objectives.plan2explore import ImaginationLoss, WorldModelLoss
from rotoc_torchrl.schema import Fraction, Rate, Schema


class Plan2ExploreSettings(Schema):
    channels: PositiveInt
    dense_decoder: bool
    blur: NonNegativeInt
    latent_dim: PositiveInt
    hidden_dim: PositiveInt
    actor_layers: PositiveInt
    value_layers: PositiveInt
    free_nats: NonNegativeFloat
    prior_weight: PositiveFloat
    image_weight: PositiveFloat
    reward_weight: NonNegativeFloat
    members: Annotated[int, Field(ge=2)]
    ensemble_dim: PositiveInt
    intrinsic_weight: NonNegativeFloat
    explorer_task_weight: NonNegativeFloat
    horizon: Annotated[int, Field(ge=2)]
    imagine_every: PositiveInt
    discount: Fraction
    return_mix: Fraction
    action_noise: NonNegativeFloat
    model_lr: Rate
    actor_lr: Rate
    value_lr: Rate
    adam_eps: PositiveFloat
    max_grad_norm: PositiveFloat

    @model_validator(mode="after")
    def _blur_needs_dense_decoder(self) -> Self:
        if self.blur and not self.dense_decoder:
            raise ValueError("with agent.dense_decoder=false, set agent.blur=0 too")
        return self


class Plan2ExploreAgent(Agent):
    Settings = Plan2ExploreSettings
    settings: Plan2ExploreSettings

    def __init__(self, settings: Plan2ExploreSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.model = WorldModel(
            context.observation_shape,
            context.action_dim,
            settings.channels,
            settings.latent_dim,
            settings.hidden_dim,
            context.conv_dtype,
            settings.dense_decoder,
            settings.blur,
        )
        self.ensemble = Ensemble(
            settings.members,
            settings.hidden_dim,
            context.action_dim,
            settings.ensemble_dim,
            self.model.encoder.out_features,
        )
        self.model_loss = WorldModelLoss(
            self.model,
            self.ensemble,
            settings.free_nats,
            settings.image_weight,
            settings.reward_weight,
            settings.prior_weight,
        )
        self.model_optimizer = _adam(self.model_loss, settings.model_lr, settings)
        self.explorer = Behaviour(self.model, self.exploration_reward, settings, context)
        self.solver = Behaviour(self.model, self.task_reward, settings, context)

    def task_reward(self, states: State, actions: Tensor) -> Tensor:
        return self.model.reward(*states)

    def exploration_reward(self, states: State, actions: Tensor) -> Tensor:
        reward = self.settings.intrinsic_weight * self.ensemble.disagreement(states.belief, actions)
        if self.settings.explorer_task_weight:
            reward = reward + self.settings.explorer_task_weight * self.task_reward(states, actions)
        return reward

    def policy(self) -> TensorDictModuleBase:
        return RecurrentPolicy(self)

    def period(self) -> int:
        return 1

    def memory(self) -> dict[str, int]:
        return {
            "latent": self.model.latent_dim,
            "belief": self.model.belief_dim,
            "previous_action": self.context.action_dim,
        }

    def represent(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"c": self.model.encoder(pixels)}

    def update(self, chunks: TensorDictBase, index: int) -> Metrics:
        metrics = dict(self.model_loss(chunks))
        terms = [value for name, value in metrics.items() if name.startswith("loss_")]
        self.model_optimizer.minimise(torch.stack(terms).sum())
        starts = chunks["next"].select(*State._fields)[:, :: self.settings.imagine_every]
        for role, behaviour in (("explorer", self.explorer), ("solver", self.solver)):
            metrics |= {f"{name}_{role}": value for name, value in behaviour.update(starts).items()}
        return metrics


class Behaviour(nn.Module):
    """An actor and a value function for one reward."""

    def __init__(
        self,
        model: WorldModel,
        reward: Callable[[State, Tensor], Tensor],
        settings: Plan2ExploreSettings,
        context: Context,
    ) -> None:
        super().__init__()
        size, width = model.latent_dim + model.belief_dim, settings.hidden_dim
        self.actor = DreamActor(size, context.action_dim, width, settings.actor_layers)
        value = dense(size, width, settings.value_layers, 1)
        self.loss = ImaginationLoss(
            model,
            self.actor,
            value,
            reward,
            settings.horizon,
            settings.discount,
            settings.return_mix,
        )
        self.actor_optimizer = _adam(self.actor, settings.actor_lr, settings)
        self.value_optimizer = _adam(value, settings.value_lr, settings)

    def update(self, starts: TensorDictBase) -> Metrics:
        terms = dict(self.loss(starts))
        step_together(
            (self.actor_optimizer, terms["loss_actor"]), (self.value_optimizer, terms["loss_value"])
        )
        return terms


class RecurrentPolicy(TensorDictModuleBase):
    """Tracks the model's state. The explorer acts when asked to explore, the solver otherwise.

    Its memory is zero where it is absent or `"is_init"` is set.
    """

    def __init__(self, agent: Plan2ExploreAgent) -> None:
        super().__init__()
        self.model = agent.model
        self.explorer, self.solver = agent.explorer.actor, agent.solver.actor
        self.action_noise = agent.settings.action_noise
        self.sizes = agent.memory()
        self.in_keys, self.out_keys = ["pixels"], ["action", *self.sizes]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        embedding = self.model.encoder(tensordict["pixels"])
        batch = embedding.shape[:-1]
        memory = []
        for key, size in self.sizes.items():
            value = tensordict[key] if key in tensordict else embedding.new_zeros(*batch, size)
            if "is_init" in tensordict:
                value = value.masked_fill(tensordict["is_init"], 0)
            memory.append(value.reshape(-1, size))
        latent, belief, action = memory

        belief = self.model.advance(State(latent, belief), action)
        loc, scale = self.model.correct(belief, embedding.reshape(-1, embedding.shape[-1]))
        if heads.exploring():
            state = State(heads.sample(loc, scale), belief)
            action = self.explorer(state)
            action = (action + self.action_noise * torch.randn_like(action)).clamp(-1, 1)
        else:
            state = State(loc, belief)
            action = self.solver(state, explore=False)
        for key, value in zip(self.out_keys, (action, *state, action), strict=True):
            tensordict[key] = value.reshape(*batch, value.shape[-1])
        return tensordict


def _adam(module: nn.Module, lr: float, settings: Plan2ExploreSettings) -> Adam:
    return Adam([module], lr, eps=settings.adam_eps, max_grad_norm=settings.max_grad_norm)
