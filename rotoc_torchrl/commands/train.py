from argparse import Namespace

import yaml

from rotoc_torchrl.commands import arguments
from rotoc_torchrl.training.compose import compose_config


def run(words: list[str], flags: Namespace) -> None:
    overrides = arguments.overrides(words, flags)
    if flags.multirun and not flags.show:
        from rotoc_torchrl.training.sweep import expand, launch

        launch(*expand(overrides, flags.config_dir))
        return
    config = compose_config(overrides, flags.config_dir)
    if flags.show:
        print(yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True), end="")
        return
    # Imported late, so that a mistyped key is reported before torch has loaded.
    from rotoc_torchrl.training.process import tune_allocator
    from rotoc_torchrl.training.run import train

    tune_allocator()
    train(config)
