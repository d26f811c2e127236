"""Dynamic Bottleneck (Bai et al., 2021), shaped as in the ROTOC paper's B.7."""

import math

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import nn

from rotoc_torchrl.modules import heads
from rotoc_torchrl.modules.layers import linear, mlp
from rotoc_torchrl.objectives.bounds import bilinear_infonce, gaussian_kl
from rotoc_torchrl.objectives.momentum import MomentumEncoderLoss


class DBLoss(MomentumEncoderLoss):
    """Compress (c, a) into a z that still predicts the next features c' = φ_m(s').

        z ~ p(z | c, a),  ĉ ~ h(· | z)
        loss_kl         = kl_weight · KL(p(z | c, a) ‖ N(0, I))
        loss_prediction = −prediction_weight · log h(c' | z)
        loss_infonce    = infonce_weight · InfoNCE(P(ĉ), P_m(c'))

    The KL of each transition is written to `("next", "intrinsic_reward")`.
    """

    writes_reward = True

    projector: TensorDictModule
    projector_params: TensorDictParams
    target_projector_params: TensorDictParams

    def __init__(
        self,
        encoder: TensorDictModuleBase,
        feature_dim: int,
        action_dim: int,
        *,
        latent_dim: int = 50,
        hidden_dim: int = 1024,
        projection_dim: int = 128,
        kl_weight: float = 0.001,
        prediction_weight: float = 0.1,
        infonce_weight: float = 0.1,
        reduction: str = "mean",
    ) -> None:
        super().__init__(encoder, reduction=reduction)
        self.feature_dim = feature_dim
        self.action_dim = action_dim
        self.term_weights = {
            "kl": kl_weight,
            "prediction": prediction_weight,
            "infonce": infonce_weight,
        }
        with self._default_device:
            self.posterior = mlp(feature_dim + action_dim, hidden_dim, hidden_dim, 2 * latent_dim)
            self.posterior.append(heads.GaussianHead(latent_dim))
            self.predictor = mlp(latent_dim, hidden_dim, hidden_dim, 2 * feature_dim)
            self.predictor.append(heads.GaussianHead(feature_dim))
            projector = nn.Sequential(
                linear(feature_dim, hidden_dim),
                nn.LayerNorm(hidden_dim),
                nn.ReLU(),
                linear(hidden_dim, projection_dim),
                nn.LayerNorm(projection_dim),
            )
            self.score_weight = nn.Parameter(torch.rand(projection_dim, projection_dim))
        self.convert_to_functional(
            TensorDictModule(projector, ["features"], ["projection"]),
            "projector",
            create_target_params=True,
        )

    def feature_loss(self, tensordict: TensorDictBase) -> TensorDictBase:
        features, action, next_features = self._read_transitions(tensordict)

        loc, scale = self.posterior(features, action)
        kl = gaussian_kl(loc, scale, torch.zeros_like(loc), torch.ones_like(scale))
        next_loc, next_scale = self.predictor(heads.sample(loc, scale))
        error = (next_features - next_loc) / next_scale
        prediction = (error.square() / 2 + next_scale.log() + math.log(2 * math.pi) / 2).sum(-1)
        queries = self._call("projector", heads.sample(next_loc, next_scale))
        keys = self._call("target_projector", next_features)
        infonce = bilinear_infonce(queries, keys, self.score_weight, self._valid(tensordict, kl))

        self._write_reward(tensordict, kl)
        out = TensorDict()
        for name, term in {"kl": kl, "prediction": prediction, "infonce": infonce}.items():
            out[f"loss_{name}"] = self._reduce_loss(self.term_weights[name] * term, tensordict)
            out[name] = self._metric(term, tensordict)
        return out
