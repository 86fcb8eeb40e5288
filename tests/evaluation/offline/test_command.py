import json
import re
import shlex
import shutil
import subprocess
import sys
import tracemalloc
from unittest.mock import Mock, patch

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.commands import read_rows, run_command
from tests.evaluation.lightning.hosts import QUIET, Host, batches
from tests.policies.adapters.remote.servers import openpi_server
from tests.tiny_policies import edit_json, tiny_dataset
from vla_robust import RobustnessEval, run_benchmark, run_calibration
from vla_robust.control import Calibration
from vla_robust.data.samples import Samples
from vla_robust.data.source import open_dataset
from vla_robust.errors import InputError
from vla_robust.policies import SimplePolicy, export_policy, load_policy
from vla_robust.policies.families import Family, all_families
from vla_robust.records.runs import load_run
from vla_robust.reporting import write_report
from vla_robust.reporting.offline.summary import summarize_replays
from vla_robust.reporting.tracking import log_report
from vla_robust.training import BlackoutModule, Demonstrations

SIZES = {"top": (32, 32), "left_wrist": (32, 32), "cam3": (32, 32)}


class Glancing(SimplePolicy, family="glancing"):
    """Of its cameras, it looks only at one that is called top."""

    def predict(self, batch):
        top = batch.get("observation.images.top", torch.zeros(1, 1, 1, 1)).mean(dim=(1, 2, 3))
        return (batch["observation.state"] + 9 * top[:, None])[:, None].expand(-1, self.chunk_size, -1)


class Redundant(SimplePolicy, family="redundant"):
    """It acts on whether any camera shows something."""

    def predict(self, batch):
        lit = sum(each.amax(dim=(1, 2, 3)) for key, each in batch.items() if "images" in key) > 0
        return (batch["observation.state"] + 9 * lit[:, None])[:, None].expand(-1, self.chunk_size, -1)


def glancing(folder, sizes):
    export_policy(Glancing.create(sizes, 4, 4, 4), folder)
    return folder


@pytest.fixture(scope="module", autouse=True)
def installed():
    with patch.dict(
        all_families(), glancing=Family(__name__, "Glancing"), redundant=Family(__name__, "Redundant")
    ):
        yield


@pytest.fixture(scope="module")
def three_cameras(tmp_path_factory):
    folder, keys = tmp_path_factory.mktemp("three"), [f"observation.images.{name}" for name in SIZES]
    tiny_dataset(
        folder / "data", cameras=keys, lengths=(16, 12), size=32, state_dim=4, action_dim=4, video=True
    )
    glancing(folder / "sees", SIZES)
    return folder, run_command(
        "evaluate", "policy=sees", "data=data", "frames=2", "output=run", cwd=folder
    ).stdout


def test_the_defaults_cover_each_camera_by_its_own_name(three_cameras):
    folder, printed = three_cameras
    summary = json.loads((folder / "run/summary.json").read_text())
    shifts = {cell["fault"]: cell["action_shift"] for cell in summary["cells"]}
    for kind in ("blackout", "freeze", "delay", "camera_cover"):
        assert {f"{kind}_{name}" for name in SIZES} <= shifts.keys()
    assert shifts["blackout_top"] > 1 and shifts["blackout_cam3"] == shifts["clean"] == 0
    assert "leans most on the top camera" in printed and "The cam3 camera has no effect" in printed
    assert printed.index("Estimated time") < printed.index("Shift")


def test_the_report_has_its_pictures_and_no_word_of_success(three_cameras):
    folder, printed = three_cameras
    page = re.sub(r"(?s)<style>.*</style>|base64,[^\"]*", "", (folder / "run/report.html").read_text())
    assert page.count("data:image/jpeg") >= 8 and "At what severity?" in page
    texts = [
        file.read_text() for file in (folder / "run").rglob("*") if file.suffix in (".jsonl", ".csv", ".md")
    ]
    assert not re.search(
        "(?i)succe", "".join([printed, page, *texts, (folder / "run/summary.json").read_text()])
    )


def test_wandb_gets_the_shifts_and_the_figures(three_cameras):
    log_report(run := Mock(summary={}), json.loads((three_cameras[0] / "run/summary.json").read_text()))
    assert {"report/shifts", "figures/cameras", "figures/severity"} <= run.log.call_args.args[0].keys()
    assert run.summary["action_shift/sees/frozen/blackout_top"] > 1 and "succe" not in str(run.summary)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_recording(tmp_path):
    key, size = "observation.images.top", 480
    data = tiny_dataset(
        tmp_path / "d", cameras=[key], lengths=(8, 12, 72), size=size, state_dim=4, action_dim=4, video=True
    )
    policy, peaks = glancing(tmp_path / "policy", {"top": (size, size)}), []
    given = {"methods": ["detector"], "faults": ["delay_top:3"], "executed_steps": 1, "frames": 4}
    for number in range(3):  # The first also imports things.
        with patch("vla_robust.evaluation.offline.run.write_report"):
            if number:
                tracemalloc.start()
            run_benchmark(policy, data=data, data_episodes=[number], **given, output=tmp_path / str(number))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 6 * size * size * 3


def test_a_policy_that_ignores_its_cameras_does_not_look_robust(three_cameras, tmp_path):
    folder = three_cameras[0]
    policies = [folder / "sees", glancing(tmp_path / "blind", {"cam3": (32, 32)})]
    summary = run_benchmark(policies, data=folder / "data", faults=["fog@start"], output=tmp_path / "run")
    assert [policy["ignores_cameras"] for policy in summary["policies"]] == [False, True]
    assert summary["gains"][0]["action_shift"]["verdict"] == "withheld"
    assert any(
        each["warning"] and "blind ignores its cameras" in each["text"] for each in summary["findings"]
    )


def test_a_policy_that_needs_no_one_camera_is_not_said_to_ignore_them(three_cameras, tmp_path):
    folder = three_cameras[0]
    export_policy(Redundant.create(SIZES, 4, 4, 4), tmp_path / "robust")
    policies, given = [folder / "sees", tmp_path / "robust"], {"faults": ["blackout_top"], "frames": 1}
    summary = run_benchmark(policies, data=folder / "data", **given, output=tmp_path / "run")
    said = " ".join(each["text"] for each in summary["findings"])
    assert not summary["policies"][1]["ignores_cameras"] and "robust can do without any one camera" in said
    assert summary["gains"][0]["action_shift"]["verdict"] != "withheld" and "that checkpoint only" in said


def test_one_short_episode_of_five_cameras_gives_no_figure_for_a_fault_that_never_shows(tmp_path):
    sizes = SIZES | {"cam4": (32, 32), "cam5": (32, 32)}
    keys = [f"observation.images.{name}" for name in sizes]
    data = tiny_dataset(tmp_path / "d", cameras=keys, lengths=(6,), size=32, state_dim=4, action_dim=4)
    summary = run_benchmark(glancing(tmp_path / "p", sizes), data=data, output=tmp_path / "run")
    assert {cell["fault"] for cell in summary["cells"]} == {"clean", *(f"blackout_{name}" for name in sizes)}
    assert any(note.startswith("Not measured: freeze_") for note in summary["notes"])


def test_recipes_with_other_seeds_are_paired_and_other_executed_steps_are_not(three_cameras, tmp_path):
    def recipe(name, seed, **settings):
        def describe(manifest):
            manifest["training"] = {"sees": {"recipe": name, "seed": seed, "setup": name}}
            manifest["settings"]["policies"]["sees"]["hash"] = f"{name} {seed}"
            manifest["settings"] |= settings

        folder = shutil.copytree(three_cameras[0] / "run", tmp_path / f"{name}{seed}")
        edit_json(folder / "manifest.json", describe)
        return load_run(folder)

    runs = [recipe("a", 0), recipe("a", 1), recipe("b", 2), recipe("b", 3)]
    assert [entry["action_shift"]["pairs"] for entry in summarize_replays(runs)["pooled"]] == [2]
    with pytest.raises(InputError, match="executed_steps is 4"):
        summarize_replays([runs[0], recipe("c", 0, executed_steps=2)])


def test_a_run_that_was_killed_and_then_grown_equals_a_fresh_one(data, pocket, tmp_path):
    small, large = (
        {"data": data, "methods": methods, "faults": faults, "episodes": episodes, "frames": 2, "batch": 2}
        for methods, faults, episodes in [
            (["frozen"], ["fog"], 2),
            (["frozen", "anchor"], ["fog", "clean"], 3),
        ]
    )
    run_benchmark(pocket, **small, output=tmp_path / "grown")
    file = tmp_path / "grown/episodes.jsonl"
    file.write_bytes(file.read_bytes()[:-20])
    for name in ("grown", "fresh"):
        run_benchmark(pocket, **large, output=tmp_path / name)
    rows = read_rows(tmp_path / "grown")
    assert len(rows) == 12 and rows == read_rows(tmp_path / "fresh")
    seen = Calibration.open(next(tmp_path.glob("grown/calibrations/*")), load_policy(pocket)).recorded
    assert len(seen) == 5 and {row["state_hash"] for row in rows}.isdisjoint(seen)
    with pytest.raises(InputError, match="frames is 2 there and 3 here"):
        run_benchmark(pocket, **large | {"frames": 3}, output=tmp_path / "grown")
    merged = write_report([tmp_path / "grown", tmp_path / "fresh"], tmp_path / "both")
    assert [entry["action_shift"]["pairs"] for entry in merged["gains"]] == [3, 3]


def test_a_given_calibrations_episodes_are_not_evaluated(data, pocket, tmp_path):
    made = run_calibration(
        pocket, data, ["mean_embedding"], episodes=5, executed_steps=8, output=tmp_path / "c"
    )
    given = {"data": data, "methods": ["mean_embedding"], "faults": ["clean"], "calibration": str(made)}
    run_benchmark(pocket, **given, frames=1, output=tmp_path / "run")
    digests = {row["state_hash"] for row in read_rows(tmp_path / "run")}
    assert len(digests) == 3 and digests.isdisjoint(Calibration.open(made, load_policy(pocket)).recorded)
    with pytest.raises(InputError, match="The calibration has seen episode"):
        run_benchmark(pocket, **given, data_episodes=[0, 1, 2, 3], output=tmp_path / "other")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("faults=[view_small]", "needs a simulator"),
        ("faults=[fog@closure]", "waits for the gripper"),
        ("faults=[blackout_side2]", "Unknown camera"),
        ("env=tabletop", "Keep `data`"),
        ("first_state=3", "a setting of simulated episodes"),
        ("episodes=9", "more than the 8"),
        ("episodes=6 methods=[anchor]", "leaves 2"),
        ("data_episodes=[8]", "has no episode 8"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(data, pocket, tmp_path, arguments, message):
    given = f"policy={pocket}", f"data={data}", *arguments.split()
    assert message in run_command("evaluate", *given, cwd=tmp_path, status=2).stderr
    assert not any(tmp_path.iterdir())


def test_fit_trains_without_the_episodes_that_it_compares_on(data, pocket, tmp_path, monkeypatch):
    trained, read = set(), Samples.__getitem__
    monkeypatch.setattr(
        Samples, "__getitem__", lambda *given: trained.update(given[1].tolist()) or read(*given)
    )
    given = (
        "recipe=blackout",
        f"policy={pocket}",
        f"data={data}",
        "trainer.max_steps=3",
        "trainer.batch_size=64",
    )
    refused = run_command("fit", *given, "evaluation.labels.afterr=Ours", cwd=tmp_path, status=2)
    assert "afterr" in refused.stderr and not trained
    more = "faults=[clean,fog]", "evaluation.frames=2", "evaluation.labels.blackout=Ours $1 & <2>"
    run_command("fit", *given, *more, "output=run", cwd=tmp_path)
    assert "Ours $1 &amp; &lt;2&gt;" in (tmp_path / "run/evaluation/report.html").read_text()
    rows, episodes = read_rows(tmp_path / "run/evaluation"), open_dataset(data).rows.episodes
    compared = {row["episode"] for row in rows}
    assert {row["policy"] for row in rows} == {"before", "after"} and len(compared) == 2
    assert set(episodes[[*trained]]) == set(range(8)) - compared
    assert "needs a simulator" in run_command("fit", *given, "faults=[light]", cwd=tmp_path, status=2).stderr


def test_a_trainer_can_keep_the_checkpoint_with_the_least_shift(data, tmp_path):
    given = {"data": data, "faults": ["clean", "blackout_each"], "data_episodes": [2, 5], "frames": 2}
    weights = []
    for evaluates in (False, True):
        torch.manual_seed(0)
        host, saver = Host(), ModelCheckpoint(tmp_path, monitor="robustness/action_shift")
        host.training_step = lambda batch, host=host: sum(
            each.sum() * torch.rand(()) for each in host.parameters()
        )
        callbacks = [RobustnessEval(processors=host.processors, **given), saver] if evaluates else []
        trainer = Trainer(max_epochs=2, callbacks=callbacks, enable_checkpointing=evaluates, **QUIET)
        trainer.fit(host, batches())
        weights.append(host.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    logged, rows = trainer.callback_metrics, callbacks[0].rows
    shifts = [row["action_shift"] for row in rows if row["fault"] != "clean"]
    assert logged["robustness/action_shift"] == pytest.approx(sum(shifts) / 4) and saver.best_model_score > 0
    assert host.net.training and not any("success" in key for key in logged)


def test_a_trainer_replays_the_episodes_that_its_data_holds_out(data, pocket):
    def replayed(held_out, **given):
        policy, evaluation = (
            load_policy(pocket),
            RobustnessEval(data=data, faults=["clean"], frames=1, **given),
        )
        trainer = Trainer(max_steps=1, callbacks=[evaluation], enable_checkpointing=False, **QUIET)
        trainer.fit(BlackoutModule(policy), Demonstrations(data, policy, batch_size=2, held_out=held_out))
        return [row["episode"] for row in evaluation.rows]

    assert replayed([6, 3]) == [3, 6]
    with pytest.warns(UserWarning, match=r"held_out=\[1\]"):
        assert replayed([3], data_episodes=[1, 3]) == [1, 3]


def test_a_policy_behind_a_server_is_replayed(data, tmp_path):
    (tmp_path / "server.yaml").write_text("protocol: openpi")
    with openpi_server() as address:
        given = f"policy={address}", "server=server.yaml", f"data={data}", "episodes=1", "faults=[clean,fog]"
        run_command("evaluate", *given, "output=run", cwd=tmp_path)
    assert [row["action_shift"] > 0 for row in read_rows(tmp_path / "run")] == [False, True]


@pytest.mark.slow
def test_the_commands_that_the_report_ends_with_run(tmp_path):
    run_command("collect", "env.control=joint", "episodes=8", "output=my data", cwd=tmp_path)
    given = (
        "policy=tabletop_joint",
        "data=my data",
        "methods=[frozen,anchor]",
        "faults=[clean,lights_off,fog]",
    )
    run_command("evaluate", *given, "output=run", cwd=tmp_path)
    steps = json.loads((tmp_path / "run/summary.json").read_text())["next_steps"]
    more = {"fit": ["trainer.max_steps=2", "faults=[clean]"], "export": ["resting={gripper:-1}"]}
    for line in "\n".join(step["command"] for step in steps).splitlines():
        _, _, module, *arguments = shlex.split(line)
        name = module.removeprefix("vla_robust.")
        run_command(name, *arguments, *more.get(name, ()), cwd=tmp_path)


def test_it_needs_no_simulator_and_no_opengl(data, pocket, tmp_path):
    script = (
        "import runpy, sys\n"
        "sys.modules.update(dict.fromkeys(['mujoco', 'OpenGL', 'glfw', 'robosuite', 'libero', 'pygame']))\n"
        "runpy.run_module('vla_robust.evaluate', run_name='__main__', alter_sys=True)"
    )
    given = f"policy={pocket}", f"data={data}", "faults=[bump]", "episodes=1", "frames=1", "output=run"
    subprocess.run([sys.executable, "-c", script, *given], cwd=tmp_path, check=True)
    assert len(read_rows(tmp_path / "run")) == 1
