from argparse import Namespace
from pathlib import Path

from pydantic import PositiveInt

from rotoc_torchrl.commands import arguments
from rotoc_torchrl.schema import Schema
from rotoc_torchrl.training.export import export_policy
from rotoc_torchrl.training.loading import load_agent


class Options(Schema):
    out: Path = Path("policy.onnx")
    step: PositiveInt | None = None
    trust: bool = False


def run(words: list[str], flags: Namespace) -> None:
    paths, values = arguments.split(words)
    options = Options.parse(values)
    agent = load_agent(arguments.one_run(paths), step=options.step, trust=options.trust)
    export_policy(agent, options.out)
    print(f"Wrote {options.out}.")
