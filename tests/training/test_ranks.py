"""`fit` on two ranks, against one process that accumulates their batches."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.commands import read_rows, run_command
from tests.jobs import allow_tiny_pi05, run_job, send_signals, shard_every_layer, srun, torchrun
from tests.tiny_policies import BUILDERS, lerobot_actions, our_actions
from vla_robust.policies import describe_policy, load_policy

SHORT = ("trainer.max_steps=4", "trainer.batch_size=4", "trainer.accelerator=cpu", "evaluate=false")
STRATEGIES = {"ddp": torchrun, "fsdp": srun}


def accumulating(count):
    return f"trainer.accumulate_grad_batches={count}"


def distance(folder, oracle, start):
    """How far the weights are from the oracle's, as a share of how far training moved those."""
    ours, theirs, first = (load_file(each / "model.safetensors") for each in (folder, oracle, start))
    assert ours.keys() == theirs.keys()
    apart, moved = (
        torch.cat([(weights[name] - theirs[name]).flatten() for name in theirs if name in first]).norm()
        for weights in (ours, first)
    )
    return apart / moved


@pytest.fixture(scope="module")
def given(saved):
    inputs = [f"policy={saved['pocket']}", f"data={saved['image']}"]
    return ["recipe=combined", *inputs, *SHORT, "early_step=2", "optimizer.clip_norm=0.5"]


@pytest.fixture(scope="module")
def oracle(given, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oracle")
    run_command("fit", *given, accumulating(4), "output=run", cwd=folder)
    return folder / "run"


@pytest.fixture(scope="module", params=["ddp", pytest.param("fsdp", marks=pytest.mark.slow)])
def job(request, given, tmp_path_factory):
    """A function that runs the job again, the folder of its first run, and what that printed."""

    def run(folder, *more, prepare=(), **options):
        arguments = [*given, accumulating(2), f"trainer.strategy={request.param}", "output=run", *more]
        options |= {"launcher": STRATEGIES[request.param], "prepare": [shard_every_layer, *prepare]}
        return run_job("fit", *arguments, cwd=folder, **options)

    folder = tmp_path_factory.mktemp(request.param)
    return run, folder / "run", run(folder)


def test_two_ranks_train_as_one_process_with_twice_the_batches(job, oracle, saved):
    _, output, printed = job
    for name in ("policy", "policy_early"):
        assert distance(output / name, oracle / name, saved["pocket"]) < 1e-3
    policy = load_policy(output / "policy")
    assert torch.equal(lerobot_actions(output / "policy", policy), our_actions(policy))
    assert {path.name for path in output.iterdir()} == {path.name for path in oracle.iterdir()}
    assert len(list(output.glob("logs/*/metrics.csv"))) == 1
    assert "step 4/4" in printed[0] and "Policy: run/policy" in printed[0]
    assert not any(text in printed[1] for text in ("What trains", "step 4/4", "Policy:"))


@pytest.mark.slow
def test_a_job_that_is_stopped_and_killed_resumes_to_the_same_weights(job, tmp_path):
    run, unbroken, _ = job
    printed = run(tmp_path, prepare=[partial(send_signals, [signal.SIGTERM], 1, [1])], status=143)
    assert "Saved step 1" in printed[0]
    kill = partial(send_signals, [signal.SIGKILL], 4, [0, 1])
    run(tmp_path, "trainer.checkpoint_every=3", prepare=[kill], status=-signal.SIGKILL)
    assert "step 3/4" not in run(tmp_path)[0]
    for name in ("policy", "policy_early"):
        assert describe_policy(tmp_path / "run" / name).hash == describe_policy(unbroken / name).hash


def test_another_number_of_ranks_is_another_run(job, given):
    _, output, _ = job
    error = run_command("fit", *given, accumulating(2), "output=run", cwd=output.parent, status=2).stderr
    assert "ranks is 2 there and 1 here" in error


def watch_stages(rank):
    from vla_robust.core.ranks import find_ranks
    from vla_robust.workflows.fit import stages as fitting

    def announced(function):
        def call(*arguments, **options):
            print(f"{function.__name__} among {find_ranks().size}, {torch.distributed.is_initialized()}")
            return function(*arguments, **options)

        return call

    fitting.cached_demonstrations = announced(fitting.cached_demonstrations)
    fitting.evaluate = announced(fitting.evaluate)


@pytest.mark.slow
def test_rank_zero_alone_records_and_evaluates(tmp_path):
    small = ["demonstrations.episodes=1", "evaluation.episodes=1", "evaluation.workers=0", "faults=clean"]
    arguments = ["recipe=blackout", *SHORT[:3], *small, "output=run"]
    printed = run_job("fit", *arguments, cwd=tmp_path, prepare=[watch_stages])
    assert "cached_demonstrations among 2, True" in printed[0] and "evaluate among 1, False" in printed[0]
    assert "among" not in printed[1]
    assert [row["policy"] for row in read_rows(tmp_path / "run/evaluation")] == ["after", "before"]


def use_own_disk(rank):
    Path(f"node{rank}").mkdir()
    os.chdir(f"node{rank}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "prepare", "message"),
    [
        (["blackout.cameras=[writs]"], [], "Did you mean 'wrist'"),
        (["optimizer.lr=1e20"], [], "The loss is"),
        ([], [use_own_disk], "Rank 1 cannot see output=run"),
    ],
)
def test_every_rank_hears_of_an_error(given, tmp_path, arguments, prepare, message):
    for printed in run_job("fit", *given, *arguments, "output=run", cwd=tmp_path, prepare=prepare, status=2):
        assert message in printed and "Traceback" not in printed


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["recipe=dart"], torchrun(1, 2), "recipe=dart runs in one process"),
        (["recipe=fla"], srun(0, 2), "recipe=fla runs in one process"),
        (["-m", "recipe=blackout", "seed=0,1"], torchrun(0, 2), "cannot run a sweep"),
        (["recipe=blackout"], srun(0, 2) | {"SLURM_NTASKS_PER_NODE": ""}, "--ntasks-per-node"),
        (["recipe=blackout"], srun(0, 3) | {"SLURM_NTASKS_PER_NODE": 2}, "the same number"),
        (["recipe=blackout", "trainer.strategy=fsdp"], {}, "this is the only one"),
        (["recipe=blackout", "trainer.strategy=fsdp", "trainer.precision=16-mixed"], {}, "bf16-mixed"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_it_connects(
    tmp_path, monkeypatch, arguments, variables, message
):
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_, **__: pytest.fail("Connected"))
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert message in run_command("fit", *arguments, "output=run", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_batch_script_that_calls_no_srun_trains_alone(given, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_, **__: pytest.fail("Connected"))
    for name, value in srun(0, 4).items():
        if "STEP" not in name:
            monkeypatch.setenv(name, str(value))
    run_command("fit", *given, "output=run", cwd=tmp_path)
    assert json.loads((tmp_path / "run/manifest.json").read_text())["settings"]["ranks"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("family", "more"),
    [
        *((family, ["recipe=blackout"]) for family in BUILDERS if family != "pocket"),
        ("smolvla", ["recipe=blackout", "lora.rank=2", "trainer.precision=bf16-mixed"]),
        ("smolvla", ["recipe=blackout", "trainer.gradient_checkpointing=true"]),
        ("pi05", ["recipe=blackout", "trainer.gradient_checkpointing=true"]),
        ("smolvla", ["recipe=delayed", "delayed.freshness=true"]),
        ("smolvla", ["recipe=patch_defence", "patch.iterations=1"]),
    ],
    ids=str,
)
def test_every_family_resumes_on_two_ranks_as_one_process_trains(saved, tmp_path, strategy, family, more):
    options = {"use_group_norm": True} if family == "diffusion" else {}  # Batch norms are rank 0's.
    start = BUILDERS[family](tmp_path / "start", **options)
    given = [*more, f"policy={start}", f"data={saved['image']}", *SHORT, "trainer.max_steps=2"]
    run_command("fit", *given, accumulating(2), "output=one", cwd=tmp_path)
    job = partial(run_job, "fit", *given, f"trainer.strategy={strategy}", "output=two", cwd=tmp_path)
    prepare = [shard_every_layer, *[allow_tiny_pi05] * family.startswith("pi0")]
    job(prepare=[*prepare, partial(send_signals, [signal.SIGTERM], 1, [0])], status=143)
    job(prepare=prepare)
    assert distance(tmp_path / "two/policy", tmp_path / "one/policy", start) < 1e-2


@pytest.mark.slow
def test_the_real_torchrun_starts_a_job(given, oracle, saved, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "vla_robust.fit"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [*launcher, *given, accumulating(2), "trainer.strategy=fsdp", "output=run"],
        cwd=tmp_path,
        env=variables,
        check=True,
    )
    assert distance(tmp_path / "run/policy", oracle / "policy", saved["pocket"]) < 1e-3
