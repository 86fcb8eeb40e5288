import json
import time
from functools import partial

import numpy as np
import pytest
import torch

from tests.commands import read_rows, run_command
from tests.policies.adapters.remote.servers import HOST, libero_keys, openpi_server, vla_eval_server
from tests.tiny_policies import tabletop_policy
from vla_robust.control.assembly import load_for_run
from vla_robust.control.replan import policy_inputs
from vla_robust.core.observation import Observation
from vla_robust.core.ranks import ALONE
from vla_robust.envs.catalogue import find_environment
from vla_robust.evaluation.plan import make_plan
from vla_robust.evaluation.servers import meet, with_servers
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.policies import load_policy
from vla_robust.policies.adapters.remote.settings import ServerSettings

SMALL = ["env.tasks=[red_on_tray]", "env.max_steps=18", "episodes=2", "workers=0", "clips=0"]


@pytest.fixture
def evaluate(tmp_path):
    def run(policy, *arguments, file="protocol: openpi", output="run", status=0):
        (tmp_path / "server.yaml").write_text(file or "")
        given = [
            f"policy={policy}",
            *["server=server.yaml"] * bool(file),
            *[f"output={output}"] * bool(output),
        ]
        settings = [*SMALL, "faults=[clean,blackout_scene]", *arguments]
        return run_command("evaluate", *given, *settings, cwd=tmp_path, status=status)

    return run


def outcomes(folder):
    names = ("fault", "episode", "success", "progress", "steps", "indicators", "motion")
    return [[row[name] for name in names] for row in read_rows(folder)]


@pytest.mark.slow
def test_a_served_policy_does_the_task_as_it_does_here(evaluate, tmp_path):
    policy = load_policy("tabletop")

    def answer(message):
        frames = {
            name: message["images"][key].transpose(1, 2, 0) for name, key in (("scene", "a"), ("wrist", "b"))
        }
        seen = Observation(np.concatenate([message["grip"], message["opening"]]), frames, message["text"])
        assert message["robot"] == 3
        with torch.no_grad():
            chunk = policy.sample(
                policy.encode(*policy_inputs(policy, seen)), torch.zeros(1, *policy.noise_shape)
            )
        return {
            "plan": policy.to_robot(chunk)[0].numpy() * [1, 1, 1, -0.5] + [0, 0, 0, 0.5],
            "timing": {"ms": 1},
        }

    file = """\ufeff
protocol: openpi\r
send: {images: {a: scene, b: Wrist}, grip: "state[:3]", opening: "state[3:]", text: prompt}
constants: {robot: 3}
channels_first: true
actions: plan
action_scale: [1, 1, 1, -2]
action_offset: [0, 0, 0, 1]
"""
    with openpi_server(answer) as address:
        done = evaluate(address, "env.max_steps=180", "faults=[clean]", file=file)
    assert [row["success"] for row in read_rows(tmp_path / "run")] == [True, True]
    assert (
        "cannot be seeded" in done.stdout and "cannot be seeded" in (tmp_path / "run/report.html").read_text()
    )


def test_a_server_that_keeps_its_chunk_runs_as_one_that_sends_it(evaluate, tmp_path):
    """Episodes end within a chunk and begin alike, so a missed reset or a shared step would show."""
    with openpi_server() as address:
        evaluate(address, "batch=4", file=None, output="whole")
    with vla_eval_server() as port:
        done = evaluate(f"ws://{HOST}:{port}", "batch=4", file=None, output="kept")
        refused = evaluate(f"ws://{HOST}:{port}", "methods=[tide]", file="protocol: vla-eval", status=2)
    assert outcomes(tmp_path / "kept") == outcomes(tmp_path / "whole")
    assert len({repr(each[-1]) for each in outcomes(tmp_path / "kept")}) == 4
    assert (
        "one action at a time" in " ".join(done.stdout.split()) and "one action at a time" in refused.stderr
    )


def test_an_openpi_server_that_keeps_a_chunk_for_each_connection_starts_each_episode_afresh(
    evaluate, tmp_path
):
    queue = []

    def one_at_a_time(message):
        queue.extend([] if queue else libero_keys(message)["actions"][:4])
        return {"actions": queue.pop(0)}

    with openpi_server(one_at_a_time, connected=queue.clear) as kept, openpi_server() as whole:
        evaluate(kept, "episodes=1", output="kept")
        evaluate(whole, "episodes=1", output="whole")
    assert outcomes(tmp_path / "kept") == outcomes(tmp_path / "whole")


@pytest.mark.slow
def test_an_act_behind_vla_evals_own_bridge_runs_as_it_does_here(evaluate, tmp_path):
    act = tabletop_policy("act", tmp_path / "act")
    with vla_eval_server(act=act) as port:
        evaluate(f"ws://{HOST}:{port}", file=None, output="served")
    evaluate(act, file=None)
    served, here = (
        [row["motion"]["episode"] for row in read_rows(tmp_path / name)] for name in ("served", "run")
    )
    assert len({*here}) == 4 and served == pytest.approx(here, rel=1e-4)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_killing_the_server_and_repeating_the_command_loses_no_episode(evaluate, tmp_path, workers):
    run = partial(evaluate, file="protocol: vla-eval")
    with vla_eval_server(dies_after=32 + 8) as port:  # After two sets of probes, in the second episode.
        address = f"ws://{HOST}:{port}"
        stopped = run(address, f"workers={workers}", status=1)
    assert "repeat the command" in stopped.stderr and len(read_rows(tmp_path / "run")) == 1
    with vla_eval_server(port):
        assert "1 are stored already" in run(address, f"workers={workers}").stdout
        run(address, output="unbroken")
    assert read_rows(tmp_path / "run") == read_rows(tmp_path / "unbroken")


@pytest.mark.slow
def test_a_late_answer_is_no_failure_and_is_not_taken_for_the_next(evaluate, tmp_path):
    calls = []

    def once_late(message):
        calls.append(1)
        time.sleep(3 if len(calls) == 35 else 0)
        return libero_keys(message)

    with openpi_server(once_late) as address:
        evaluate(address, file="{protocol: openpi, timeout: 2}", output="late")
        assert len(calls) > 3 * 16  # It connected again.
        evaluate(address)
    assert read_rows(tmp_path / "late") == read_rows(tmp_path / "run")


@pytest.mark.parametrize("noise", [pytest.param(0, marks=pytest.mark.slow), 0.1])
def test_rows_are_reused_for_the_same_model_alone(evaluate, tmp_path, monkeypatch, noise):
    monkeypatch.setenv("VLA_ROBUST_CACHE", str(tmp_path / "cache"))
    model, rng = {"gain": 1.0}, np.random.default_rng(0)

    def answer(message):
        return {"actions": libero_keys(message, **model)["actions"] + rng.normal(0, noise, (8, 4))}

    with openpi_server(answer) as address:
        run = partial(evaluate, address, "episodes=1", "faults=[clean]")
        assert ("answers to one observation vary" in " ".join(run().stdout.split())) == bool(noise)
        assert "1 are stored already" in run().stdout
        model["gain"] = 0.9
        assert "holds another run" in run(status=2).stderr
        stored = []
        for model["gain"] in (0.9, 1.0, 1.0, 0.9):  # Each finds its own folder under outputs/.
            stored.append("1 are stored already" in run(output=None).stdout)
        assert stored == [False, False, True, True]


def test_a_model_that_is_swapped_within_a_run_gets_no_row(evaluate, tmp_path):
    calls = []

    def swapped(message):
        calls.append(1)
        return "Restarting" if len(calls) == 40 else libero_keys(message, 1.0 if len(calls) < 40 else 0.5)

    with openpi_server(swapped) as address:
        assert "unlike the model that this run began with" in evaluate(address, status=1).stderr
    assert len(read_rows(tmp_path / "run")) == 1


@pytest.mark.slow
def test_methods_on_frames_and_chunks_work_in_front_of_a_server(evaluate, tmp_path):
    spread = {"mean": [0] * 32, "std": [0.05] * 32}
    (tmp_path / "norm_stats.json").write_text(
        json.dumps({"norm_stats": {"state": spread, "actions": spread}})
    )
    with openpi_server() as address:
        (tmp_path / "toy.yaml").write_text(
            f"address: {address}\nprotocol: openpi\nstatistics: norm_stats.json"
        )
        methods = "methods=[frozen,anchor+realign,hold,mean_ensemble]"
        done = evaluate("toy.yaml", methods, "episodes=1", "faults=[blackout_scene]", file=None)
    rows = {row["method"]: row for row in read_rows(tmp_path / "run")}
    assert len(rows) == 4 and rows["hold"]["motion"]["episode"] < rows["frozen"]["motion"]["episode"]
    assert "no `statistics`" not in done.stdout


@pytest.mark.slow
def test_a_calibration_of_a_server_that_samples_serves_that_model_alone(evaluate, tmp_path):
    model, rng = {"gain": 1.0}, np.random.default_rng(0)

    def answer(message):
        return {"actions": libero_keys(message, **model)["actions"] + rng.normal(0, 0.1, (8, 4))}

    with openpi_server(answer) as address:
        given = [f"policy={address}", *SMALL[:2], "methods=[restore]", "episodes=3", "restore.steps=2"]
        run_command("calibrate", *given, "output=known", cwd=tmp_path)
        run = partial(evaluate, address, "methods=[restore]", "faults=[fog]", "calibration=known")
        run()
        assert len(read_rows(tmp_path / "run")) == 2
        model["gain"] = 0.5
        assert "made for other weights" in run(output="other", status=2).stderr


@pytest.mark.slow
def test_on_a_recording_the_noise_of_a_server_is_measured(tmp_path):
    rng = np.random.default_rng(0)
    run_command("collect", "episodes=2", "output=data", cwd=tmp_path)
    with openpi_server(lambda _: {"actions": rng.normal(0, 0.1, (8, 4))}) as address:
        given = f"policy={address}", "data=data", "episodes=1", "faults=[clean,fog]"
        run_command("evaluate", *given, "output=run", cwd=tmp_path)
    (policy,) = json.loads((tmp_path / "run/summary.json").read_text())["policies"]
    fog = read_rows(tmp_path / "run")[1]
    assert policy["sampling_spread"] == pytest.approx(fog["action_shift"], rel=0.3)


@pytest.mark.parametrize(
    ("arguments", "file", "message"),
    [
        (["workers=2"], None, "concurrent: true"),
        (["methods=[bid]"], "protocol: openpi", "needs the capability"),
        (["faults=[pgd]"], "protocol: openpi", "'gradients'"),
        ([], "protocl: openpi", "Did you mean 'protocol'"),
        ([], "timeout: -1", "timeout in"),
        ([], "{protocol: openpi, send: {image: top}}", "Unknown camera in `send`: 'top'"),
        ([], "{protocol: openpi, send: {image: scene, s: 'state[:9]'}}", "has 4 entries"),
        ([], "{protocol: openpi, actions: action}", "no 'action', only ['actions']"),
        ([], "{protocol: OpenPI, send: {image: scene, s: 'state[-1]'}}", "such as state[3:4]"),
        ([], "{protocol: openpi, constants: {prompt: go}}", "'prompt' is under `constants`"),
        ([], "constants: {day: 2026-01-02}", "constants in"),
        ([], "action_scale: [1, 2]", "must have 4 entries"),
        ([], "api_key_variable: A_KEY_THAT_IS_NOT_SET", "is not set"),
    ],
)
def test_what_cannot_work_is_refused_before_any_episode(evaluate, tmp_path, arguments, file, message):
    with openpi_server() as address:
        assert message in evaluate(address, *arguments, file=file, status=2).stderr
    assert not (tmp_path / "run/episodes.jsonl").exists()


@pytest.mark.parametrize(("part", "stated"), [("gripper", "continuous_01"), ("position", "absolute_xyz")])
def test_a_stated_convention_that_is_not_the_robots_is_refused(evaluate, part, stated):
    with openpi_server(metadata={"action_spec": {part: {"format": stated}}}) as address:
        assert part in evaluate(address, status=2).stderr


def test_a_server_that_has_its_client_switch_to_absolute_control_is_refused(evaluate):
    """As X-VLA's on LIBERO."""
    stated = {"position": {"format": "delta_xyz"}}
    with openpi_server(
        metadata={"action_spec": stated, "observation_params": {"absolute_action": True}}
    ) as at:
        assert "absolute positions" in evaluate(at, status=2).stderr


def test_no_token_or_key_is_stored_or_printed(evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_KEY", "made-up-key")
    with openpi_server(metadata={"you": "made-up-key"}) as address:
        address += "/?token=made-up-token"
        printed = evaluate(f"'{address}'", status=2).stderr
        assert "has a query" in printed
        (tmp_path / "toy.yaml").write_text(f"address: {address}\nprotocol: openpi\napi_key_variable: TOY_KEY")
        printed += evaluate("toy.yaml", "episodes=1", "faults=[clean]", file=None).stdout
    printed += evaluate("toy.yaml", file=None, status=2).stderr
    stored = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*.*"))
    assert "failed" in printed and "made-up" not in printed and b"made-up" not in stored


def test_a_run_waits_as_long_as_the_servers_file_says(tmp_path):
    (tmp_path / "slow.yaml").write_text("protocol: openpi\ntimeout: 900\nconstants:\n")
    settings = EvaluationSettings(timeout=30, server=str(tmp_path / "slow.yaml"))
    plan = make_plan(find_environment("tabletop"), ["frozen"], ["clean"], settings)
    with openpi_server() as address:
        plan = with_servers(plan, {"slow": address}, tmp_path, False, ALONE)
    assert plan.settings.timeout > plan.servers[address].settings.timeout == 900


def test_the_probes_are_no_part_of_the_first_replan():
    calls = []
    with openpi_server(lambda message: calls.append(1) or libero_keys(message)) as address:
        server = ServerSettings(address=address, protocol="openpi")
        policy = load_for_run(meet(server, find_environment("tabletop").describe(), []), "cpu", "stored")
        once = len(calls)
        policy.reset()
    assert len(calls) == 2 * once > 0


def test_other_commands_say_that_they_need_a_saved_policy(tmp_path):
    with openpi_server() as address:
        done = run_command("fit", "recipe=blackout", f"policy={address}", cwd=tmp_path, status=2)
    assert "is a server" in done.stderr
