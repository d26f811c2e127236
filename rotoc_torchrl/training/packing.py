"""Trees of tensors as files that hold data alone: no pickle."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from rotoc_torchrl.training import files


def pack(tree: Any) -> bytes:
    """Nested dicts and lists of tensors and numbers, as one safetensors file."""
    tensors: dict[str, torch.Tensor] = {}

    def store(tensor: torch.Tensor) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"__tensor__": name}

    outline = json.dumps(tree, default=store).encode()
    tensors["outline"] = torch.frombuffer(bytearray(outline), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def read_packed(path: Path) -> Any:
    try:
        return unpack(path.read_bytes())
    except (OSError, safetensors.SafetensorError, KeyError, ValueError) as error:
        raise files.damaged(path, error) from None


def unpack(data: bytes) -> Any:
    """The inverse of `pack`, except that tuples return as lists and keys as strings."""
    tensors = safetensors.torch.load(data)
    return json.loads(
        tensors["outline"].numpy().tobytes(),
        object_hook=lambda node: tensors[node["__tensor__"]] if "__tensor__" in node else node,
    )
