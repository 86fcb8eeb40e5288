import numpy as np
import pytest

from tests.commands import read_rows, run_command
from tests.deploy.export.test_export import actions
from tests.tiny_policies import tabletop_policy
from vla_robust.control import Calibration, Controller
from vla_robust.deploy.plugin.folder import load_safe_controller
from vla_robust.policies import load_policy

pytestmark = pytest.mark.cuda
RUN = ("env.max_steps=9", "env.tasks=[red_on_tray]", "episodes=1", "workers=0", "clips=0")
METHODS = (
    *("frozen", "salt", "salt_always", "self_training", "actmad", "bid", "anchor", "contrast", "restore"),
    *("realign", "hold", "mask", "mean_embedding", "median_ensemble", "stac", "tide", "acc"),
)


@pytest.fixture(scope="module")
def calibration(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrate")
    methods = f"methods=[{','.join(METHODS[1:])}]"
    run_command("collect", "env.tasks=[red_on_tray]", "episodes=4", "output=recording", cwd=folder)
    settings = [
        "policy=tabletop",
        "data=recording",
        "executed_steps=4",
        "restore.steps=2",
        methods,
        f"device={device}",
    ]
    run_command("calibrate", *settings, "output=nominal", cwd=folder)
    return folder / "nominal"


def test_a_calibration_from_the_gpu_opens_on_either_device(calibration, device):
    for place in (device, "cpu"):
        tensors = Calibration.open(calibration, load_policy("tabletop", device=place)).tensors
        assert {each.device.type for each in tensors["gate"].values()} == {place}


@pytest.mark.parametrize(
    ("methods", "precision"), [(METHODS[:9], "stored"), (METHODS[9:], "stored"), (METHODS, "bf16")]
)
def test_every_kind_of_method_plays_its_episodes(calibration, device, tmp_path, methods, precision):
    faults = ["fog@replan:1", "blackout_wrist"] if precision == "stored" else ["fog@replan:1"]
    settings = [f"methods=[{','.join(methods)}]", f"faults=[{','.join(faults)}]", f"precision={precision}"]
    run_command(
        "evaluate",
        *RUN,
        *settings,
        f"device={device}",
        f"calibration={calibration}",
        "output=run",
        cwd=tmp_path,
    )
    assert [row["steps"] for row in read_rows(tmp_path / "run")] == [9] * len(methods) * len(faults)


@pytest.mark.parametrize("family", ["smolvla", "pi05", "groot"])
def test_a_large_family_adapts_and_is_attacked(device, tmp_path, family):
    tabletop_policy(family, tmp_path / "policy")
    settings = ["methods=[frozen,salt_always+bid_no_weak]", "faults=[pgd:1]", "precision=bf16"]
    run_command(
        "evaluate",
        "policy=policy",
        *RUN,
        "env.max_steps=5",
        *settings,
        f"device={device}",
        "output=run",
        cwd=tmp_path,
    )
    assert [row["steps"] for row in read_rows(tmp_path / "run")] == [5] * 2


def test_a_recording_is_replayed_as_on_the_cpu(device, data, tmp_path):
    tabletop_policy("pocket", tmp_path / "policy")
    settings = [
        "policy=policy",
        f"data={data}",
        "faults=[clean,blackout_wrist]",
        "precision=fp32",
        "workers=0",
    ]
    for name, place in (("ours", device), ("cpu", "cpu")):
        run_command("evaluate", *settings, f"device={place}", f"output={name}", cwd=tmp_path)
    ours, theirs = (
        [value for row in read_rows(tmp_path / name) for value in row.values() if isinstance(value, float)]
        for name in ("ours", "cpu")
    )
    assert any(theirs) and ours == pytest.approx(theirs, rel=1e-2, abs=1e-3)


def test_an_export_acts_on_the_gpu_as_the_controller_does_on_the_cpu(calibration, device, tabletop, tmp_path):
    settings = ["policy=tabletop", "env=tabletop", "methods=salt", f"calibration={calibration}"]
    run_command("export", *settings, "output=export", cwd=tmp_path)
    safe, seen = load_safe_controller(tmp_path / "export", device), tabletop.reset("red_on_tray", 0, 0)
    with Controller(load_policy("tabletop"), 4) as controller:
        np.testing.assert_allclose(actions(safe, seen, 4), actions(controller, seen, 4), atol=1e-2)
