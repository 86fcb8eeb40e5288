"""However a run stops, it keeps each finished episode once, and the same command completes it."""

import os
import resource
import signal
from functools import partial
from pathlib import Path

import pytest

from tests.commands import read_rows, run_command, snapshot
from tests.jobs import run_job
from vla_robust.core.files import MANIFEST, claim, read_json
from vla_robust.evaluation.workers.worker import Worker
from vla_robust.records.store import Store

RUN = ["faults=[clean,blackout_wrist]", "episodes=3", "env.max_steps=12", "clips=0", "output=run"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run_command("evaluate", *RUN, "workers=0", cwd=folder)
    return folder / "run"


def assert_resumes(folder, unbroken, stored):
    before = (folder / "run/episodes.jsonl").read_text()
    assert before.count("\n") == stored and before.endswith("\n")
    assert f"{stored} are stored already" in run_command("evaluate", *RUN, "workers=0", cwd=folder).stdout
    assert (folder / "run/episodes.jsonl").read_text().startswith(before)
    assert read_rows(folder / "run") == read_rows(unbroken)


def test_a_disk_that_fills_in_the_middle_of_a_row(unbroken, tmp_path, monkeypatch):
    append, limits = Store.append, resource.getrlimit(resource.RLIMIT_FSIZE)
    room = int((unbroken / "episodes.jsonl").stat().st_size * 2.5 / 6)

    def cramped(store, row):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            append(store, row)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "append", cramped)
        error = run_command("evaluate", *RUN, "workers=0", cwd=tmp_path, status=2).stderr
    assert "no room to write run" in error and "the same command resumes" in error
    assert_resumes(tmp_path, unbroken, 2)


def signal_after_two_rows(number, rank):
    """Any worker is frozen first, so that it cannot end by itself."""
    append, start, pids = Store.append, Worker._start, []

    def noted(worker):
        start(worker)
        pids.append(worker._child.pid)
        Path("workers").write_text(" ".join(map(str, pids)))

    def counted(store, row):
        append(store, row)
        if len(store._keys) == 2:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            os.kill(os.getpid(), number)

    Store.append, Worker._start = counted, noted


@pytest.mark.slow
@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGINT, 1), (signal.SIGTERM, 1)])
def test_ctrl_c_and_sigterm_leave_no_worker_behind(unbroken, tmp_path, number, workers):
    job = {"cwd": tmp_path, "size": 1, "prepare": [partial(signal_after_two_rows, number)]}
    (printed,) = run_job("evaluate", *RUN, f"workers={workers}", **job, status=128 + number)
    assert "The same command resumes" in printed and "Traceback" not in printed
    for pid in (tmp_path / "workers").read_text().split() if workers else ():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
    assert_resumes(tmp_path, unbroken, 2)


@pytest.mark.slow
def test_a_second_job_on_the_folder_is_refused_on_every_rank(unbroken):
    with claim(unbroken, read_json(unbroken / MANIFEST)):
        before = snapshot(unbroken)
        for printed in run_job("evaluate", *RUN, cwd=unbroken.parent, status=2):
            assert "Another command is writing" in printed
        assert snapshot(unbroken) == before
