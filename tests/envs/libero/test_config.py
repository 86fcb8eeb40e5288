import os
import pickle
import pty
import subprocess
import sys
from importlib import metadata

import huggingface_hub.constants
import pytest
from omegaconf import OmegaConf

from tests.envs.libero.rollouts import load_suite
from vla_robust.envs.libero import installation
from vla_robust.envs.libero.config import STEP_LIMITS, LiberoConfig
from vla_robust.errors import InputError


def test_making_a_config_loads_no_torch_and_no_simulator():
    code = (
        "import sys; from vla_robust.envs.libero.config import LiberoConfig; LiberoConfig();"
        "print(sorted({'torch', 'libero', 'lerobot', 'mujoco', 'robosuite'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_an_episode_loads_no_torch():
    code = (
        "import sys; from vla_robust.envs.libero.config import LiberoConfig; env = LiberoConfig().build();"
        "env.reset(env.spec.tasks[0].name, 0, 0); print(sorted({'torch', 'lerobot'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_first_description_on_a_terminal_asks_nothing_and_loads_no_simulator(tmp_path):
    code = (
        "import sys; from vla_robust.envs.libero.config import LiberoConfig; LiberoConfig().describe();"
        "print(sorted({'mujoco', 'robosuite'} & set(sys.modules)))"
    )
    ours, terminal = pty.openpty()
    try:
        subprocess.run(
            [sys.executable, "-c", code],
            stdin=terminal,
            stdout=terminal,
            env=os.environ | {"LIBERO_CONFIG_PATH": str(tmp_path)},
            timeout=300,
            check=True,
        )
        assert os.read(ours, 4096).strip() == b"[]"
    finally:
        os.close(ours)
        os.close(terminal)
    assert (tmp_path / "config.yaml").exists()


def test_a_config_survives_hydra_and_pickling():
    config = OmegaConf.to_object(
        OmegaConf.merge(OmegaConf.structured(LiberoConfig), OmegaConf.from_dotlist(["tasks=[3,0]"]))
    )
    assert [task.instruction for task in pickle.loads(pickle.dumps(config)).describe().tasks] == [
        "pick up the bbq sauce and place it in the basket",
        "pick up the alphabet soup and place it in the basket",
    ]


@pytest.mark.parametrize("suite", STEP_LIMITS)
def test_every_suite_is_described_as_lerobot_describes_it(suite):
    spec = LiberoConfig(suite).describe()
    from lerobot.sim.integrations import libero

    assert STEP_LIMITS == libero.TASK_SUITE_MAX_STEPS
    settings, tasks = libero.sim_settings(suite), load_suite(suite)
    for key in ("fps", "state_names", "action_names"):
        assert getattr(spec, key) == settings[key]
    assert len({task.name for task in spec.tasks}) == (90 if suite == "libero_90" else 10)
    for index, task in enumerate(spec.tasks):
        wrapper = libero.LiberoEnv(tasks, index, suite)
        assert (task.name, task.instruction) == (wrapper.task, wrapper.task_description)
        assert (task.max_steps, task.initial_states) == (wrapper._max_episode_steps, 50)
        assert (installation.load_initial_states(suite, task.name) == wrapper._init_states).all()


def test_the_version_names_the_libraries_that_decide_an_episode():
    version = LiberoConfig(tasks=[0]).describe().version
    for name in ("mujoco", "hf-libero", "robosuite"):
        assert f"{name} {metadata.version(name)}" in version


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"suite": "LIBERO_Object"}, "Did you mean 'libero_object'"),
        ({"tasks": [10]}, "from 0 to 9"),
        ({"tasks": [-1]}, "from 0 to 9"),
        ({"tasks": [1, 1]}, "different indices"),
        ({"tasks": []}, "Leave the setting out"),
        ({"tasks": 3}, "takes a list"),
        ({"image_size": 0}, "image_size is 0"),
        ({"max_steps": 0}, "max_steps is 0"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        LiberoConfig(**settings).describe()


def test_another_mujoco_is_refused(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "3.3.7")
    with pytest.raises(InputError, match=r"mujoco 3\.3\.7 is installed.*mujoco==3\.3\.2"):
        LiberoConfig().describe()


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: metadata.distribution(f"absent-{name}"))
    with pytest.raises(InputError, match=r"vla_robust\[libero\]"):
        LiberoConfig().build()


def test_a_config_file_from_another_installation_is_named(monkeypatch, tmp_path):
    installation.import_libero()
    stale = tmp_path / "config.yaml"
    stale.write_text(f"init_states: {tmp_path / 'gone'}")
    monkeypatch.setattr("libero.libero.config_file", str(stale))
    with pytest.raises(InputError, match=r"config\.yaml may point to another installation"):
        LiberoConfig().describe()


@pytest.mark.parametrize("folders", [(), installation.MESH_FOLDERS], ids=["absent", "partly downloaded"])
def test_missing_meshes_say_how_to_fetch_them(monkeypatch, tmp_path, folders):
    env = LiberoConfig(tasks=[0]).build()
    for name in folders:
        (tmp_path / ".cache" / "libero" / "assets" / name).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("libero.libero._assets_path_cache", None)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="hf download lerobot/libero-assets"):
        env.reset(env.spec.tasks[0].name, 0, 0)
