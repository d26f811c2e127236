from argparse import Namespace

from rotoc_torchrl.analysis.probes import PROBES, ProbeOptions
from rotoc_torchrl.commands import arguments
from rotoc_torchrl.errors import RotocError, unknown
from rotoc_torchrl.training.process import tune_allocator


def run(words: list[str], flags: Namespace) -> None:
    paths, values = arguments.split(words)
    options = ProbeOptions.parse(values)
    if len(paths) < 2:
        raise RotocError(f"expected one of {', '.join(PROBES)}, and then run folders")
    name, *runs = paths
    if name not in PROBES:
        raise unknown("probe", name, PROBES)
    tune_allocator()
    PROBES[name](runs, options)
    print(f"Wrote {options.out}.")
