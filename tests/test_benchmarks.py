"""The benchmarks' own arithmetic. No test here depends on a time."""

import pytest
from matplotlib.figure import Figure

from benchmarks import pages, runs, speed, timing, workloads
from rotoc_torchrl.training.cost import random_chunks
from tests.helpers import SMOKE, TOY, make_agent


def test_flops_of_a_small_batch_extend_to_a_larger_one(monkeypatch):
    small = ["algorithm=drqv2", "preset=smoke", "batch_size=7"]
    config, agent = workloads.compose_config(small), make_agent(*small)
    monkeypatch.setattr(workloads, "compose_config", lambda _: config)
    counted = timing.flops(lambda: agent.update(random_chunks(7, agent.context), 0))
    assert workloads.update_flops("drqv2") == counted > 0


def test_a_race_ends_at_its_goal():
    _, curve = runs.race(600, -100, *SMOKE, *TOY, "steps=1000000")
    assert min(curve) == 200
    assert max(curve) < 1000000


def test_settings_that_would_skew_a_ratio_are_refused():
    with pytest.raises(ValueError, match="batch_size=8"):
        speed.Table(["batch_size=8"])


def test_the_docs_tables_are_those_of_the_stored_curves(tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # Slow, and no part of a table.
    pages.write_reports(tmp_path)
    texts = [page.read_text("utf-8") for page in pages.PAGES]
    assert any(pages.SLOT.search(text) for text in texts)
    for text in texts:
        assert pages.with_tables(text, tmp_path) == text, "run python -m benchmarks.pages"
