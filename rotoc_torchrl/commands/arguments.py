"""Reading `RUN ... key=value ...` from a command line."""

import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rotoc_torchrl.errors import RotocError


def split(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The plain words, and the `key=value` ones. A path that exists is a plain word."""
    plain, options = [], {}
    for word in words:
        if (option := re.fullmatch(r"([\w.]+)=(.*)", word)) and not Path(word[:255]).exists():
            options[option[1]] = option[2]
        else:
            plain.append(word)
    return plain, options


def one_run(paths: Sequence[str]) -> str:
    if len(paths) != 1:
        raise RotocError(f"expected one run folder, got {len(paths)}")
    return paths[0]


def overrides(words: Sequence[str], flags: Namespace) -> list[str]:
    """The settings of `--config`, less those that the command line sets again."""
    from rotoc_torchrl.training.compose import key_of, read_overrides

    stored = read_overrides(Path(flags.config), flags.config_dir) if flags.config else []
    typed = set(map(key_of, words))
    return [*(item for item in stored if key_of(item) not in typed), *words]
