"""A stock `TD3Loss` from noisy pixels, in a TorchRL loop of your own, with `ROTOCLoss` or without.

All that ROTOC adds is under the two `if args.rotoc`. `rotoc report` reads the file of scores.
"""

import argparse
import csv
from pathlib import Path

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
parser.add_argument("--rotoc", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--decisions", type=int, default=25_000, help="of 8 simulator steps each")
parser.add_argument("--warmup", type=int, default=500)
parser.add_argument("--eval-every", type=int, default=2500)
parser.add_argument("--episodes", type=int, default=10)
parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
parser.add_argument("--out", type=Path, default=Path("runs"), help="the folder for the scores")
args = parser.parse_args()

torch.manual_seed(args.seed)
task, setting, algorithm = "cartpole_swingup", "noise", "td3_rotoc" if args.rotoc else "td3"
frames = {"image_size": 48, "supersample": 2, "shadows": False}
env = make_env(task, setting, seed=args.seed, **frames)
convolutions = Convolutions(
    (9, 48, 48), (2, 2, 2, 1), centre=True, init="orthogonal", dtype=getattr(torch, args.precision)
)
encoder = PixelEncoder(convolutions)
actor = TensorDictModule(mlp(50, 256, 256, 1).append(nn.Tanh()), ["features"], ["action"])

# The encoder stays outside TD3Loss, which would copy it for each Q-function.
td3 = TD3Loss(actor, [make_qvalue(50, 1, 256) for _ in range(2)], action_spec=env.action_spec)
td3.make_value_estimator(gamma=0.95)
targets = [SoftUpdate(td3, tau=0.1)]
critic_weights = [*td3.qvalue_network_params.parameters(), *encoder.parameters()]
critic_optimizer = torch.optim.Adam(critic_weights, 1e-3, fused=True)
actor_optimizer = torch.optim.Adam(actor.parameters(), 2e-4, fused=True)

if args.rotoc:
    rotoc = ROTOCLoss(encoder, feature_dim=50, action_dim=1, hidden_dim=256)
    rotoc_optimizer = torch.optim.Adam(rotoc.parameters(), 1e-3, fused=True)
    targets.append(SoftUpdate(rotoc, tau=0.05))

buffer = TensorDictReplayBuffer(
    storage=LazyTensorStorage(args.decisions),
    sampler=ChunkSampler(length=2),
    batch_size=64 * 2,
    transform=RandomShift(pad=1),
)
policy = TensorDictSequential(encoder, actor)
# With sigma_end=0.2, TD3 did not learn to swing up, even with ROTOC.
noise = AdditiveGaussianModule(env.action_spec, sigma_end=0.5, annealing_num_steps=5000)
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


def update(chunks, delayed):
    if args.rotoc:
        terms = rotoc(chunks)
        step(rotoc_optimizer, terms["loss_infonce"] + terms["loss_kl"])
        chunks["next", "reward"] += 0.001 * chunks["next", "intrinsic_reward"]

    first = encoder(chunks[:, 0])
    with torch.no_grad():
        encoder(first["next"])
    step(critic_optimizer, td3.value_loss(first)[0])
    if delayed:
        step(actor_optimizer, td3.actor_loss(first.detach())[0])
        for target in targets:
            target.step()


args.out.mkdir(parents=True, exist_ok=True)
scores = [("algorithm", "task", "setting", "seed", "step", "return")]
for decision, transition in enumerate(collector, start=1):
    buffer.extend(transition.select("pixels", "action", "next", "collector"))
    noise.step()
    if decision >= args.warmup:
        update(buffer.sample(), delayed=decision % 2 == 0)  # chunks [64, 2]
    if decision % args.eval_every == 0 or decision == args.decisions:
        returns = evaluate(policy, task, setting, episodes=args.episodes, seed=decision, **frames)
        print(f"decision {decision}, returns: {[round(r, 1) for r in returns]}", flush=True)
        scores += [(algorithm, task, setting, args.seed, 8 * decision, r) for r in returns]
        with (args.out / f"{algorithm}-seed{args.seed}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(scores)
collector.shutdown()
