"""One run on several ranks, over loopback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.commands import read_rows, run_command
from tests.jobs import run_job, srun, torchrun
from vla_robust import run_benchmark
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.evaluation.episodes import scheduler
from vla_robust.evaluation.workers import sharding
from vla_robust.evaluation.workers.sharding import shard

RUN = [
    *("methods=[frozen,mean_embedding]", "faults=[clean,fog,blackout_wrist]", "episodes=3"),
    *("env.max_steps=12", "env.tasks=[red_on_tray,green_on_mat]", "clips=1", "workers=0", "output=run"),
]


@pytest.mark.parametrize("size", [1, 2, 7])
def test_each_job_goes_to_one_rank_with_the_others_of_its_initial_state(size):
    jobs = [SimpleNamespace(policy=p, episode=e, fault=f) for p in "ab" for e in range(5) for f in "xyz"]
    shards = [shard(jobs, rank, size) for rank in range(size)]
    assert sorted(map(id, jobs)) == sorted(id(job) for each in shards for job in each)
    assert {len(each) for each in shards} == {1: {30}, 2: {18, 12}, 7: {6, 0}}[size]


def test_a_call_from_python_runs_alone_inside_a_job(tmp_path, monkeypatch):
    for name, value in torchrun(1, 2).items():
        monkeypatch.setenv(name, str(value))
    run_benchmark(env=TabletopConfig(max_steps=1), faults=["clean"], episodes=2, clips=0, output=tmp_path)
    assert len(read_rows(tmp_path)) == 2


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    run_command("evaluate", *RUN, cwd=folder)
    return read_rows(folder / "run")


def own_cache(rank):
    os.environ["VLA_ROBUST_CACHE"] = str(Path(f"cache{rank}").absolute())


def rank_0_is_last(rank):
    """It starts only when all of the other rank's rows are on disk."""
    play, rows = scheduler.play, Path("run/episodes.jsonl")

    def late(*arguments):
        while not (rows.exists() and rows.read_text().count("\n") >= 6):
            time.sleep(0.05)
        return play(*arguments)

    scheduler.play = late if rank == 0 else play


def rank_1_dies_after_two_rows(rank):
    sending, sent = sharding.json.dumps, []

    def dumps(row):
        if len(sent) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        sent.append(row)
        return sending(row)

    if rank == 1:
        sharding.json = SimpleNamespace(dumps=dumps)


@pytest.mark.slow
def test_two_uneven_ranks_give_the_rows_of_one_and_store_each_at_once(alone, tmp_path):
    first, second = run_job("evaluate", *RUN, cwd=tmp_path, prepare=[own_cache, rank_0_is_last])
    assert read_rows(tmp_path / "run") == alone
    assert "Calibrating" in first and "Report:" in first
    assert "Calibrating" not in second and "Report:" not in second
    assert (tmp_path / "run/report.html").read_text().count("<video") == 6


@pytest.mark.slow
def test_a_job_that_lost_a_rank_resumes_with_more_ranks_than_episodes(alone, tmp_path):
    job = {"cwd": tmp_path, "launcher": srun}
    first, _ = run_job(
        "evaluate", *RUN, **job, prepare=[rank_1_dies_after_two_rows], status=[1, -signal.SIGKILL]
    )
    assert "Another rank has stopped" in first and "Traceback" not in first
    assert len(read_rows(tmp_path / "run")) == 12 + 2
    assert "14 are stored already" in run_job("evaluate", *RUN, **job, size=3)[0]
    assert read_rows(tmp_path / "run") == alone


@pytest.mark.slow
def test_the_real_torchrun_shares_a_run(alone, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "vla_robust.evaluate"]
    subprocess.run([*launcher, *RUN], cwd=tmp_path, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    assert read_rows(tmp_path / "run") == alone


def another_folder(rank):
    Path(str(rank)).mkdir()
    os.chdir(str(rank))


@pytest.mark.slow
def test_ranks_that_would_not_make_one_run_are_refused(tmp_path):
    for printed in run_job("evaluate", *RUN, cwd=tmp_path, prepare=[another_folder], status=2):
        assert "would not make one run: output" in printed
    for printed in run_job("evaluate", "-m", "seed=0,1", *RUN, cwd=tmp_path, status=2):
        assert "cannot run a sweep" in printed
    assert not list(tmp_path.rglob("run"))
