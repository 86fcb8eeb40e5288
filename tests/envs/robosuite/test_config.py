import subprocess
import sys
from importlib import metadata

import pytest

from vla_robust.envs.catalogue import find_environment
from vla_robust.envs.robosuite.config import RobosuiteConfig
from vla_robust.errors import InputError
from vla_robust.policies.cameras import bind_cameras, match_rig


def test_describing_loads_no_torch_and_no_simulator():
    code = (
        "import sys; from vla_robust.envs.robosuite.config import RobosuiteConfig as C; C().describe();"
        "print(sorted({'torch', 'lerobot', 'mujoco', 'robosuite'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_defaults_are_those_of_robomimics_image_datasets():
    spec = find_environment("robosuite").describe()
    assert spec.frame_shapes == {"scene": (84, 84, 3), "wrist": (84, 84, 3)}
    assert (len(spec.state_names), len(spec.action_names), spec.fps) == (9, 7, 20)


@pytest.mark.parametrize(
    "names",
    [
        ("agentview", "robot0_eye_in_hand"),
        ("agentview_image", "robot0_eye_in_hand_image"),
        ("image", "wrist_image"),
    ],
)
def test_the_cameras_of_converted_datasets_are_found(names):
    scene, wrist = (f"observation.images.{name}" for name in names)
    wanted = bind_cameras([wrist, scene])
    found = match_rig(wanted, RobosuiteConfig().describe().cameras, source="robosuite")
    assert {wanted[name]: camera for name, camera in found.items()} == {scene: "scene", wrist: "wrist"}


def test_robosuites_own_names_work_too():
    theirs = RobosuiteConfig(["PickPlaceCan", "NutAssemblySquare"], state=["robot0_eef_pos"])
    assert theirs.describe() == RobosuiteConfig(["Can", "Square"], state=["eef_pos"]).describe()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": ["stack"]}, "Stack"),
        ({"tasks": ["Transport"]}, "Lift, Can, Square, Stack"),
        ({"tasks": "Can"}, r"env.tasks=\[Can\]"),
        ({"tasks": []}, "at least one task"),
        ({"tasks": ["Can", "PickPlaceCan"]}, "only once"),
        ({"robot": "Baxter"}, "Panda, UR5e"),
        ({"gripper": "WipingGripper"}, "PandaGripper"),
        ({"cameras": ["wrist"]}, "robot0_eye_in_hand"),
        ({"tasks": ["Can"], "cameras": ["sideview"]}, "no camera sideview"),
        ({"state": ["object"]}, "eef_pos"),
        ({"image_size": 0}, "env.image_size"),
        ({"image_size": 84.5}, "env.image_size"),
        ({"max_steps": 0}, "env.max_steps"),
        ({"coarse": "false"}, "env.coarse"),
    ],
)
def test_wrong_settings_are_refused_with_the_right_ones(settings, message):
    with pytest.raises(InputError, match=message):
        RobosuiteConfig(**settings).describe()


def test_another_release_of_robosuite_is_refused(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "1.5.1")
    with pytest.raises(InputError, match=r"pip install robosuite==1\.4\.0"):
        RobosuiteConfig().describe()
