"""A still scene renders the same frame again and again, which must not be taken for a freeze."""

from itertools import pairwise

import numpy as np
import pytest

from tests.callbacks.episodes import Recorder
from vla_robust.callbacks import CameraDetector
from vla_robust.control import Controller
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.policies import load_policy

REST, WORK = 12, 6  # In replans.


def rest_work_rest(shipped, config):
    """The number of alarms, and whether each replan's scene frame repeats the last."""
    recorder, frames, action = Recorder(), [], None
    with config.build() as env:
        spec = env.spec
        with Controller(
            load_policy(shipped), spec.executed_steps, [CameraDetector(), recorder]
        ) as controller:
            controller.reset(0)
            seen = env.reset(spec.tasks[0].name, 0, 0)
            for resting in [True] * REST + [False] * WORK + [True] * REST:
                frames.append(seen.frames)
                for _ in range(spec.executed_steps):
                    planned = controller.act(seen)
                    action = spec.actuation.still(action, seen.state) if resting else planned
                    seen = env.step(action, controller.replans_next)
    alarms = sum(recorder.traced("scene_alarm") + recorder.traced("wrist_alarm"))
    return alarms, [np.array_equal(a["scene"], b["scene"]) for a, b in pairwise(frames)]


def test_the_detector_is_silent_while_the_tabletop_arm_rests():
    alarms, repeats = rest_work_rest("tabletop", TabletopConfig())
    assert alarms == 0 and any(repeats) and not all(repeats)


@pytest.mark.slow
def test_the_detector_is_silent_while_the_libero_arm_rests():
    alarms, _ = rest_work_rest("libero_object", LiberoConfig(tasks=[8]))
    assert alarms == 0
