"""Transparent huge pages for torch's large CPU tensors. This module must not import torch."""

import os


def use_huge_pages() -> None:
    """Spare the convolutions most of their address translations, here and in child processes.

    torch reads the variable when it makes its first tensor, which importing tensordict does.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
