"""Taking an agent's updates: as they are written, or from a recording of them.

A recording lists the tensor operations of one whole update, with its backward passes and optimiser
steps. It holds no TensorDict and no branch, so `torch.compile` takes it as a single graph.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import CudaGraphModule
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.optim.adam import adam

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.agents.base import Metrics
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training.process import private_generators

CAPTURE_WARMUP = 2
# Reordering loops fails an assertion on an update's graph in torch 2.11, the latest tried on a GPU.
GPU_OPTIONS: dict[str, Any] = {"loop_ordering_after_fusion": False}


class Updater:
    """Takes update number `index` of `agent` on a batch of chunks.

    Args:
        compiler: a backend of `torch.compile`, to run the recordings through.
        cuda_graphs: launch each recording as one CUDA graph.
    """

    def __init__(self, agent: Agent, compiler: str | None = None, cuda_graphs: bool = False):
        self.agent, self.compiler, self.cuda_graphs = agent, compiler, cuda_graphs
        self._period = 0
        if compiler or cuda_graphs:
            self._period = agent.period()
        self._recordings: dict[int, Callable[..., Metrics]] = {}

    def __call__(self, chunks: TensorDictBase, index: int) -> Metrics:
        self.agent.schedule(index)
        device, dtype = chunks["action"].device, self.agent.context.conv_dtype
        with _on_gpu(device, dtype) if device.type == "cuda" else nullcontext():
            if not self._period:
                return self.agent.update(chunks, index)
            phase = index % self._period
            if phase not in self._recordings:
                self._recordings[phase] = self._prepare(chunks, phase, device)
            with torch.no_grad():
                return self._recordings[phase](*_leaves(chunks))

    def _prepare(
        self, chunks: TensorDictBase, phase: int, device: torch.device
    ) -> Callable[..., Metrics]:
        with _rehearsal(self.agent, device):
            recording = record(self.agent, chunks, phase)
            run: Callable[..., Metrics] = recording
            if self.compiler:
                run = torch.compile(
                    _make_compilable(recording),
                    backend=self.compiler,
                    fullgraph=True,
                    dynamic=False,
                    options=GPU_OPTIONS if device.type == "cuda" else None,
                )
            if self.cuda_graphs:
                run = CudaGraphModule(run, warmup=CAPTURE_WARMUP, device=device)
            with torch.no_grad():
                for _ in range(1 + CAPTURE_WARMUP * self.cuda_graphs):
                    run(*_leaves(chunks))
        return run


@contextmanager
def _on_gpu(device: torch.device, conv_dtype: torch.dtype) -> Iterator[None]:
    """Beside bfloat16 convolutions, the matrix products use tensor cores too, in TF32."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    switched = conv_dtype == torch.bfloat16 and before != "tf32"
    if switched:
        matmul.allow_tf32 = True
    try:
        # A CUDA graph is captured and replayed on the current GPU, wherever its tensors are.
        with torch.cuda.device(device):
            yield
    finally:
        if switched:
            matmul.allow_tf32 = False
            matmul.fp32_precision = before


def record(agent: Agent, chunks: TensorDictBase, index: int) -> fx.GraphModule:
    """Take two updates, and return the second as a graph that works on the agent's own tensors."""
    keys = list(chunks.keys(True, True))

    def update(*leaves: Tensor) -> Metrics:
        batch = TensorDict(dict(zip(keys, leaves, strict=True)), chunks.batch_size)
        return agent.update(batch, index)

    # Optimisers make their state on their first step, which must not be repeated.
    update(*_leaves(chunks))
    try:
        recording = make_fx(update)(*_leaves(chunks))
    except RuntimeError as error:
        raise RotocError(
            f"cannot record {type(agent).__name__}.update: {str(error).splitlines()[0]}"
        ) from error
    return recording


def _make_compilable(recording: fx.GraphModule) -> fx.GraphModule:
    """Rewrite the three things in a recording that `torch.compile` refuses."""
    tensors: dict[object, str] = {}
    for node in reversed(recording.graph.nodes):
        if getattr(node.target, "namespace", None) == "profiler":
            recording.graph.erase_node(node)
        elif node.target is torch.ops.aten._fused_adam_.default:
            node.target = _adam_step
        elif node.op == "get_attr":
            # A weight and its `.data` must be one input, since one is written and the other read.
            tensor = getattr(recording, node.target)
            place = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
            node.target = tensors.setdefault(place, node.target)
    recording.recompile()
    return recording


def _adam_step(*tensors: list[Tensor], **options: Any) -> None:
    """The call of torch's fused Adam kernel, passed on to its traceable Adam."""
    weights, gradients, means, squares, maxima, steps = tensors
    # The recording has counted this step already, and `adam` counts it again.
    steps = [step - 1 for step in steps]
    options |= {"foreach": weights[0].is_cuda, "capturable": True}
    adam(weights, gradients, means, squares, maxima, steps, **options)


def _leaves(chunks: TensorDictBase) -> list[Tensor]:
    return [leaf.clone(memory_format=torch.contiguous_format) for leaf in chunks.values(True, True)]


@contextmanager
def _rehearsal(agent: Agent, device: torch.device) -> Iterator[None]:
    """Undo the updates taken inside, in place, so that a resumed run equals a straight one."""
    weights = {name: tensor.clone() for name, tensor in agent.weights().items()}
    states = [optimizer.state for optimizer in agent.optimizers().values()]
    before = [{key: copy.deepcopy(each) for key, each in state.items()} for state in states]
    with private_generators(0, device):
        yield
    agent.load_weights(weights)
    for state, saved in zip(states, before, strict=True):
        for parameter, moments in state.items():
            for name, moment in moments.items():
                # Adam's state starts at zero.
                moment.copy_(saved[parameter][name] if parameter in saved else 0)
