"""What jobs need before they run: calibrations and patches, which the run makes once and keeps."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from vla_robust.control.calibration import FORMAT, find_calibration, needed_statistics
from vla_robust.core.atomic import atomic_file
from vla_robust.core.fingerprint import identify
from vla_robust.core.seeding import keyed_seed
from vla_robust.errors import InputError
from vla_robust.evaluation.episodes.episode_runner import EpisodeRunner
from vla_robust.evaluation.identity import cache_path
from vla_robust.evaluation.plan import Job, Plan, RunPlan
from vla_robust.evaluation.workers.pool import Pool
from vla_robust.faults import Fault
from vla_robust.faults.attacks import read_patch, write_patch
from vla_robust.policies import PolicyInfo
from vla_robust.records.row import Key
from vla_robust.reporting.calibrations import describe_calibration


def prepare_methods(
    plan: RunPlan,
    jobs: Sequence[Job],
    pool: Pool,
    platform: Mapping[str, Any],
    manifest: dict[str, Any],
    output: Path,
) -> None:
    """Make and check what the methods need, and describe the calibrations in `manifest`.

    The run keeps its calibrations, since one made anew on another platform differs in its last bits.
    A run that has grown adds the statistics of its new methods to them.
    """
    if not plan.methods:
        return
    paths = {}
    for label, job in {job.labels[0]: job for job in jobs}.items():
        path, kept = None, calibration_file(output, label)
        held = calibration_header(kept)["figures"] if kept.exists() else {}
        if any(kind.name not in held for kind in plan.statistics):
            path = paths[label] = calibration_path(plan, job.policy, platform)
        elif plan.statistics:
            path = kept
        if path and not path.exists():
            print(f"Calibrating {label} on nominal episodes of its own. This is done once.", flush=True)
        with_all_methods = replace(job, stack=tuple(plan.methods), calibration=path)
        if described := pool.call(EpisodeRunner.prepare, with_all_methods):
            described = described | {"figures": described["figures"] | held}
            began = manifest.setdefault("calibrations", {}).get(label, described)["figures"]
            if any(described["figures"].get(name, figures) != figures for name, figures in began.items()):
                raise InputError(
                    f"This run began with another calibration of {label} than this machine now gives, and "
                    "rows from the two would share a label. Choose a new output folder."
                )
            manifest["calibrations"][label] = described
            print(f"{label}: {describe_calibration(described)}", flush=True)
    for label, path in paths.items():
        add_statistics(calibration_file(output, label), path)


def add_statistics(kept: Path, source: Path) -> None:
    """Give the run's calibration those of `source` that it lacks."""
    _write_statistics(kept, _statistics_in(source) | _statistics_in(kept))


def discard_unused(plan: Plan, keys: Collection[Key], manifest: dict[str, Any], output: Path) -> None:
    """Delete the patches and statistics that no row has used. Their labels may now stand for others."""
    policies, methods, faults = ({str(key[place]) for key in keys} for place in range(3))
    used = [kind.name for kind in needed_statistics(each for label in methods for each in plan.stacks[label])]
    kept = {patch_path(output, policy, fault) for policy in policies for fault in faults}
    described = manifest.pop("calibrations", {})
    for label in policies if used else ():
        kept.add(file := calibration_file(output, label))
        held = _statistics_in(file)
        if plan.settings.calibration is None and held.keys() > set(used):
            _write_statistics(file, held := {name: file for name in held if name in used})
        if label in described:
            figures = {
                name: each for name, each in described[label]["figures"].items() if name in (*held, *used)
            }
            manifest.setdefault("calibrations", {})[label] = described[label] | {"figures": figures}
    for file in {*output.glob("patches/*.png"), *output.glob("calibrations/*.safetensors")} - kept:
        if re.fullmatch("[0-9a-f]{10,}", file.stem):  # Not one that the user put there.
            file.unlink()


def calibration_header(calibration: Path) -> dict[str, Any]:
    try:
        with safe_open(calibration, "pt") as file:
            return json.loads((file.metadata() or {})["vla_robust"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(
            f"{calibration} is damaged ({error!r}). Delete it, and repeat the command."
        ) from None


def _statistics_in(calibration: Path) -> dict[str, Path]:
    return (
        dict.fromkeys(calibration_header(calibration)["figures"], calibration) if calibration.exists() else {}
    )


def _write_statistics(calibration: Path, sources: Mapping[str, Path]) -> None:
    """Each statistic comes from the file that `sources` gives for it. None depends on the others."""
    header = calibration_header(next(iter(sources.values())))
    header["figures"] = {
        name: calibration_header(source)["figures"][name] for name, source in sources.items()
    }
    tensors = {
        key: tensor
        for source in set(sources.values())
        for key, tensor in load_file(source).items()
        if sources.get(key.partition("/")[0]) == source
    }
    with atomic_file(calibration) as draft:
        save_file(tensors, draft, {"vla_robust": json.dumps(header)})


def calibration_path(plan: RunPlan, policy: PolicyInfo, platform: Mapping[str, Any]) -> Path:
    """The user's, or the cache's, which may not exist yet. All seeds of a sweep share it."""
    if plan.settings.calibration is not None:
        return find_calibration(plan.settings.calibration)
    made_of = FORMAT, [task.name for task in plan.spec.tasks], identify(*plan.statistics), platform
    return cache_path("calibrations", plan, policy, *made_of).with_suffix(".safetensors")


def prepare_patches(jobs: Sequence[Job], pool: Pool, output: Path) -> None:
    """One for each policy and fault that needs one."""
    for file, job in {_patch_file(job, output): job for job in jobs if job.fault.blank_patches}.items():
        if not file.exists():
            print(f"Optimising {job.fault.label} against {job.labels[0]}, into {file}.", flush=True)
            write_patch(pool.call(EpisodeRunner.optimise_patch, job), file)


def equipped(plan: RunPlan, jobs: Sequence[Job], output: Path) -> Iterator[Job]:
    """The jobs with what the run keeps, which is the same for every rank and every resume."""
    faults: dict[Path, Fault] = {}
    calibrated = bool(plan.statistics)
    for job in jobs:
        if job.fault.blank_patches:
            if (file := _patch_file(job, output)) not in faults:
                faults[file] = job.fault.with_patch(read_patch(file))
            job = replace(job, fault=faults[file])
        yield replace(job, calibration=calibration_file(output, job.labels[0])) if calibrated else job


def calibration_file(output: Path, label: str) -> Path:
    return output / "calibrations" / f"{keyed_seed(label):x}.safetensors"


def _patch_file(job: Job, output: Path) -> Path:
    return patch_path(output, job.labels[0], job.fault.label)


def patch_path(output: Path, policy: str, fault: str) -> Path:
    return output / "patches" / f"{keyed_seed(policy, fault):x}.png"
