"""The choice of workers and devices, for machines that are only described."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from vla_robust.core.ranks import ALONE
from vla_robust.envs.graphics import render_gpu
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.evaluation import runner
from vla_robust.evaluation.plan import make_plan
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.evaluation.workers.placement import (
    Demand,
    Machine,
    cgroup_limits,
    default_simulators,
    default_threads,
    default_workers,
    share_gpus,
    survey,
    worker_devices,
)

GB = 1e9
POCKET, SMOLVLA, GROOT = 2e6, 0.9 * GB, 12 * GB
TWO_GPUS = {0: 80 * GB, 1: 70 * GB}


TABLETOP, LIBERO = TabletopConfig(), LiberoConfig()


@pytest.mark.parametrize(
    ("machine", "demand", "expected"),
    [
        (Machine(16, 64 * GB, {}), Demand(TABLETOP, POCKET, 1000), (16, 0)),
        (Machine(16, 64 * GB, {}), Demand(TABLETOP, POCKET, 50), (2, 0)),
        (Machine(16, 128 * GB, {}), Demand(LIBERO, POCKET, 1000), (8, 2)),
        (Machine(16, 128 * GB, {}), Demand(LIBERO, POCKET, 1000, batchable=False), (16, 0)),
        (Machine(2, 16 * GB, {}), Demand(LIBERO, POCKET, 20), (1, 2)),
        (Machine(32, 256 * GB, {}), Demand(LIBERO, SMOLVLA, 1000, threads=8), (4, 0)),
        (Machine(2, 2 * GB, {}), Demand(LIBERO, SMOLVLA, 0, threads=8), (1, 0)),
        (Machine(16, 128 * GB, {0: 80 * GB}), Demand(TABLETOP, POCKET, 1000, batch=32), (4, 3)),
        (Machine(64, 512 * GB, {0: 24 * GB}), Demand(LIBERO, SMOLVLA, 1000, batch=16), (1, 16)),
        (Machine(64, 512 * GB, {0: 24 * GB}), Demand(LIBERO, GROOT, 1000, batch=8), (1, 8)),
        (Machine(64, 512 * GB, {0: 24 * GB}), Demand(LIBERO, GROOT, 1000, batchable=False), (1, 2)),
        (Machine(16, 512 * GB, TWO_GPUS), Demand(LIBERO, SMOLVLA, 1000, batch=16), (2, 7)),
        (Machine(64, 512 * GB, TWO_GPUS), Demand(LIBERO, SMOLVLA, 1000, interleaves=False), (16, 0)),
        (Machine(64, 512 * GB, TWO_GPUS), Demand(LIBERO, GROOT, 1000, interleaves=False), (2, 0)),
    ],
)
def test_workers_and_simulators_suit_the_policy_and_the_machine(machine, demand, expected):
    workers = default_workers(machine, demand)
    assert (workers, default_simulators(machine, demand, workers)) == expected


def test_simulators_fit_the_memory():
    machine, demand = Machine(64, 16 * GB, {0: 24 * GB}), Demand(TABLETOP, SMOLVLA, 1000, batch=16)
    assert [default_simulators(machine, demand, workers) for workers in (0, 1, 2)] == [0, 7, 2]


def test_only_a_large_policy_on_the_cpu_gets_several_threads(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert [default_threads(POCKET), default_threads(SMOLVLA), default_threads(SMOLVLA, "cuda")] == [1, 8, 1]


def test_workers_take_turns_over_their_ranks_gpus():
    assert [list(share_gpus(4, rank, 2)) for rank in range(2)] == [[0, 2], [1, 3]]
    assert [list(share_gpus(2, rank, 4)) for rank in range(4)] == [[0], [1], [0], [1]]
    assert worker_devices(Machine(8, GB, {1: GB, 3: GB}), "cuda", POCKET, 3) == ["cuda:1", "cuda:3", "cuda:1"]
    assert worker_devices(Machine(8, GB, {}), "cpu", POCKET, 2) == ["cpu", "cpu"]


def test_a_full_gpu_gets_no_worker_and_a_busy_one_limits_no_other(monkeypatch):
    def free(index):
        if index == 0:
            raise RuntimeError("CUDA error: out of memory")
        return {1: GB, 2: 6 * GB, 3: 20 * GB}[index], 80 * GB

    monkeypatch.setattr(torch.cuda, "mem_get_info", free)
    machine = Machine(64, 512 * GB, survey(range(4), ALONE).gpus)
    assert default_workers(machine, Demand(TABLETOP, SMOLVLA, 1000)) == 4
    assert worker_devices(machine, "cuda", SMOLVLA, 4) == ["cuda:2", "cuda:3", "cuda:3", "cuda:3"]
    assert worker_devices(machine, "cuda", GROOT, 2) == ["cuda:3", "cuda:3"]


def test_a_run_without_workers_stays_on_the_current_gpu_and_asks_no_other(monkeypatch):
    plan = make_plan(TabletopConfig(), ["frozen"], ["clean"], EvaluationSettings(workers=0))
    for name, answer in {"is_available": True, "device_count": 4, "current_device": 2}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "mem_get_info", pytest.fail)
    monkeypatch.setattr(runner, "Pool", lambda episodes, devices: (episodes.device, devices))
    policies = [SimpleNamespace(weight_bytes=POCKET, capabilities={"batching"})]
    assert runner._pool(replace(plan, device="cuda"), policies, 100, ALONE) == ("cuda", [])
    assert [render_gpu(device) for device in ("cuda", "cuda:1", "cpu")] == [2, 1, 0]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job_7/step_0",
            "sys/fs/cgroup/job_7/memory.max": "8000",
            "sys/fs/cgroup/job_7/step_0/memory.max": "max",
            "sys/fs/cgroup/job_7/cpu.max": "max 100000",
            "sys/fs/cgroup/cpu.max": "250000 100000",
        },
        {
            "proc/self/cgroup": "5:memory:/job_7\n4:cpu,cpuacct:/job_7\n1:name=systemd:/",
            "sys/fs/cgroup/memory/job_7/memory.limit_in_bytes": "8000",
            "sys/fs/cgroup/cpu,cpuacct/job_7/cpu.cfs_quota_us": "250000",
            "sys/fs/cgroup/cpu,cpuacct/job_7/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_a_jobs_limits_are_found_in_either_kind_of_cgroup(tmp_path, files):
    assert cgroup_limits(tmp_path) == (float("inf"), float("inf"))
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert cgroup_limits(tmp_path) == (2.5, 8000)
