import os
import sys

import pytest
import torch

from vla_robust.envs import graphics
from vla_robust.envs.graphics import EGL_DEVICE, cuda_indices, rendering_on

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="EGL is for Linux.")


@pytest.mark.parametrize(
    ("users", "gpu", "expected"),
    [(None, 0, "3"), (None, 1, "0"), (None, 2, None), (None, None, None), ("7", 0, "7")],
)
def test_frames_are_rendered_on_the_policys_gpu_whatever_egl_calls_it(monkeypatch, users, gpu, expected):
    monkeypatch.setattr(graphics, "cuda_indices", lambda: [1, None, None, 0])
    monkeypatch.setattr(os, "environ", {"MUJOCO_GL": "egl"} | ({EGL_DEVICE: users} if users else {}))
    with rendering_on(gpu):
        assert os.environ.get(EGL_DEVICE) == expected
    assert os.environ.get(EGL_DEVICE) == users


def test_the_driver_names_each_visible_gpu_and_no_other():
    indices = cuda_indices()
    assert indices and {*indices} - {None} == set(range(torch.cuda.device_count()))


@pytest.mark.slow
def test_the_renderer_is_named_in_a_process_that_imported_nothing_else():
    import subprocess
    import sys

    from vla_robust.workflows.doctor.machine_checks import _RENDER

    assert subprocess.check_output([sys.executable, "-c", _RENDER], text=True).strip() not in ("", "none")
