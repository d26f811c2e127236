import os
from pathlib import Path

import pytest

from rotoc_torchrl.huge_pages import use_huge_pages
from tests.helpers import finish, start

# `hg` is the kernel's flag for memory that was advised to use huge pages.
COMMAND_THEN_A_TENSOR = """
import os
os.environ.pop("THP_MEM_ALLOC_ENABLE", None)
from rotoc_torchrl.cli import main
main(["train", "--show"])
import tensordict, torch
advised = lambda: open("/proc/self/smaps").read().count(" hg")
before = advised()
tensor = torch.empty(2**24)
assert advised() == before + 1
"""


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no THP")
def test_a_command_gives_large_tensors_huge_pages():
    finish(start("-c", COMMAND_THEN_A_TENSOR))


def test_a_user_can_turn_huge_pages_off(monkeypatch):
    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", "0")
    use_huge_pages()
    assert os.environ["THP_MEM_ALLOC_ENABLE"] == "0"
