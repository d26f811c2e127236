"""Each measure beside its baseline, on this machine: python -m benchmarks.speed [NAME ...]

Every timing runs in a process of its own, so that the baseline keeps the stock allocator.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from benchmarks import workloads
from rotoc_torchrl.training.building import pick_device
from rotoc_torchrl.training.provenance import hardware

# name: (what is timed, ours, the baseline, the workloads' arguments)
ROWS = {
    "update": ("ROTOC update", workloads.update, workloads.plain_update, ()),
    "step": ("whole training step", workloads.training_step, workloads.plain_training_step, ()),
    **{
        f"env-{task}-{setting}": (
            f"`make_env` step, {task}, {setting}",
            workloads.env_step,
            workloads.stock_env_step,
            (task, setting),
        )
        for task in ("cartpole_swingup", "cheetah_run")
        for setting in ("standard", "noise", "video")
    },
    "noise": ("noise on one frame", workloads.background, workloads.plain_background, ("noise",)),
    "video": ("video on one frame", workloads.background, workloads.plain_background, ("video",)),
    **{
        f"draw-{rows}": (
            f"256 chunks of 8 x 8 frames from {rows:,} rows",
            workloads.draw,
            workloads.stock_draw,
            (rows,),
        )
        for rows in (1000, 1_000_000)
    },
}


def seconds(workload: Callable, device: str, arguments: tuple, budget: float) -> float:
    """The median time of a call, over at least three pairs: the actor steps on every second one."""
    call = workload(pick_device(device), *arguments)
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < budget:
        began = time.perf_counter()
        call()
        call()
        if pick_device(device).type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:]) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"prefixes of: {', '.join(ROWS)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=1.0, help="the least time per measure")
    args = parser.parse_args()

    def measure(workload: Callable, arguments: tuple = ()) -> float:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(seconds, workload, args.device, arguments, args.seconds).result()

    print(f"{hardware(pick_device(args.device))}, torch {torch.__version__}\n")
    print("| What | Ours (ms) | Baseline (ms) | Ratio |\n| --- | --- | --- | --- |")
    for name, (title, ours, baseline, arguments) in ROWS.items():
        if not args.names or name.startswith(tuple(args.names)):
            mine, theirs = measure(ours, arguments), measure(baseline, arguments)
            print(
                f"| {title} | {1e3 * mine:.4g} | {1e3 * theirs:.4g} | {theirs / mine:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
