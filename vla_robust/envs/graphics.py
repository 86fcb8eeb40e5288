"""Chooses MuJoCo's OpenGL backend and its GPU. Import it before mujoco, which reads the backend once."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from vla_robust.errors import InputError

if TYPE_CHECKING:
    import mujoco
    import torch

EGL_DEVICE = "MUJOCO_EGL_DEVICE_ID"
_EGL_CUDA_DEVICE_NV = 0x323A

if sys.platform == "linux":
    # EGL needs neither a display nor a GPU, and unlike OSMesa it can share a process with triton.
    os.environ.setdefault("MUJOCO_GL", "egl")


def open_renderer(model: "mujoco.MjModel", size: int, max_geom: int = 1000) -> "mujoco.Renderer":
    import mujoco

    buffer = model.vis.global_
    buffer.offwidth, buffer.offheight = max(buffer.offwidth, size), max(buffer.offheight, size)
    try:
        return mujoco.Renderer(model, size, size, max_geom=max_geom)
    except Exception as error:
        raise InputError(
            f"MuJoCo cannot render here ({error}). On Debian or Ubuntu, run "
            "`apt-get install libegl1 libgl1 libgl1-mesa-dri`; or choose a backend with MUJOCO_GL."
        ) from error


def renderer_name() -> str:
    """The OpenGL renderer that frames come from. It is "none" while no render context is current."""
    # Without a backend of MuJoCo's there is no context, and OpenGL need not be installed.
    if sys.modules.keys().isdisjoint(("OpenGL", "mujoco.glfw")):
        return "none"
    with suppress(ImportError, AttributeError):
        from OpenGL import GL

        return (GL.glGetString(GL.GL_RENDERER) or b"none").decode()
    return "none"


def render_gpu(device: "str | torch.device" = "cpu") -> int | None:
    """The policy's own GPU, or without a policy on one the first that this process may use."""
    import torch

    if not torch.cuda.is_available():
        return None
    device = torch.device(device)
    return torch.cuda.current_device() if device == torch.device("cuda") else device.index or 0


@contextmanager
def rendering_on(gpu: int | None) -> Iterator[None]:
    """A process's first render context, if it is made in this block, is on the GPU with that CUDA index.

    A user's own MUJOCO_EGL_DEVICE_ID holds.
    """
    chosen = os.environ.get(EGL_DEVICE)
    if chosen is None and gpu is not None and os.environ.get("MUJOCO_GL") == "egl":
        with suppress(ImportError, AttributeError):  # No EGL. An environment that needs it will say so.
            indices = cuda_indices()
            chosen = str(indices.index(gpu)) if gpu in indices else None
    with egl_device(chosen):
        yield


@contextmanager
def egl_device(index: str | None) -> Iterator[None]:
    """Set the variable that MuJoCo and robosuite read, or with None hide it, for the length of the block."""

    def put(value: str | None) -> None:
        os.environ.pop(EGL_DEVICE, None)
        os.environ.update({} if value is None else {EGL_DEVICE: value})

    before = os.environ.get(EGL_DEVICE)
    put(index)
    try:
        yield
    finally:
        put(before)


def cuda_indices() -> list[int | None]:
    """For each EGL device, its index among the CUDA devices that this process sees. The two orders differ."""
    from mujoco.egl import egl_ext as egl

    signature = ctypes.CFUNCTYPE(
        ctypes.c_uint, egl.EGLDeviceEXT, ctypes.c_int, ctypes.POINTER(ctypes.c_ssize_t)
    )
    query = signature(egl.eglGetProcAddress("eglQueryDeviceAttribEXT"))
    index = ctypes.c_ssize_t()
    indices = [
        index.value if query(device, _EGL_CUDA_DEVICE_NV, ctypes.byref(index)) else None
        for device in egl.eglQueryDevicesEXT()
    ]
    egl.eglGetError()  # Other vendors' devices leave one, which MuJoCo would take for its own.
    return indices
