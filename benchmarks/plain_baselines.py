"""The other model-free algorithms under `preset=paper`, written as plainly as `plain.py`."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional as F

from benchmarks.plain import (
    Batch,
    Encoder,
    PlainROTOC,
    PlainSAC,
    WithTargets,
    adam,
    gaussian,
    infonce,
    mlp,
    random_shift,
    step,
    trunk,
)


class PlainMultistep(PlainROTOC):
    n_step = 3

    def __init__(self, action_dim: int = 1, image_size: int = 84, width: int = 1024) -> None:
        super().__init__(action_dim, image_size, width)
        self.reward_head = mlp(50 + action_dim, width, 1)
        self.aux_optimizer.add_param_group({"params": self.reward_head.parameters()})

    def auxiliary_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        latent = gaussian(self.stochastic(self.encoder(batch["pixels"]))).rsample()
        following = self.targets.stochastic(self.targets.encoder(batch["next_pixels"]))
        keys = self.targets.prediction(gaussian(following).rsample())
        horizons = torch.arange(1, 4, device=keys.device)
        loss, reward = 0, batch["reward"]
        for lag in range(3):
            inputs = torch.cat([latent, batch["action"][:, lag:]], -1)
            terms = infonce(self.prediction(self.projection(inputs)), self.score, keys[:, lag:])
            if lag == 0:
                batch["reward"] = batch["reward"] + 0.001 * terms.detach()
            predicted = gaussian(self.transition(inputs))
            kl = kl_divergence(gaussian(following[:, lag:]), predicted).sum(-1)
            error = (self.reward_head(inputs) - reward[:, lag:]) ** 2
            loss += (((terms + error)[..., 0] + 0.1 * kl) / horizons[lag:]).mean(0).sum() / 3
            if lag < 2:
                latent = predicted.rsample()[:, :-1]
        step(self.aux_optimizer, loss)
        return {"aux": loss}


def softplus_gaussian(outputs: Tensor) -> Normal:
    loc, raw = outputs.chunk(2, -1)
    return Normal(loc, F.softplus(raw) + 0.1)


class MotionEncoder(Encoder):
    def convolve(self, pixels: Tensor) -> Tensor:
        x1, x2, x3 = pixels.float().chunk(3, -3)
        return super().convolve(torch.cat([2 * (x1 - x2), 2 * (x2 - x3), x3 / 4], -3))


class PlainGrouped(PlainSAC):
    """The update alone. The groups are the replay's work."""

    n_step = 2
    encoder_type = MotionEncoder

    def __init__(self, action_dim: int = 1, image_size: int = 84, width: int = 1024) -> None:
        super().__init__(action_dim, image_size, width)
        self.stochastic = mlp(50, width, 100)
        self.transition = mlp(50 + action_dim, width, width, 100)
        self.projection = mlp(50 + action_dim, 50)
        self.prediction = mlp(50, width, 50)
        self.reward_head = mlp(50 + action_dim, width, 1)
        self.score = nn.Parameter(torch.rand(50, 50))
        self.track(stochastic=0.05, prediction=0.05)
        heads = (self.transition, self.projection, self.prediction, self.reward_head, self.score)
        self.aux_optimizer = adam(1e-4, self.encoder, self.stochastic, *heads)

    def auxiliary_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        latent = softplus_gaussian(self.stochastic(self.encoder(batch["pixels"]))).rsample()
        next_features = self.targets.encoder(batch["next_pixels"])
        following = softplus_gaussian(self.targets.stochastic(next_features))
        inputs = torch.cat([latent, batch["action"]], -1)
        queries = self.prediction(self.projection(inputs))
        terms = infonce(queries, self.score, self.targets.prediction(following.rsample()))
        kl = kl_divergence(following, softplus_gaussian(self.transition(inputs))).sum(-1)
        error = F.mse_loss(self.reward_head(inputs), batch["reward"])
        loss = terms.mean() + 0.01 * kl.mean() + error
        step(self.aux_optimizer, loss)
        batch["reward"] = batch["reward"] + 0.001 * terms.detach()
        return {"aux": loss}


class PlainDB(PlainSAC):
    def __init__(self, image_size: int = 84, width: int = 1024) -> None:
        super().__init__(1, image_size, width)
        self.posterior = mlp(51, width, width, 100)
        self.predictor = mlp(50, width, width, 100)
        self.projector = nn.Sequential(
            nn.Linear(50, width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, 128),
            nn.LayerNorm(128),
        )
        self.score = nn.Parameter(torch.rand(128, 128))
        self.track(projector=0.05)
        heads = (self.posterior, self.predictor, self.projector, self.score)
        self.aux_optimizer = adam(1e-4, self.encoder, *heads)

    def auxiliary_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        following = self.targets.encoder(batch["next_pixels"])
        inputs = torch.cat([self.encoder(batch["pixels"]), batch["action"]], -1)
        posterior = softplus_gaussian(self.posterior(inputs))
        kl = kl_divergence(posterior, Normal(0, 1)).sum(-1, keepdim=True)
        predicted = softplus_gaussian(self.predictor(posterior.rsample()))
        queries, keys = self.projector(predicted.rsample()), self.targets.projector(following)
        loss = 0.001 * kl.mean() - 0.1 * predicted.log_prob(following).sum(-1).mean()
        loss += 0.1 * infonce(queries, self.score, keys).mean()
        step(self.aux_optimizer, loss)
        batch["reward"] = batch["reward"] + 0.001 * kl.detach()
        return {"aux": loss}


def bounded_gaussian(outputs: Tensor, around: Tensor | float = 0.0) -> Normal:
    loc, raw = outputs.chunk(2, -1)
    limit = torch.where(raw < 0, math.log(math.expm1(0.1)), math.log(math.expm1(10)))
    return Normal(around + 30 * (loc / 30).tanh(), F.softplus(limit * (raw / limit).tanh()))


class PlainRPC(PlainSAC):
    def __init__(self, image_size: int = 84, width: int = 1024) -> None:
        super().__init__(1, image_size, width)
        self.actor_trunk = mlp(50, width, 100)
        self.transition = mlp(51, width, width, 100)
        self.log_dual = nn.Parameter(torch.tensor(math.log(1e-6)))
        self.actor_optimizer = adam(1e-4, self.actor_trunk, self.transition)
        self.actor_optimizer.add_param_group({"params": self.actor.parameters(), "lr": 1e-3})
        self.dual_optimizer = adam(3e-4, self.log_dual)

    def latent(self, pixels: Tensor) -> Normal:
        return bounded_gaussian(self.actor_trunk(self.encoder(pixels).detach()))

    def actor_input(self, pixels: Tensor) -> Tensor:
        return self.latent(pixels).rsample()

    def kl(self, batch: Batch) -> Tensor:
        latent = self.latent(batch["pixels"]).sample()
        prior = bounded_gaussian(self.transition(torch.cat([latent, batch["action"]], -1)), latent)
        return kl_divergence(self.latent(batch["next_pixels"]), prior).sum(-1, keepdim=True)

    def auxiliary_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        with torch.no_grad():
            kl = self.kl(batch)
            batch["reward"] = batch["reward"] - self.log_dual.exp() * kl
        loss = -self.log_dual * (kl.mean() - 3)
        step(self.dual_optimizer, loss)
        self.log_dual.data.clamp_(math.log(1e-6), math.log(1e6))
        return {"dual": loss}

    def actor_losses(self, first: Batch) -> tuple[Tensor, Tensor]:
        actor, alpha = super().actor_losses({"pixels": first["next_pixels"]})
        return actor + self.log_dual.detach().exp() * self.kl(first).mean(), alpha


class PlainProto(PlainSAC):
    def __init__(self, image_size: int = 84, width: int = 1024) -> None:
        super().__init__(1, image_size, width)
        self.encoder.trunk = nn.Linear(self.encoder.size, 128)
        self.actor_trunk, self.critic_trunk = trunk(self.encoder.size), trunk(self.encoder.size)
        self.predictor = mlp(128, 512, 128)
        self.prototypes = nn.Parameter(F.normalize(torch.randn(512, 128), dim=1))
        self.register_buffer("queue", torch.zeros(2048, 128))
        self.track(encoder=0.05, critic_trunk=0.01)
        self.critic_optimizer = adam(1e-4, self.critic_trunk, self.critics)
        self.actor_optimizer = adam(1e-4, self.actor_trunk, self.actor)
        self.alpha_optimizer = adam(1e-4, self.log_alpha)
        self.aux_optimizer = adam(1e-4, self.encoder, self.predictor, self.prototypes)

    def actor_input(self, pixels: Tensor) -> Tensor:
        return self.actor_trunk(self.encoder.convolve(pixels).detach())

    def critic_input(self, pixels: Tensor, networks: nn.Module) -> Tensor:
        return networks.critic_trunk(self.encoder.convolve(pixels).detach())

    def scores(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=1) @ self.prototypes.T

    def auxiliary_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        pixels, next_pixels = batch["pixels"][:, 0], batch["next_pixels"][:, 0]
        with torch.no_grad():
            states = F.normalize(self.encoder(next_pixels), dim=1)
            drawn = Categorical(logits=self.scores(states).T).sample()
            self.queue = torch.cat([self.queue[512:], states[drawn]])
            distances = torch.cdist(states, self.queue).topk(3, largest=False).values
            batch["reward"] = batch["reward"] + 0.2 * distances[:, None, -1:]
        if index % 2:
            return {}
        with torch.no_grad():
            assigned = (self.scores(self.targets.encoder(next_pixels)) / 0.1).exp()
            for _ in range(3):
                assigned = F.normalize(F.normalize(assigned, 1, dim=0), 1, dim=1)
        loss = F.cross_entropy(self.scores(self.predictor(self.encoder(pixels))) / 0.1, assigned)
        step(self.aux_optimizer, loss)
        self.prototypes.data = F.normalize(self.prototypes.data, dim=1)
        return {"aux": loss}


class PlainDrQV2(WithTargets):
    """As in the original, all its losses share one encoder pass per state."""

    def __init__(self, image_size: int = 84, width: int = 1024) -> None:
        super().__init__()
        self.encoder = Encoder(image_size)
        self.encoder.trunk = nn.Identity()
        size = self.encoder.size
        self.actor = nn.Sequential(trunk(size), nn.Tanh(), mlp(50, width, width, 1), nn.Tanh())
        self.critic = nn.ModuleList([trunk(size), *(mlp(51, width, width, 1) for _ in range(2))])
        self.track(critic=0.01)
        self.critic_optimizer = adam(1e-4, self.encoder, self.critic)
        self.actor_optimizer = adam(1e-4, self.actor)

    def values(self, critic: nn.ModuleList, features: Tensor, action: Tensor) -> list[Tensor]:
        inputs = torch.cat([critic[0](features).tanh(), action], -1)
        return [head(inputs) for head in critic[1:]]

    def act(self, features: Tensor, std: float) -> Tensor:
        mean = self.actor(features)
        action = mean + (std * torch.randn_like(mean)).clamp(-0.3, 0.3)
        return action + (action.clamp(-1, 1) - action).detach()

    def update(self, batch: Batch, index: int, pad: int = 4) -> dict[str, Tensor]:
        std = 1 - 0.9 * min(1, (2000 + 2 * index) / 100_000)
        reward = sum(0.99**k * batch["reward"][:, k] for k in range(3))
        features = self.encoder(random_shift(batch["pixels"][:, 0], pad) - 127.5)
        with torch.no_grad():
            last = self.encoder(random_shift(batch["next_pixels"][:, 2], pad) - 127.5)
            value = torch.min(*self.values(self.targets.critic, last, self.act(last, std)))
        values = self.values(self.critic, features, batch["action"][:, 0])
        critic = sum(F.mse_loss(each, reward + 0.99**3 * value) for each in values)
        step(self.critic_optimizer, critic)
        features = features.detach()
        actor = -torch.min(*self.values(self.critic, features, self.act(features, std))).mean()
        step(self.actor_optimizer, actor)
        self.move_targets()
        return {"critic": critic, "actor": actor}


PLAIN = {
    "rotoc": PlainROTOC,
    **{f"rotoc_no_{x}": partial(PlainROTOC, without=x) for x in ("reward", "kl", "infonce")},
    "rotoc_multistep": PlainMultistep,
    "rotoc_grouped": PlainGrouped,
    "sac": PlainSAC,
    "db": PlainDB,
    "rpc": PlainRPC,
    "proto_rl": PlainProto,
    "drqv2": PlainDrQV2,
}
