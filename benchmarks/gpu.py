"""Check and time the opt-in GPU path, in under ten minutes: python -m benchmarks.gpu

It exits with 1 if a check fails. With `device=cpu` it checks all but CUDA graphs and waits.
"""

import argparse
import signal
import sys
import time
from contextlib import contextmanager, nullcontext

import psutil
import torch
import torch._inductor.config

from benchmarks import speed
from rotoc_torchrl.errors import plain_errors
from rotoc_torchrl.training import building, cost
from rotoc_torchrl.training.compose import compose_config

LIMIT_SECONDS = 570
FAST = ["compile=true", "precision=bfloat16", "eval_workers=4"]


@contextmanager
def forbid_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def six_updates(config, device):
    torch.manual_seed(0)
    agent = building.build_agent(config, 1, device)
    updater = building.build_updater(config, agent, device)
    batches = [cost.random_chunks(16, agent.context).to(device) for _ in range(6)]
    history = []
    for index, chunks in enumerate(batches):
        # The first updates may wait for the GPU, while they record and compile.
        watched = device.type == "cuda" and index >= agent.period()
        with forbid_waiting() if watched else nullcontext():
            history.append({k: v.detach().clone() for k, v in updater(chunks, index).items()})
    return history


def check(overrides, device):
    """With the same noise, six fast updates of small networks give the losses of eager ones."""
    fast = compose_config([*overrides, "preset=smoke", "precision=float32"])
    eager = fast.replace(compile=False, cuda_graphs=False)
    with (
        torch._inductor.config.patch(fallback_random=True),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        found, expected = six_updates(fast, device), six_updates(eager, device)
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value, on top of the fast settings")
    given = parser.parse_args().overrides
    began = time.monotonic()
    device = building.pick_device(compose_config(["device=cuda", *given]).device)
    overrides = [*FAST, f"device={device}", f"cuda_graphs={device.type == 'cuda'}", *given]
    table = speed.Table(overrides, ["drqv2"])

    def out_of_time(*_):
        for child in psutil.Process().children(recursive=True):
            child.kill()
        sys.exit(f"Stopped after {LIMIT_SECONDS} s. Compiled code is cached: run it again.")

    signal.signal(signal.SIGALRM, out_of_time)
    signal.alarm(LIMIT_SECONDS)
    speed.apart(check, overrides, device)
    waits = ", and none waits for the GPU" if device.type == "cuda" else ""
    print(f"The fast updates equal the eager ones{waits}.\n")

    table.print_heading()
    for group in (table.step, table.updates, table.backgrounds):
        for row in group():
            speed.print_row(row)
    # The rest of the time goes to a real run, which shows whether the fast path learns.
    for row in table.run(limit=LIMIT_SECONDS - 10 - (time.monotonic() - began)):
        speed.print_row(row)


if __name__ == "__main__":
    with plain_errors():
        main()
