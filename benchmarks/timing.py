"""Clocks, and the machine's own limit."""

import statistics
import time

import torch
from torch.utils.flop_counter import FlopCounterMode


def seconds(call, device, budget=1.0):
    """The median time of a call, over at least three pairs: the actor steps on every second one."""
    times = []
    while len(times) < 4 or sum(times[1:]) < budget:
        began = time.perf_counter()
        call()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:]) / 2


def flops(call):
    """The mean operations of a call in matrix products and convolutions, over a pair."""
    with FlopCounterMode(display=False) as counter:
        call()
        call()
    return counter.get_total_flops() / 2


def matmul_peak(device, precision="float32"):
    """FLOP/s of the fastest large matrix product that torch has here."""
    size = 8192 if device.type == "cuda" else 2048
    square = torch.randn(size, size, device=device, dtype=getattr(torch, precision))
    # cuDNN's float32 convolutions use TF32 unless told otherwise, so the peak must too.
    torch.backends.cuda.matmul.allow_tf32 = True
    calls = [lambda: square @ square]
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        # Convolutions run in oneDNN, which on AMD's processors is far ahead of MKL.
        blocked = square.to_mkldnn()
        calls.append(lambda: torch.nn.functional.linear(blocked, blocked))
    return 2 * size**3 / min(seconds(call, device) for call in calls)
