"""`ROTOCLoss` in a TorchRL loop of your own, beside a stock `TD3Loss`, from noisy pixels."""

import argparse

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.modules import AdditiveGaussianModule
from torchrl.objectives import SoftUpdate, TD3Loss

from rotoc_torchrl import ChunkSampler, RandomShift, ROTOCLoss, evaluate, make_env
from rotoc_torchrl.modules import Convolutions, PixelEncoder, make_qvalue, mlp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--decisions", type=int, default=10_000)
parser.add_argument("--warmup", type=int, default=500)
parser.add_argument("--episodes", type=int, default=10)
args = parser.parse_args()

torch.manual_seed(0)
protocol = {"task": "cartpole_swingup", "setting": "noise", "image_size": 64, "shadows": False}
env = make_env(**protocol, seed=0)
encoder = PixelEncoder(Convolutions((9, 64, 64), (2, 2, 2, 1), centre=True, init="orthogonal"))
actor = TensorDictModule(mlp(50, 256, 256, 1).append(nn.Tanh()), ["features"], ["action"])

# The encoder stays outside TD3Loss, which would copy it for each Q-function.
td3 = TD3Loss(actor, [make_qvalue(50, 1, 256) for _ in range(2)], action_spec=env.action_spec)
td3.make_value_estimator(gamma=0.95)
rotoc = ROTOCLoss(encoder, feature_dim=50, action_dim=1, hidden_dim=256)
targets = [SoftUpdate(td3, tau=0.02), SoftUpdate(rotoc, tau=0.05)]
rotoc_optimizer = torch.optim.Adam(rotoc.parameters(), 5e-4)
critic_weights = [*td3.qvalue_network_params.parameters(), *encoder.parameters()]
critic_optimizer = torch.optim.Adam(critic_weights, 5e-4)
actor_optimizer = torch.optim.Adam(actor.parameters(), 1e-4)

buffer = TensorDictReplayBuffer(
    storage=LazyTensorStorage(args.decisions),
    sampler=ChunkSampler(length=2),
    batch_size=64 * 2,
    transform=RandomShift(pad=2),
)
policy = TensorDictSequential(encoder, actor)
noise = AdditiveGaussianModule(env.action_spec, sigma_init=0.3, sigma_end=0.3)
collector = Collector(
    env,
    TensorDictSequential(policy, noise),
    frames_per_batch=1,
    total_frames=args.decisions,
    init_random_frames=args.warmup,
    auto_register_policy_transforms=False,
)


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


for transition in collector:
    buffer.extend(transition.select("pixels", "action", "next", "collector"))
    if len(buffer) < args.warmup:
        continue
    chunks = buffer.sample()  # [64, 2]
    terms = rotoc(chunks)
    step(rotoc_optimizer, terms["loss_infonce"] + terms["loss_kl"])

    first = encoder(chunks[:, 0])
    first["next", "reward"] += 0.001 * first["next", "intrinsic_reward"]
    first["next", "features"] = rotoc.target_features(first["next"])
    step(critic_optimizer, td3.value_loss(first)[0])
    step(actor_optimizer, td3.actor_loss(first.detach())[0])
    for target in targets:
        target.step()
    if len(buffer) % 250 == 0:
        print(f"decision {len(buffer)}: InfoNCE {terms['infonce']:.2f}")

collector.shutdown()
print("returns:", evaluate(policy, **protocol, episodes=args.episodes))
