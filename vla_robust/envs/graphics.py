"""Chooses MuJoCo's OpenGL backend. Import it before anything that imports mujoco, which reads it once."""

import os
import sys

if sys.platform == "linux":
    # EGL needs neither a display nor a GPU, and unlike OSMesa it can share a process with triton.
    os.environ.setdefault("MUJOCO_GL", "egl")


def renderer_name() -> str:
    """The OpenGL renderer that frames come from. A render context must be current."""
    from OpenGL import GL

    return GL.glGetString(GL.GL_RENDERER).decode()
