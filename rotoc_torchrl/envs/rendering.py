"""Choosing an OpenGL backend. dm_control reads its choice once, on import, so this comes first."""

import ctypes
import os
import sys
from functools import cache

from rotoc_torchrl.errors import RotocError

INSTALL_HINT = (
    "On Debian or Ubuntu: apt-get install libegl1 libopengl0 libgl1-mesa-dri (or libosmesa6)."
)
EGL_PLATFORM_DEVICE = 0x313F
EGL_CUDA_DEVICE = 0x323A


def choose_backend(cuda_index: int | None = None) -> None:
    """Set MUJOCO_GL to a headless backend that works here, unless the user has chosen one.

    With EGL, rendering goes to the GPU `cuda_index`, unless MUJOCO_EGL_DEVICE_ID says otherwise.
    """
    if sys.platform != "linux" or "dm_control._render" in sys.modules:
        return
    if not os.environ.get("MUJOCO_GL"):
        os.environ["MUJOCO_GL"] = _working_backend()
    if os.environ["MUJOCO_GL"] == "osmesa":
        # dm_control's render thread is gone before it frees its context at exit, with a traceback.
        os.environ.setdefault("DISABLE_RENDER_THREAD_OFFLOADING", "1")
    if os.environ["MUJOCO_GL"] == "glfw" and not _has_screen():
        raise RotocError("cannot render with MUJOCO_GL=glfw: there is no DISPLAY. Unset MUJOCO_GL.")
    if os.environ["MUJOCO_GL"] == "egl" and cuda_index is not None:
        for egl_index, device_cuda_index in _egl_devices().items():
            if device_cuda_index == cuda_index:
                os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", str(egl_index))


def rendering_failure(cause: Exception) -> RotocError:
    backend = os.environ.get("MUJOCO_GL", "")
    reason = (str(cause).strip().splitlines() or [type(cause).__name__])[0]
    return RotocError(f"cannot render with MUJOCO_GL={backend}: {reason}\n{INSTALL_HINT}")


def _working_backend() -> str:
    if (platform := os.environ.get("PYOPENGL_PLATFORM")) in ("egl", "osmesa"):
        return platform
    if _egl_devices():
        return "egl"
    if _load("libOSMesa.so.8") or _load("libOSMesa.so.6"):
        return "osmesa"
    if _has_screen():
        return "glfw"
    raise RotocError(f"found no OpenGL to render with: neither EGL nor OSMesa.\n{INSTALL_HINT}")


def _has_screen() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _load(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


@cache
def _egl_devices() -> dict[int, int | None]:
    """The EGL devices that initialise, each with its CUDA index if it has one.

    PyOpenGL commits to a platform when it is imported, so this asks the library directly.
    """
    egl = _load("libEGL.so.1")
    if egl is None:
        return {}
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    egl.eglGetProcAddress.restype = pointer
    names = (b"eglQueryDevicesEXT", b"eglGetPlatformDisplayEXT", b"eglQueryDeviceAttribEXT")
    addresses = [egl.eglGetProcAddress(name) for name in names]
    if not all(addresses):
        return {}
    list_devices = ctypes.CFUNCTYPE(integer, integer, pointer, pointer)(addresses[0])
    open_display = ctypes.CFUNCTYPE(pointer, integer, pointer, pointer)(addresses[1])
    read_attribute = ctypes.CFUNCTYPE(integer, pointer, integer, pointer)(addresses[2])

    devices, count = (pointer * 64)(), integer()
    list_devices(len(devices), devices, ctypes.byref(count))
    working = {}
    for index, device in enumerate(devices[: count.value]):
        display = open_display(EGL_PLATFORM_DEVICE, device, None)
        if display and egl.eglInitialize(pointer(display), None, None):
            cuda_index = ctypes.c_ssize_t()
            has_cuda = read_attribute(device, EGL_CUDA_DEVICE, ctypes.byref(cuda_index))
            working[index] = cuda_index.value if has_cuda else None
    egl.eglGetError()  # Clears the error of a failed query, which dm_control would take as its own.
    return working
