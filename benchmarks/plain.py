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


def gaussian(outputs: Tensor) -> Normal:
    loc, raw = outputs.chunk(2, -1)
    return Normal(loc, F.softplus(raw) + 0.1)


def random_shift(images: Tensor, pad: int = 4) -> Tensor:
    size = images.shape[-1]
    padded = F.pad(images.flatten(0, -4).float(), [pad] * 4, mode="replicate")
    offsets = torch.randint(2 * pad + 1, (len(padded), 2)).tolist()
    crops = [
        image[:, y : y + size, x : x + size] for image, (y, x) in zip(padded, offsets, strict=True)
    ]
    return torch.stack(crops).view(images.shape)


class Encoder(nn.Module):
    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            [nn.Conv2d(9, 32, 3, 2), *(nn.Conv2d(32, 32, 3) for _ in range(3))]
        )
        self.size = 32 * ((image_size - 3) // 2 - 5) ** 2
        self.trunk = nn.Sequential(nn.Linear(self.size, 50), nn.LayerNorm(50))

    def convolve(self, pixels: Tensor) -> Tensor:
        x = pixels.flatten(0, -4) / 255
        for conv in self.convs:
            x = F.relu(conv(x))
        return x.reshape(*pixels.shape[:-3], -1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.trunk(self.convolve(pixels))


class PlainROTOC(nn.Module):
    def __init__(self, action_dim: int = 1, image_size: int = 84, width: int = 1024) -> None:
        super().__init__()
        self.action_dim = action_dim
        self.encoder = Encoder(image_size)
        self.stochastic = mlp(50, width, 100)
        self.transition = mlp(50 + action_dim, width, width, 100)
        self.projection = mlp(50 + action_dim, 50)
        self.prediction = mlp(50, width, 50)
        self.score = nn.Parameter(torch.rand(50, 50))
        self.actor_trunk = nn.Sequential(nn.Linear(self.encoder.size, 50), nn.LayerNorm(50))
        self.actor = mlp(50, width, width, 2 * action_dim)
        self.critics = nn.ModuleList(mlp(50 + action_dim, width, width, 1) for _ in range(2))
        self.log_alpha = nn.Parameter(torch.tensor(math.log(0.1)))
        self.rates = {"encoder": 0.05, "stochastic": 0.05, "prediction": 0.05, "critics": 0.01}
        self.targets = nn.ModuleDict({n: copy.deepcopy(getattr(self, n)) for n in self.rates})
        self.targets.requires_grad_(False)

        def adam(lr: float, *modules: nn.Module) -> torch.optim.Adam:
            return torch.optim.Adam(nn.ModuleList(modules).parameters(), lr)

        heads = (self.stochastic, self.transition, self.projection, self.prediction)
        self.aux_optimizer = adam(1e-4, self.encoder, *heads)
        self.aux_optimizer.add_param_group({"params": [self.score]})
        self.critic_optimizer = adam(1e-3, self.encoder, self.critics)
        self.actor_optimizer = adam(1e-3, self.actor_trunk, self.actor)
        self.alpha_optimizer = torch.optim.Adam([self.log_alpha], 1e-3)

    def act(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.actor_trunk(self.encoder.convolve(pixels).detach())
        loc, raw = self.actor(features).chunk(2, -1)
        normal = Normal(loc, (-10 + 6 * (raw.tanh() + 1)).exp())
        sample = normal.rsample()
        action = sample.tanh()
        return action, (normal.log_prob(sample) - (1 - action**2 + 1e-6).log()).sum(
            -1, keepdim=True
        )

    def aux_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        latent = gaussian(self.stochastic(self.encoder(batch["pixels"]))).rsample()
        following = gaussian(self.targets.stochastic(self.targets.encoder(batch["next_pixels"])))
        inputs = torch.cat([latent, batch["action"]], -1)
        queries = self.prediction(self.projection(inputs)).flatten(0, 1)
        keys = self.targets.prediction(following.rsample()).flatten(0, 1)
        labels = torch.arange(len(keys), device=keys.device)
        infonce = F.cross_entropy(queries @ self.score @ keys.T, labels, reduction="none")
        kl = kl_divergence(following, gaussian(self.transition(inputs))).sum(-1)
        return infonce.mean() + 0.1 * kl.mean(), infonce.detach().view_as(batch["reward"])

    def critic_loss(self, first: Batch) -> Tensor:
        with torch.no_grad():
            action, log_prob = self.act(first["next_pixels"])
            inputs = torch.cat([self.targets.encoder(first["next_pixels"]), action], -1)
            value = torch.min(*(critic(inputs) for critic in self.targets.critics))
            target = first["reward"] + 0.99 * (value - self.log_alpha.exp() * log_prob)
        inputs = torch.cat([self.encoder(first["pixels"]), first["action"]], -1)
        return F.mse_loss(self.critics[0](inputs), target) + F.mse_loss(
            self.critics[1](inputs), target
        )

    def actor_losses(self, first: Batch) -> tuple[Tensor, Tensor]:
        action, log_prob = self.act(first["pixels"])
        inputs = torch.cat([self.encoder(first["pixels"]).detach(), action], -1)
        value = torch.min(*(critic(inputs) for critic in self.critics))
        alpha = self.log_alpha.exp()
        shortfall = (-log_prob + self.action_dim).detach()
        return (alpha.detach() * log_prob - value).mean(), (alpha * shortfall).mean()

    def update(self, batch: Batch, index: int, pad: int = 4) -> dict[str, Tensor]:
        batch = batch | {
            key: random_shift(batch[key], pad) for key in ("pixels", "next_pixels") if pad
        }
        losses = {}
        losses["aux"], intrinsic = self.aux_loss(batch)
        step(self.aux_optimizer, losses["aux"])
        batch["reward"] = batch["reward"] + 0.001 * intrinsic
        first = {key: value[:, 0] for key, value in batch.items()}
        losses["critic"] = self.critic_loss(first)
        step(self.critic_optimizer, losses["critic"])
        if index % 2 == 0:
            losses["actor"], losses["alpha"] = self.actor_losses(first)
            step(self.actor_optimizer, losses["actor"])
            step(self.alpha_optimizer, losses["alpha"])
            for name, rate in self.rates.items():
                pairs = zip(
                    self.targets[name].parameters(), getattr(self, name).parameters(), strict=True
                )
                for target, online in pairs:
                    target.data.copy_(rate * online.data + (1 - rate) * target.data)
        return losses


def step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
