"""Algorithm 1 as one would first write it: eager, stock settings, one encoder pass per loss.

It shares no code with the package. It is the baseline of the speed ratios, and the oracle that
the tests hold the package's losses and gradients to.
"""

import copy
import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

Batch = dict[str, Tensor]


def mlp(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for n, m in pairwise(sizes):
        layers += [nn.Linear(n, m), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def trunk(size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(size, 50), nn.LayerNorm(50))


def gaussian(outputs: Tensor) -> Normal:
    loc, log_scale = outputs.chunk(2, -1)
    return Normal(loc, log_scale.exp())


def infonce(queries: Tensor, score: Tensor, keys: Tensor) -> Tensor:
    logits = queries.flatten(0, 1) @ score @ keys.flatten(0, 1).T
    labels = torch.arange(len(logits), device=logits.device)
    return F.cross_entropy(logits, labels, reduction="none").view(*keys.shape[:2], 1)


def random_shift(images: Tensor, pad: int = 4) -> Tensor:
    if not pad:
        return images
    size = images.shape[-1]
    padded = F.pad(images.flatten(0, -4).float(), [pad] * 4, mode="replicate")
    y, x = torch.randint(2 * pad + 1, (2, len(padded)), device=images.device)
    windows = padded.unfold(2, size, 1).unfold(3, size, 1)
    return windows[torch.arange(len(padded), device=images.device), :, y, x].view(images.shape)


def adam(lr: float, *parts: nn.Module | nn.Parameter) -> torch.optim.Adam:
    groups = (part.parameters() if isinstance(part, nn.Module) else [part] for part in parts)
    return torch.optim.Adam([parameter for group in groups for parameter in group], lr)


def step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class Encoder(nn.Module):
    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            [nn.Conv2d(9, 32, 3, 2), *(nn.Conv2d(32, 32, 3) for _ in range(3))]
        )
        self.size = 32 * ((image_size - 3) // 2 - 5) ** 2
        self.trunk: nn.Module = trunk(self.size)

    def convolve(self, pixels: Tensor) -> Tensor:
        x = pixels.flatten(0, -4) / 255
        for conv in self.convs:
            x = F.relu(conv(x))
        return x.reshape(*pixels.shape[:-3], -1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.trunk(self.convolve(pixels))


class WithTargets(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.targets, self.rates = nn.ModuleDict(), {}

    def track(self, **rates: float) -> None:
        self.rates |= rates
        for name in rates:
            self.targets[name] = copy.deepcopy(getattr(self, name)).requires_grad_(False)

    def move_targets(self) -> None:
        for name, rate in self.rates.items():
            online = getattr(self, name).parameters()
            for target, source in zip(self.targets[name].parameters(), online, strict=True):
                target.data.copy_(rate * source.data + (1 - rate) * target.data)


class PlainSAC(WithTargets):
    """A subclass adds its own loss in `auxiliary_step`."""

    n_step = 1
    encoder_type = Encoder

    def __init__(self, action_dim: int = 1, image_size: int = 84, width: int = 1024) -> None:
        super().__init__()
        self.action_dim = action_dim
        self.encoder = self.encoder_type(image_size)
        self.actor = mlp(50, width, width, 2 * action_dim)
        self.critics = nn.ModuleList(mlp(50 + action_dim, width, width, 1) for _ in range(2))
        self.log_alpha = nn.Parameter(torch.tensor(math.log(0.1)))
        self.track(encoder=0.05, critics=0.01)
        self.critic_optimizer = adam(1e-3, self.encoder, self.critics)
        self.actor_optimizer = adam(1e-3, self.actor)
        self.alpha_optimizer = adam(1e-3, self.log_alpha)

    def actor_input(self, pixels: Tensor) -> Tensor:
        return self.encoder(pixels).detach()

    def critic_input(self, pixels: Tensor, networks: nn.Module) -> Tensor:
        return networks.encoder(pixels)

    def act(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        loc, raw = self.actor(self.actor_input(pixels)).chunk(2, -1)
        normal = Normal(loc, (-10 + 6 * (raw.tanh() + 1)).exp())
        sample = normal.rsample()
        log_prob = normal.log_prob(sample) + 2 * sample.cosh().log()  # 1 - tanh² = 1 / cosh²
        return sample.tanh(), log_prob.sum(-1, keepdim=True)

    def critic_loss(self, first: Batch) -> Tensor:
        with torch.no_grad():
            action, log_prob = self.act(first["next_pixels"])
            inputs = torch.cat([self.critic_input(first["next_pixels"], self.targets), action], -1)
            value = torch.min(*(critic(inputs) for critic in self.targets.critics))
            target = first["reward"] + 0.99**self.n_step * (value - self.log_alpha.exp() * log_prob)
        inputs = torch.cat([self.critic_input(first["pixels"], self), first["action"]], -1)
        return sum(F.mse_loss(critic(inputs), target) for critic in self.critics)

    def actor_losses(self, first: Batch) -> tuple[Tensor, Tensor]:
        action, log_prob = self.act(first["pixels"])
        inputs = torch.cat([self.critic_input(first["pixels"], self).detach(), action], -1)
        value = torch.min(*(critic(inputs) for critic in self.critics))
        alpha = self.log_alpha.exp()
        shortfall = (-log_prob + self.action_dim).detach()
        return (alpha.detach() * log_prob - value).mean(), (alpha * shortfall).mean()

    def auxiliary_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        """Train the representation, and add any intrinsic reward to the batch's."""
        return {}

    def update(self, batch: Batch, index: int, pad: int = 4) -> dict[str, Tensor]:
        batch = batch | {key: random_shift(batch[key], pad) for key in ("pixels", "next_pixels")}
        losses = self.auxiliary_step(batch, index)
        first = {key: value[:, 0] for key, value in batch.items()}
        first["next_pixels"] = batch["next_pixels"][:, self.n_step - 1]
        first["reward"] = sum(0.99**k * batch["reward"][:, k] for k in range(self.n_step))
        losses["critic"] = self.critic_loss(first)
        step(self.critic_optimizer, losses["critic"])
        if index % 2 == 0:
            losses["actor"], losses["alpha"] = self.actor_losses(first)
            step(self.actor_optimizer, losses["actor"])
            step(self.alpha_optimizer, losses["alpha"])
            self.move_targets()
        return losses


class PlainROTOC(PlainSAC):
    """`without` names an ablation: reward, kl or infonce."""

    def __init__(
        self, action_dim: int = 1, image_size: int = 84, width: int = 1024, without: str = ""
    ) -> None:
        super().__init__(action_dim, image_size, width)
        self.without = without
        self.stochastic = mlp(50, width, 100).append(nn.LayerNorm(100))
        self.track(stochastic=0.05)
        trained = [self.encoder, self.stochastic]
        if without != "kl":
            self.transition = mlp(50 + action_dim, width, width, 100).append(nn.LayerNorm(100))
            trained += [self.transition]
        if without != "infonce":
            self.projection = mlp(50 + action_dim, 50)
            self.prediction = mlp(50, width, 50)
            self.score = nn.Parameter(torch.rand(50, 50))
            self.track(prediction=0.05)
            trained += [self.projection, self.prediction, self.score]
        self.aux_optimizer = adam(1e-4, *trained)

    def auxiliary_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        latent = gaussian(self.stochastic(self.encoder(batch["pixels"]))).rsample()
        following = gaussian(self.targets.stochastic(self.targets.encoder(batch["next_pixels"])))
        inputs = torch.cat([latent, batch["action"]], -1)
        loss = 0
        if self.without != "infonce":
            queries = self.prediction(self.projection(inputs))
            terms = infonce(queries, self.score, self.targets.prediction(following.rsample()))
            loss += terms.mean()
            if self.without != "reward":
                batch["reward"] = batch["reward"] + 0.001 * terms.detach()
        if self.without != "kl":
            loss += 0.1 * kl_divergence(following, gaussian(self.transition(inputs))).sum(-1).mean()
        step(self.aux_optimizer, loss)
        return {"aux": loss}
