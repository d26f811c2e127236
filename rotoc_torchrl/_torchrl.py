"""Imports `torchrl.envs` without starting MuJoCo. Each subpackage that needs TorchRL begins here.

TorchRL asks whether `mujoco.mjx` exists, and Python answers by importing `mujoco`. That loads
OpenGL before a backend is chosen, and fails on a machine without the one that MUJOCO_GL names. An
empty module with MuJoCo's search path gives the same answer.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

if "mujoco" not in sys.modules and (_spec := find_spec("mujoco")) is not None:
    sys.modules["mujoco"] = module_from_spec(_spec)
    try:
        import_module("torchrl.envs")
    finally:
        del sys.modules["mujoco"]
