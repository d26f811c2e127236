"""ROTOC's loss: two lower bounds on the total correlation of a rollout."""

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torch.nn import functional as F

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules import heads, mlp
from rotoc_torchrl.objectives.bounds import bilinear_infonce, gaussian_kl
from rotoc_torchrl.objectives.momentum import MomentumEncoderLoss


class ROTOCLoss(MomentumEncoderLoss):
    """The auxiliary loss of "Rollout Total Correlation for Deep Reinforcement Learning" (Eq. 7).

    For each transition, with `m` marking a momentum copy:

        z ~ g(φ(s)),  z' ~ g_m(φ_m(s'))
        loss_infonce = InfoNCE(f(d(z, a)), f_m(z'))
        loss_kl      = kl_weight · KL(g_m(φ_m(s')) ‖ q(z, a))

    The batch may have any shape, usually `[B, L]` chunks; all its transitions are each other's
    negatives. The call writes each transition's InfoNCE loss to `("next", "intrinsic_reward")`,
    detached and unscaled. It also returns the detached metrics `infonce`, `infonce_chance` and
    `kl`. `SoftUpdate(loss, tau=0.05)` moves φ_m, g_m and f_m.

    With a `horizon` of k, the last batch dimension is time, within one episode. z is also rolled
    through q along the actions, and each s' is predicted from up to k steps before it. Its loss is
    the mean over those horizons. The reward and the metrics stay those of one step.

    Args:
        encoder: φ, any TensorDict module with one out key. It is trained in place.
        feature_dim: the size of the encoder's output.
        action_dim: the size of an action.
        latent_dim: the size of z.
        hidden_dim: the width of g, q and f.
        horizon: how many steps ahead to predict. 1 is the paper's loss.
        kl_weight: the paper's α. At 0 the term is left out, and at horizon 1 so is q.
        infonce_weight: at 0 the term, its heads and the intrinsic reward are left out.
        reward_weight: above 0, `loss_reward` is this times the squared error of predicting
            `("next", "reward")` from z and the action, at every horizon. Not in the paper.
        gaussian_head: how g and q turn outputs into a mean and a standard deviation.
            `"softplus"` starts faster, but can settle on a part of the state.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> from tensordict.nn import TensorDictModule
        >>> from torchrl.objectives import SoftUpdate
        >>> encoder = TensorDictModule(torch.nn.Linear(7, 5), ["observation"], ["features"])
        >>> loss = ROTOCLoss(encoder, feature_dim=5, action_dim=2)
        >>> momentum = SoftUpdate(loss, tau=0.05)
        >>> chunks = TensorDict(
        ...     observation=torch.randn(8, 2, 7),
        ...     action=torch.randn(8, 2, 2),
        ...     next={"observation": torch.randn(8, 2, 7)},
        ...     batch_size=[8, 2],
        ... )
        >>> out = loss(chunks)
        >>> (out["loss_infonce"] + out["loss_kl"]).backward()
        >>> momentum.step()
        >>> chunks["next", "intrinsic_reward"].shape
        torch.Size([8, 2, 1])
    """

    stochastic_encoder: TensorDictModule
    stochastic_encoder_params: TensorDictParams
    target_stochastic_encoder_params: TensorDictParams
    prediction_head: TensorDictModule
    prediction_head_params: TensorDictParams
    target_prediction_head_params: TensorDictParams

    def __init__(
        self,
        encoder: TensorDictModuleBase,
        feature_dim: int,
        action_dim: int,
        *,
        latent_dim: int = 50,
        hidden_dim: int = 1024,
        horizon: int = 1,
        kl_weight: float = 0.1,
        infonce_weight: float = 1.0,
        reward_weight: float = 0.0,
        gaussian_head: heads.GaussianKind = "layernorm_exp",
        reduction: str = "mean",
    ) -> None:
        super().__init__(encoder, reduction=reduction)
        if min(kl_weight, infonce_weight, reward_weight) < 0 or not (kl_weight or infonce_weight):
            raise RotocError(
                "the weights must be at least 0, and kl_weight or infonce_weight above 0"
            )
        if horizon < 1:
            raise RotocError(f"horizon must be at least 1, got {horizon}")
        self.horizon = horizon
        self.feature_dim = feature_dim
        self.action_dim = action_dim
        self.kl_weight = kl_weight
        self.infonce_weight = infonce_weight
        self.reward_weight = reward_weight
        self.writes_reward = bool(infonce_weight)

        def head() -> nn.Module:
            return heads.GaussianHead(latent_dim, gaussian_head)

        device = self._default_device
        stochastic = heads.make_stochastic_encoder(feature_dim, latent_dim, hidden_dim, head())
        self.convert_to_functional(
            stochastic.to(device), "stochastic_encoder", create_target_params=True
        )
        if kl_weight or horizon > 1:
            transition = heads.make_transition_model(latent_dim, action_dim, hidden_dim, head())
            self.transition_model = transition.to(device)
        if infonce_weight:
            self.projection_head = heads.make_projection_head(latent_dim, action_dim).to(device)
            prediction = heads.make_prediction_head(latent_dim, hidden_dim)
            self.convert_to_functional(
                prediction.to(device), "prediction_head", create_target_params=True
            )
            self.score_weight = nn.Parameter(torch.rand(latent_dim, latent_dim).to(device))
        if reward_weight:
            self.reward_head = mlp(latent_dim + action_dim, hidden_dim, 1).to(device)

    @property
    def in_keys(self) -> list[NestedKey]:
        return [*super().in_keys, *[("next", self.tensor_keys.reward)] * bool(self.reward_weight)]

    @property
    def out_keys(self) -> list[str]:
        metrics = ["infonce", "infonce_chance"] * bool(self.infonce_weight)
        losses = ["loss_infonce", "loss_kl", *["loss_reward"] * bool(self.reward_weight)]
        return [*losses, *metrics, *["kl"] * bool(self.kl_weight)]

    def feature_loss(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The loss, from online features at the root and target features under `"next"`."""
        features, action, next_features = self._read_transitions(tensordict)
        if self.horizon > (tensordict.batch_size[-1] if tensordict.ndim > 1 else 1):
            raise RotocError(
                f"horizon={self.horizon} needs chunks [B, L] with an L of at least that, "
                f"got a batch of {list(tensordict.batch_size)}"
            )
        latent = heads.sample(*self._call("stochastic_encoder", features))
        next_loc, next_scale = self._call("target_stochastic_encoder", next_features)
        ahead = TensorDict(
            action=action, loc=next_loc, scale=next_scale, batch_size=tensordict.batch_size
        )
        if self.infonce_weight:
            ahead["key"] = self._call("target_prediction_head", heads.sample(next_loc, next_scale))
        if self.reward_weight:
            ahead["reward"] = self._read(tensordict, ("next", self.tensor_keys.reward), 1)
        zeros = features.new_zeros(tensordict.batch_size)
        if (valid := self._valid(tensordict, zeros)) is not None:
            ahead["valid"] = valid
        infonces, kls, errors = self._terms(latent, ahead)

        metrics = {}
        if infonces:
            self._write_reward(tensordict, infonces[0])
            pool = torch.ones_like(infonces[0]) if valid is None else valid.to(infonces[0].dtype)
            metrics["infonce"] = self._metric(infonces[0], tensordict)
            metrics["infonce_chance"] = pool.sum().log()
        if kls:
            metrics["kl"] = self._metric(kls[0], tensordict)
        if errors:
            error = self.reward_weight * _mean_over_horizons(errors)
            metrics["loss_reward"] = self._reduce_loss(error, tensordict)
        infonce, kl = (_mean_over_horizons(each) if each else zeros for each in (infonces, kls))
        return TensorDict(
            loss_infonce=self._reduce_loss(self.infonce_weight * infonce, tensordict),
            loss_kl=self._reduce_loss(self.kl_weight * kl, tensordict),
            **metrics,
        )

    def _terms(self, latent: Tensor, ahead: TensorDictBase) -> tuple[list[Tensor], ...]:
        """Each loss at each horizon h, for the last L − h + 1 transitions of each chunk."""
        infonces, kls, errors = [], [], []
        for remaining in reversed(range(self.horizon)):
            action, valid = ahead["action"], ahead.get("valid", None)
            if self.infonce_weight:
                queries = self._call("prediction_head", self.projection_head.module(latent, action))
                infonces.append(bilinear_infonce(queries, ahead["key"], self.score_weight, valid))
            if self.kl_weight or remaining:
                predicted = self.transition_model.module(latent, action)
            if self.kl_weight:
                kls.append(gaussian_kl(ahead["loc"], ahead["scale"], *predicted))
            if self.reward_weight:
                errors.append((self.reward_head(latent, action) - ahead["reward"]).square()[..., 0])
            if remaining:
                # Each predicted latent stands in for the encoded one of the following transition.
                latent, ahead = heads.sample(*predicted)[..., :-1, :], ahead[..., 1:]
        return infonces, kls, errors


def _mean_over_horizons(losses: list[Tensor]) -> Tensor:
    """Each transition's mean over the horizons that reach it, which are fewer early in a chunk."""
    if len(losses) == 1:
        return losses[0]
    total = torch.stack([F.pad(loss, (lag, 0)) for lag, loss in enumerate(losses)]).sum(0)
    counts = torch.arange(1, total.shape[-1] + 1, device=total.device).clamp(max=len(losses))
    return total / counts
