"""Score an agent of your own under the backgrounds, and put it into a report."""

import argparse
import csv
from pathlib import Path

from tensordict.nn import TensorDictModule

from rotoc_torchrl import evaluate
from rotoc_torchrl.analysis.report import write_report

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--videos", help="clips, to add the video setting")
parser.add_argument("--episodes", type=int, default=10)
parser.add_argument("--runs", nargs="*", default=[], help="runs to compare with")
parser.add_argument("--out", type=Path, default=Path("reports/own_agent"))
args = parser.parse_args()


def push_towards_the_darker_half(pixels):
    """Your agent goes here: uint8 [9, 84, 84] in, an action in [-1, 1] out."""
    left, right = pixels[-3].float().chunk(2, -1)
    return (left.mean() - right.mean()).tanh().unsqueeze(-1)


policy = TensorDictModule(push_towards_the_darker_half, ["pixels"], ["action"])
settings = {"standard": None, "noise": None} | ({"video": args.videos} if args.videos else {})

args.out.mkdir(parents=True, exist_ok=True)
with open(args.out / "my_agent.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["algorithm", "task", "setting", "seed", "step", "return"])
    for setting, videos in settings.items():
        returns = evaluate(
            policy, "cartpole_swingup", setting, videos=videos, episodes=args.episodes
        )
        writer.writerows(["my_agent", "cartpole_swingup", setting, 0, 0, r] for r in returns)

write_report([args.out / "my_agent.csv", *args.runs], args.out)
print(f"Wrote {args.out / 'index.html'}.")
