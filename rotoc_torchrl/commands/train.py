from argparse import Namespace

import yaml

from rotoc_torchrl.commands import arguments
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training.compose import compose_config, key_of
from rotoc_torchrl.training.config import RunConfig


def run(words: list[str], flags: Namespace) -> None:
    overrides = arguments.overrides(words, flags)
    if flags.multirun:
        from rotoc_torchrl.training.sweep import expand, launch

        configs, launcher = expand(overrides, flags.config_dir)
        if flags.show:
            show(*configs)
        else:
            launch(configs, launcher)
        return
    if any(key_of(item).startswith(("hydra/launcher", "hydra.launcher")) for item in overrides):
        raise RotocError("only a sweep has a launcher: add -m")
    config = compose_config(overrides, flags.config_dir)
    if flags.show:
        show(config)
        return
    # Imported late, so that a mistyped key is reported before torch has loaded.
    from rotoc_torchrl.training.process import tune_allocator
    from rotoc_torchrl.training.run import train

    tune_allocator()
    train(config)


def show(*configs: RunConfig) -> None:
    documents = [config.model_dump() for config in configs]
    print(yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True), end="")
