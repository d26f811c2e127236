"""Recorded and compiled updates are the updates as written."""

from contextlib import nullcontext

import pytest
import torch

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.training import building
from rotoc_torchrl.training.cost import random_chunks
from rotoc_torchrl.training.updater import Updater, _on_gpu, record
from tests.helpers import (
    DISTINCT,
    SMOKE,
    TOY,
    assert_same_run,
    make_agent,
    refusal,
    smoke_run,
)


def four_updates(algorithm, compiler):
    agent = make_agent(f"algorithm={algorithm}", "preset=smoke")
    updater = Updater(agent, compiler)
    metrics = [updater(random_chunks(4, agent.context), index) for index in range(4)]
    kept = [{name: value.detach().clone() for name, value in each.items()} for each in metrics]
    return kept, agent.weights()


@pytest.mark.parametrize("algorithm", DISTINCT)
def test_a_whole_update_compiles_as_one_graph_and_gives_the_same(algorithm):
    graphs = []

    def compiler(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled, eager = four_updates(algorithm, compiler), four_updates(algorithm, None)
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)
    assert len(graphs) == (1 if algorithm in ("drqv2", "plan2explore") else 2)


def test_weights_and_their_aliases_survive_the_compilers_rewrite():
    torch.testing.assert_close(
        four_updates("sac", "aot_eager"), four_updates("sac", None), rtol=1e-3, atol=1e-4
    )


def test_a_compiled_run_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "COMPILER", "eager")
    overrides = [*TOY, "algorithm=drqv2", "compile=true", "eval_every=80"]
    smoke_run(tmp_path / "resumed", *overrides, "steps=240")
    resumed = smoke_run(tmp_path / "resumed", *overrides)
    assert_same_run(resumed, smoke_run(tmp_path / "straight", *overrides))


def test_an_update_that_reads_a_number_is_not_recorded(monkeypatch):
    agent = make_agent("preset=smoke")
    monkeypatch.setattr(agent, "update", lambda chunks, index: chunks["action"].sum().item())
    with pytest.raises(ValueError, match=r"cannot record ROTOCAgent\.update"):
        record(agent, random_chunks(4, agent.context), 0)


def test_an_agent_must_say_how_its_updates_repeat():
    with pytest.raises(ValueError, match="no period"):
        Updater(Agent(None, None), "eager")


def test_tf32_is_on_for_a_gpus_update_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    with _on_gpu(torch.device("cuda"), torch.bfloat16):
        assert matmul.allow_tf32
    assert (matmul.allow_tf32, matmul.fp32_precision) == (False, before)


def test_cuda_graphs_need_a_gpu(tmp_path, capsys):
    run = tmp_path / "run"
    assert "needs a GPU" in refusal(capsys, "train", *SMOKE, f"run_dir={run}", "cuda_graphs=true")
    assert not run.exists()


def test_compile_needs_a_compiler(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    message = refusal(capsys, "train", *SMOKE, f"run_dir={tmp_path}", "compile=true")
    assert "no-such-compiler" in message
