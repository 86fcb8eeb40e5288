"""Runs the episodes that a folder still lacks, then writes its report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vla_robust.errors import InputError, SimulatorError
from vla_robust.evaluation.bench import Bench
from vla_robust.evaluation.calibrations import calibration_path, keep_calibration, kept_calibration
from vla_robust.evaluation.plan import Conditions, Job, PolicySource
from vla_robust.evaluation.pool import Pool
from vla_robust.evaluation.references import References
from vla_robust.evaluation.store import NOT_STARTED, Store, library_versions, record_platform
from vla_robust.faults import Fault
from vla_robust.faults.attacks import read_patch, write_patch
from vla_robust.files import MANIFEST, claim, write_json
from vla_robust.policies import PolicyInfo
from vla_robust.policies.sources import DEFAULT_POLICY
from vla_robust.reporting import write_report
from vla_robust.reporting.calibrations import describe_calibration
from vla_robust.reporting.runs import FORMAT
from vla_robust.seeding import keyed_seed

SMALL_POLICY_BYTES = 100e6
MOST_DEFAULT_WORKERS = MOST_DEFAULT_THREADS = 8
EPISODES_PER_WORKER = 20
"""A worker takes seconds to start, so by default it is started only for this many episodes."""


def evaluate(
    conditions: Conditions,
    sources: Mapping[str, PolicySource],
    output: Path,
    cameras: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Evaluate the labelled policies, and return the summary. The first arm is the baseline."""
    policies = {label: conditions.admit(source, cameras) for label, source in sources.items()}
    weak = {label: conditions.weak_policy(info) for label, info in policies.items()}
    reference = None
    if any(fault.needs_reference for fault in conditions.faults):
        named = conditions.settings.reference
        reference = policies.get(named or next(iter(policies))) or conditions.admit(named, cameras)
    with claim(output, _manifest(conditions, sources, policies, weak, reference)) as manifest:
        store = Store(output)
        jobs = list(_jobs(conditions, policies, output))
        missing = [job for job in jobs if job.key not in store]
        sizes = map(len, (policies, conditions.stacks, conditions.faults, conditions.episodes))
        print(
            f"Evaluating on {conditions.spec.name}: policies × methods × faults × episodes = "
            f"{' × '.join(map(str, sizes))} = {len(jobs)}, of which "
            f"{len(jobs) - len(missing)} are stored already.",
            flush=True,
        )
        lost = []
        if missing:
            needed = [
                *([reference] if reference and reference not in policies.values() else []),
                *policies.values(),
            ]
            with _pool(conditions, needed, len(missing)) as pool:
                platform = {"versions": library_versions(), "renderer": pool.inspect(needed)}
                record_platform(output, manifest, platform)
                missing = _prepared(conditions, missing, weak, pool, platform, manifest, output)
                write_json(output / MANIFEST, manifest)
                missing = list(_patched(missing, pool, output))
                rows = (
                    References(conditions, reference, platform).run(pool, missing)
                    if reference
                    else pool.run(missing)
                )
                for _, row in tqdm(
                    rows, "Episodes", len(missing), mininterval=2, unit="episode", smoothing=0
                ):
                    store.append(row)
                lost = pool.lost
        if lost:
            raise SimulatorError(
                "The simulator failed these episodes at every attempt, so the run is unfinished. What ran is "
                f"stored in {output}; repeat the command to try the rest.\n" + "\n".join(lost)
            )
        return write_report([output], output)


def _jobs(conditions: Conditions, policies: Mapping[str, PolicyInfo], output: Path) -> Iterator[Job]:
    """By policy and then by task, since loading either is slow."""
    episodes = sorted(conditions.episodes, key=lambda episode: conditions.spec.tasks.index(episode.task))
    filmed = set(conditions.episodes[: conditions.settings.clips])
    for (label, policy), episode, (method, stack), fault in product(
        policies.items(), episodes, conditions.stacks.items(), conditions.faults
    ):
        job = Job((label, method, fault.label), policy, stack, fault, episode)
        clip = output / "clips" / f"{keyed_seed(*job.key):x}.mp4"
        yield replace(job, clip=clip) if episode in filmed else job


def _prepared(
    conditions: Conditions,
    jobs: Sequence[Job],
    weak: Mapping[str, PolicyInfo | None],
    pool: Pool,
    platform: Mapping[str, Any],
    manifest: dict[str, Any],
    output: Path,
) -> list[Job]:
    """The jobs with what their methods need, made and checked now.

    The run keeps its calibrations, since one made anew on another platform differs in its last bits.
    """
    if not conditions.methods:
        return list(jobs)
    extras: dict[str, dict[str, Any]] = {}
    for label, job in {job.labels[0]: job for job in jobs}.items():
        path = None
        if conditions.statistics:
            kept = kept_calibration(output, label)
            path = kept if kept.exists() else calibration_path(conditions, job.policy, platform)
        extras[label] = {"calibration": path, "weak_policy": weak[label]}
        if path and not path.exists():
            print(f"Calibrating {label} on nominal episodes of its own. This is done once.", flush=True)
        if described := pool.prepare(replace(job, stack=tuple(conditions.methods), **extras[label])):
            if manifest.setdefault("calibrations", {}).setdefault(label, described) != described:
                raise InputError(
                    f"This run began with another calibration of {label} than this machine now gives, and "
                    "rows from the two would share a label. Choose a new output folder."
                )
            print(f"{label}: {describe_calibration(described)}", flush=True)
    for label, extra in extras.items():
        if extra["calibration"]:
            keep_calibration(extra["calibration"], output, label)
    return [replace(job, **extras[job.labels[0]]) for job in jobs]


def _patched(jobs: Sequence[Job], pool: Pool, output: Path) -> Iterator[Job]:
    """The jobs with a patch for each policy and fault that needs one. The run keeps them, to resume."""
    faults: dict[Path, Fault] = {}
    for job in jobs:
        if job.fault.blank_patches:
            file = output / "patches" / f"{keyed_seed(job.labels[0], job.fault.label):x}.png"
            if file not in faults:
                if not file.exists():
                    print(f"Optimising {job.fault.label} against {job.labels[0]}, into {file}.", flush=True)
                    write_patch(pool.optimise_patch(job), file)
                faults[file] = job.fault.with_patch(read_patch(file))
            job = replace(job, fault=faults[file])
        yield job


def default_threads(policies: Sequence[PolicyInfo]) -> int:
    return 1 if _are_small(policies) else min(_cores(), MOST_DEFAULT_THREADS)


def _are_small(policies: Sequence[PolicyInfo]) -> bool:
    return all(info.weight_bytes < SMALL_POLICY_BYTES for info in policies)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _pool(conditions: Conditions, policies: Sequence[PolicyInfo], episodes: int) -> Pool:
    settings = conditions.settings
    workers = settings.workers
    if workers is None:
        fitting = int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / conditions.env.worker_memory)
        most = min(_cores(), fitting, MOST_DEFAULT_WORKERS, episodes // EPISODES_PER_WORKER)
        workers = max(1, most) if _are_small(policies) else 1
    threads = settings.threads or default_threads(policies)
    bench = Bench(
        conditions.env, settings, conditions.executed_steps, conditions.device, threads, conditions.batch
    )
    return Pool(bench, min(workers, episodes))


def _manifest(
    conditions: Conditions,
    sources: Mapping[str, PolicySource],
    policies: Mapping[str, PolicyInfo],
    weak: Mapping[str, PolicyInfo | None],
    reference: PolicyInfo | None,
) -> dict[str, Any]:
    described = {
        label: {
            "hash": info.hash,
            "family": info.family,
            "chunk_size": info.chunk_size,
            "cameras": info.cameras,
        }
        for label, info in policies.items()
    }
    for label, early in weak.items():
        if early:
            described[label]["weak_policy"] = early.hash
    return {
        "kind": "evaluate",
        "format": FORMAT,
        "settings": {
            "policies": described,
            "baseline": [next(iter(policies)), next(iter(conditions.stacks))],
            "reference": reference and reference.hash,
            **conditions.describe(),
        },
        "sources": {label: str(source or DEFAULT_POLICY) for label, source in sources.items()},
        "versions": library_versions(),
        "renderer": NOT_STARTED,
    }
