"""Runs a command as the processes of a torchrun or Slurm job, over loopback.

They are forked from one server that has made the imports, so a job costs little more than its work.
"""

import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.tiny_policies import shrink_pi05

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["torch._dynamo", "vla_robust.workflows.fit.stages", "vla_robust.training.sharding"]
)
SECONDS = 300


def torchrun(rank, size):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    return {"TORCHELASTIC_RUN_ID": "test", **place}


def srun(rank, size):
    """One task on each of several nodes."""
    counts = {"NTASKS": size, "STEP_NUM_TASKS": size, "NNODES": size, "NTASKS_PER_NODE": 1}
    place = {"PROCID": rank, "NODEID": rank, "LOCALID": 0, "JOB_NAME": "test"}
    return {f"SLURM_{name}": value for name, value in (counts | place).items()}


def run_job(name, *arguments, cwd, size=2, launcher=torchrun, prepare=(), status=0):
    """Each rank first calls the functions in `prepare`, with its rank. Returns what each one printed."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    processes = []
    for rank in range(size):
        variables = {**os.environ, **shared, **launcher(rank, size)}
        job = SimpleNamespace(name=name, arguments=arguments, cwd=cwd, variables=variables, prepare=prepare)
        processes.append(PROCESSES.Process(target=_run_rank, args=(job, rank)))
        processes[-1].start()
    for process in processes:
        process.join(SECONDS)
        process.kill()
    printed = [Path(cwd, f"rank{rank}.log").read_text() for rank in range(size)]
    statuses = [process.exitcode for process in processes]
    assert statuses == (status if isinstance(status, list) else [status] * size), "\n".join(printed)
    return printed


def _run_rank(job, rank):
    os.setpgid(0, 0)
    os.chdir(job.cwd)
    os.environ.update({name: str(value) for name, value in job.variables.items()})
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method("fork", force=True)
    with Path(f"rank{rank}.log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    for function in job.prepare:
        function(rank)
    sys.argv = [job.name, *map(str, job.arguments)]
    runpy.run_module(f"vla_robust.{job.name}", run_name="__main__", alter_sys=True)


def send_signals(numbers, step, victims, rank):
    """In the middle of `step`, to the rank and its loader's workers, as a terminal or Slurm would."""
    from vla_robust.training import FinetuneModule

    def on_before_backward(self, _):
        while self.global_step == step - 1 and rank in victims and numbers:
            # From outside: a worker does obey its parent's SIGTERM.
            subprocess.run(f"kill -{int(numbers.pop(0))} -{os.getpid()}", shell=True, process_group=0)

    FinetuneModule.on_before_backward = on_before_backward


def shard_every_layer(rank):
    """Tiny policies have no layer that FSDP would take on its own."""
    from vla_robust.training import sharding

    sharding.SMALLEST_UNIT = 1


def allow_tiny_pi05(rank):
    shrink_pi05()
    shrink_pi05("pi0")
