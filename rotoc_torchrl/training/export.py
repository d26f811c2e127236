"""A policy as a file that runs without this package."""

import io
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.envs import ExplorationType, set_exploration_type

from rotoc_torchrl.agents import Agent
from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.training import files
from rotoc_torchrl.training.media import require_suffix


class _OnTensors(nn.Module):
    """`pixels` to `action`; a recurrent policy also takes and returns its memory."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.policy = agent.policy().requires_grad_(False)
        self.memory_keys = list(agent.memory())

    def forward(self, pixels: Tensor, *memory: Tensor) -> Tensor | tuple[Tensor, ...]:
        inputs = {"pixels": pixels, **dict(zip(self.memory_keys, memory, strict=True))}
        outputs = self.policy(TensorDict(inputs))
        if not memory:
            return outputs["action"]
        return outputs["action"], *(outputs[key] for key in self.memory_keys)


def export_policy(agent: Agent, path: Path) -> None:
    """Write the deterministic policy, for batches of any size, as `.onnx` or `.pt2`."""
    require_suffix(path, (".onnx", ".pt2"))
    as_onnx = path.suffix.lower() == ".onnx"
    if as_onnx and not (find_spec("onnx") and find_spec("onnxscript")):
        raise RotocError("ONNX export needs two more packages: pip install onnx onnxscript")

    memory = agent.memory()
    pixels = torch.zeros(2, *agent.context.observation_shape, dtype=torch.uint8)
    examples = (pixels, *(torch.zeros(2, size) for size in memory.values()))
    shapes: Any = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: torch.export.Dim.DYNAMIC}
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        program = torch.export.export(_OnTensors(agent).eval(), examples, dynamic_shapes=shapes)

    if as_onnx:
        # The converter lists every torchvision operator that it skips, and its own deprecations.
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            converted = torch.onnx.export(
                program,
                input_names=["pixels", *memory],
                output_names=["action", *(f"next_{key}" for key in memory)],
                verbose=False,
            )
        assert converted is not None
        files.write_atomically(path, converted.model_proto.SerializeToString())
    else:
        data = io.BytesIO()
        torch.export.save(program, data)
        files.write_atomically(path, data.getvalue())
