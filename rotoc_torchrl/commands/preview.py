from argparse import Namespace
from contextlib import closing
from pathlib import Path

import torch

from rotoc_torchrl.commands import arguments
from rotoc_torchrl.training import building, media
from rotoc_torchrl.training.compose import compose_config

COLUMNS = 6


def run(words: list[str], flags: Namespace) -> None:
    outs = [word.removeprefix("out=") for word in words if word.startswith("out=")]
    out = Path(outs[-1] if outs else "preview.png").expanduser()
    media.require_suffix(out, (".png", *media.CLIP_SUFFIXES))
    settings = [word for word in words if not word.startswith("out=")]
    config = compose_config(arguments.overrides(settings, flags), flags.config_dir)

    torch.manual_seed(config.seed)
    with closing(building.build_env(config, building.pick_device(config.device))) as env:
        # Columns are stacks, oldest frame on top, from across a random episode.
        stacks = env.rollout(config.episode_length)["pixels"].unflatten(1, (-1, 3))
    if out.suffix.lower() == ".png":
        shown = stacks[torch.linspace(0, len(stacks) - 1, COLUMNS).long()]
        media.write_grid(out, [row.unbind() for row in shown.unbind(1)])
    else:
        media.write_clip(out, stacks[:, -1].unbind())
    print(f"Wrote {out}.")
