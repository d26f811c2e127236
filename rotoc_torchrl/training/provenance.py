"""What `meta.json` says about the software, the hardware and the clips of a run."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from rotoc_torchrl import __version__
from rotoc_torchrl.envs import PixelEnv, VideoBackground
from rotoc_torchrl.errors import RotocError

PACKAGES = ("torch", "torchrl", "tensordict", "dm_control", "mujoco", "numpy", "av")


def versions() -> dict[str, str]:
    found = {"rotoc_torchrl": __version__, "python": platform.python_version()}
    return found | {package: version(package) for package in PACKAGES}


def hardware(device: torch.device) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }


def describe_clips(envs: dict[str, PixelEnv | None], recorded: dict[str, Any]) -> dict[str, Any]:
    """The frame pool of each environment, which must be the one `recorded` for it, if any."""
    described = dict(recorded)
    for key, env in envs.items():
        if env is None or not isinstance(env.background, VideoBackground):
            continue
        pool = env.background.pool(*env.observation_spec["pixels"].shape[-2:]).describe()
        if key in recorded and recorded[key]["sha256"] != pool["sha256"]:
            before, now = (
                ", ".join(Path(clip["path"]).name for clip in used["clips"][:5])
                for used in (recorded[key], pool)
            )
            raise RotocError(
                f"the frames of {key} have changed (then: {before}; now: {now})."
                "\nRestore the clips that meta.json lists, or train in another run_dir."
            )
        described[key] = pool
    return described
