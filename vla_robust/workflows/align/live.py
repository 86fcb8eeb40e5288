"""Watches LeRobot's cameras while the user adjusts them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import draccus
import numpy as np
from lerobot.cameras import Camera, CameraConfig, make_cameras_from_configs
from lerobot.utils.import_utils import register_third_party_plugins
from rich.console import Console
from rich.live import Live

from vla_robust.cameras.alignment import Tracker
from vla_robust.errors import InputError, first_line
from vla_robust.workflows.align.findings import OVERLAY, Alignment, Sighting, fitted, write_findings

PERIOD, SETTLED = 0.2, 3.0
"""In seconds: between two looks, and how long every camera must have been back."""
PAGE = "overlay.html"
# OpenCV's headless build, which LeRobot installs, has no windows. Any browser shows this page.
_HTML = f"""<!doctype html><title>align</title><body style="margin:0"><img id="shown" style="width:100%">
<script>setInterval(() => {{
  const next = new Image();
  next.onload = () => shown.src = next.src;
  next.src = "{OVERLAY}?" + Date.now();
}}, {1000 * PERIOD:.0f})</script>
"""


def camera_config(name: str, given: Any, shape: tuple[int, ...]) -> CameraConfig:
    """`given` is as in --robot.cameras, or OpenCV's index or path. The size defaults to the recording's."""
    for kind in ("opencv", "realsense", "zmq"):
        import_module(f"lerobot.cameras.{kind}.configuration_{kind}")
    register_third_party_plugins()
    settings = dict(given) if isinstance(given, Mapping) else {"index_or_path": given}
    try:
        return draccus.decode(
            CameraConfig, {"type": "opencv", "height": shape[0], "width": shape[1]} | settings
        )
    except Exception as error:
        raise InputError(
            f"live has {given!r} for the {name} camera, which LeRobot cannot read ({first_line(error)}). "
            "Give the camera's index, or its settings as in --robot.cameras."
        ) from error


@contextmanager
def connected(configs: Mapping[str, CameraConfig]) -> Iterator[dict[str, Camera]]:
    with ExitStack() as stack:
        cameras = {}
        for name, config in configs.items():
            with _reading(name):
                cameras[name] = stack.enter_context(make_cameras_from_configs({name: config})[name])
        yield cameras


def watch(
    cameras: Mapping[str, Camera],
    trackers: Mapping[str, Tracker],
    shapes: Mapping[str, tuple[int, ...]],
    tolerance: float,
    seconds: float | None,
    output: Path,
) -> Alignment:
    """For `seconds`, or else until the cameras are back. Ctrl-C ends it with the last look's result."""

    def look() -> Alignment:
        sightings = []
        for name, camera in cameras.items():
            with _reading(name):
                frame = np.ascontiguousarray(camera.read())
            trackers[name].update(frame := fitted(frame, shapes[name], f"The {name} camera's frame"))
            sightings.append(Sighting.of(name, trackers[name], frame, shapes[name], tolerance))
        return write_findings(sightings, output)

    result, began = look(), time.monotonic()
    (output / PAGE).write_text(_HTML, encoding="utf-8")
    print(f"Open {(output / PAGE).absolute().as_uri()} while you adjust the camera. Ctrl-C ends.", flush=True)
    last_wrong, console = began, Console(highlight=False, markup=False)
    with Live(console=console, transient=True) as status, suppress(KeyboardInterrupt):
        while time.monotonic() < (last_wrong + SETTLED if seconds is None else began + seconds):
            status.update("\n".join(finding.message for finding in result.findings))
            time.sleep(PERIOD)
            result = look()
            last_wrong = last_wrong if result.in_place else time.monotonic()
    return result


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        raise InputError(
            f"Cannot read the {name} camera ({first_line(error)}). Check its cable and its settings in "
            "`live`, and that no other program is using it."
        ) from error
