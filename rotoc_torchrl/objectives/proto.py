"""Proto-RL (Yarats et al., 2021): prototypes, and an entropy reward measured with them."""

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn import functional as F

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules.layers import mlp
from rotoc_torchrl.objectives.momentum import MomentumEncoderLoss


def sinkhorn(logits: Tensor, iterations: int = 3) -> Tensor:
    """Soft assignments `[N, K]` of N samples to K prototypes that use the prototypes evenly.

    Starting from exp(logits), each iteration equalises the prototypes' mass and then the samples'.
    Every row of the result sums to 1.
    """
    for _ in range(iterations):
        logits = logits.log_softmax(0).log_softmax(1)
    return logits.exp()


class ProtoLoss(MomentumEncoderLoss):
    """Predict, from s, the prototypes that s' is assigned to.

        u = unit(predictor(φ(s))),  v = unit(φ_m(s'))
        loss_proto = −Σ_k sg sinkhorn(C v / T)_k · log softmax(C u / T)_k

    `entropy_reward` is separate from the loss, since it runs at another pace and fills a queue.
    """

    queue: Tensor

    def __init__(
        self,
        encoder: TensorDictModuleBase,
        feature_dim: int = 128,
        *,
        hidden_dim: int = 512,
        prototypes: int = 512,
        temperature: float = 0.1,
        queue_size: int = 2048,
        neighbour: int = 3,
        reduction: str = "mean",
    ) -> None:
        super().__init__(encoder, reduction=reduction)
        if queue_size < max(prototypes, neighbour):
            raise RotocError("queue_size must be at least the number of prototypes, and neighbour")
        self.feature_dim = feature_dim
        self.temperature = temperature
        self.neighbour = neighbour
        with self._default_device:
            self.predictor = mlp(feature_dim, hidden_dim, feature_dim)
            self.prototypes = nn.Parameter(
                nn.init.orthogonal_(torch.empty(prototypes, feature_dim))
            )
            self.register_buffer("queue", torch.zeros(queue_size, feature_dim))
        self.normalise_prototypes()

    def feature_loss(self, tensordict: TensorDictBase) -> TensorDictBase:
        features = self._read(tensordict, self.feature_key, self.feature_dim)
        next_features = self._read(tensordict, ("next", self.feature_key), self.feature_dim)
        predicted = self._scores(self.predictor(features)) / self.temperature
        with torch.no_grad():
            assigned = sinkhorn(self._scores(next_features) / self.temperature)
        loss = -(assigned * predicted.log_softmax(-1)).sum(-1).reshape(tensordict.batch_size)
        return TensorDict(loss_proto=self._reduce_loss(loss, tensordict))

    @torch.no_grad()
    def entropy_reward(self, next_features: Tensor) -> Tensor:
        """Each state's distance to its k-th nearest in the queue: `[..., D]` to `[..., 1]`.

        First every prototype draws one state of the batch, by a softmax over its cosine scores,
        and the draws push the oldest entries out of the queue.
        """
        states = F.normalize(next_features.reshape(-1, self.feature_dim), dim=-1)
        drawn = self._scores(states).T.softmax(-1).multinomial(1).squeeze(-1)
        self.queue.copy_(torch.cat([self.queue[len(drawn) :], states[drawn]]))
        # The matrix product finds the neighbour; its distance is then taken exactly.
        nearest = torch.cdist(states, self.queue).topk(self.neighbour, largest=False).indices[:, -1]
        distance = (states - self.queue[nearest]).norm(dim=-1)
        return distance.reshape(*next_features.shape[:-1], 1)

    def normalise_prototypes(self) -> None:
        """Put the prototypes back on the unit sphere. Call it after each optimiser step."""
        self.prototypes.data.copy_(F.normalize(self.prototypes.data, dim=-1))

    def _scores(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors.reshape(-1, self.feature_dim), dim=-1) @ self.prototypes.T
