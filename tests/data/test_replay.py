import numpy as np
import pytest

from tests.tiny_policies import CAMERAS, tiny_dataset
from vla_robust.data.replay import Reel, replay
from vla_robust.data.source import open_dataset
from vla_robust.faults import make_faults

RIG = dict(zip(("scene", "wrist"), CAMERAS, strict=True))


@pytest.fixture(scope="module")
def episode(tmp_path_factory):
    return open_dataset(
        tiny_dataset(tmp_path_factory.mktemp("data") / "data", lengths=(40,), size=32)
    ).episode(0)


@pytest.mark.parametrize(("executed_steps", "history"), [(4, 1), (4, 2), (1, 3)])
@pytest.mark.parametrize(
    "entry",
    [
        *("freeze_wrist@replan:2", "freeze_scene@bursts:2:3", "delay_wrist:5", "delay_scene:3@replan:3"),
        *("fog+freeze_wrist@replan:1", "sensor_noise+delay_scene:6+freeze_scene@replan:2", "fog@gradual:4"),
    ],
)
def test_a_few_steps_show_what_they_show_in_a_whole_episode(episode, entry, executed_steps, history):
    (fault,) = make_faults([entry], rig=RIG)
    live, sparse = (fault.start((0,), executed_steps, 40, history) for _ in range(2))
    expected = [live.apply(seen.frames, step) for step, seen in enumerate(episode.observations(RIG))]
    with Reel(episode, RIG) as reel:
        for step, seen in zip(steps := [0, 16, 28, 36], replay(reel, sparse, steps, history), strict=True):
            for back, each in enumerate(reversed([*seen.earlier, seen])):
                np.testing.assert_equal(dict(each.frames), dict(expected[max(0, step - back)]))
                np.testing.assert_equal(each.state, episode.states[max(0, step - back)])
