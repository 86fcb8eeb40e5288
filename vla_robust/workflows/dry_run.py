"""`vla_robust.run_dry_run`: replay a recording through an export, and judge whether it is fit to run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from vla_robust.core.files import claim, write_json
from vla_robust.core.fingerprint import identify
from vla_robust.core.named_files import folder_digests
from vla_robust.core.observation import ACTION
from vla_robust.core.progress import ProgressBar
from vla_robust.core.sources import own_code
from vla_robust.data.replay import Reel
from vla_robust.data.source import open_dataset
from vla_robust.deploy.command import rollout_command
from vla_robust.deploy.dry_run.figures import Figures
from vla_robust.deploy.dry_run.replay import Replay, rehearse
from vla_robust.deploy.dry_run.verdict import judge
from vla_robust.deploy.export.manifest import Export, read_export
from vla_robust.deploy.export.parts import POLICY
from vla_robust.deploy.guards.safe_controller import SafeController
from vla_robust.deploy.guards.watchdog import unanswered_cameras
from vla_robust.deploy.injection import check_frame_faults
from vla_robust.deploy.plugin.folder import load_safe_controller
from vla_robust.deploy.recorded.recording import Recording
from vla_robust.deploy.rehearsal import rollout_device
from vla_robust.faults import CLEAN, Fault, make_faults
from vla_robust.policies.cameras import match_cameras
from vla_robust.policies.checkpoint.processors import PREPROCESSOR, SavedProcessor
from vla_robust.policies.checkpoint.sources import find_policy
from vla_robust.workflows.output import PLUMBING, Output
from vla_robust.workflows.parsing import make_config
from vla_robust.workflows.settings import DryRunConfig

FORMAT = 1
SUMMARY = "summary.json"


@dataclass(frozen=True)
class DryRun:
    """`summary` is what was written to `file`."""

    file: Path
    summary: dict[str, Any]

    @property
    def fit(self) -> bool:
        return self.summary["verdict"]["fit"]


def run_dry_run(
    export: str | Path, data: str | Path, *, output: str | Path | None = None, **settings: Any
) -> DryRun:
    """Replay `data` through `export`, clean and under faults. The result's `fit` is the verdict.

    `settings` are the other fields of `DryRunConfig`, such as `episodes` and `faults`.
    """
    config = make_config(DryRunConfig, dict(settings, export=export, data=data, output=output))
    return dry_run(config, Output.of(config, "dry_run"))


def dry_run(config: DryRunConfig, wanted: Output) -> DryRun:
    assert config.export is not None and config.data is not None
    folder, device = find_policy(config.export), rollout_device(config.device)
    export, renames = read_export(folder), SavedProcessor.read(folder / POLICY / PREPROCESSOR).rename_map
    dataset = open_dataset(config.data, config.data_keys, config.data_fps, renames)
    robot = export.robot
    named = make_faults(config.faults, config.severity, config.schedule, config.fault_cameras, robot.cameras)
    check_frame_faults(named)
    faults = [Fault(CLEAN), *(fault for fault in named if fault.schedule)]
    recording = Recording(dataset, match_cameras(robot.cameras, dataset.cameras, config.data_cameras))
    recording.check_rollout(len(robot.state_names))
    recording.check_robot(robot)
    dataset.check_episodes([] if isinstance(config.episodes, int) else config.episodes)
    settings = {name: value for name, value in asdict(config).items() if name != "output"}
    settings |= {"export": folder_digests(folder), "data": dataset.digests}
    code = {
        "dry run": own_code("workflows.dry_run", "callbacks", without=PLUMBING),
        "faults": identify(*faults),
    }
    manifest = {"kind": "dry_run", "format": FORMAT, "settings": settings, "code": code}
    output = wanted.folder(manifest)
    with claim(output, manifest):
        safe = load_safe_controller(folder, device, config.trust_remote_code)
        used = _used(export, safe)
        chosen = config.episodes
        if isinstance(chosen, int):
            chosen = recording.freshest(chosen, [each or set() for each in used.values()], config.seed)
        replays = _replay_all(safe, recording, chosen, faults, config)

        guarded = {*export.hold, *unanswered_cameras(robot.cameras, safe.controller.methods)}
        figures = Figures(robot, export.executed_steps, guarded, dataset.rows.vectors[ACTION])
        found = {each.label: figures.of_fault(each, replays[each.label], replays[CLEAN]) for each in faults}
        seen = {
            user: None if digests is None else [n for n in chosen if recording.digests[n] in digests]
            for user, digests in used.items()
        }
        verdict = judge(found, export.hold)
        verdict["notes"] += _notes_on_episodes(seen)
        summary = {
            "format": FORMAT,
            "verdict": verdict,
            "command": rollout_command(folder, device=device) if verdict["fit"] else None,
            "episodes": [*chosen],
            "used_before": seen,
            "device": device,
            "threads": torch.get_num_threads(),
            "faults": found,
        }
        write_json(output / SUMMARY, summary)
    return DryRun(output / SUMMARY, summary)


def _used(export: Export, safe: SafeController) -> dict[str, set[str] | None]:
    """The digests of the episodes that each has learned from, or None if its file does not say."""
    calibration = safe.controller.calibration
    used = {"export": export.learned_from, "calibration": calibration.recorded if calibration else []}
    return {user: None if digests is None else {*digests} for user, digests in used.items()}


def _replay_all(
    safe: SafeController,
    recording: Recording,
    numbers: Sequence[int],
    faults: Sequence[Fault],
    config: DryRunConfig,
) -> dict[str, list[Replay]]:
    replays: dict[str, list[Replay]] = {fault.label: [] for fault in faults}
    steps = sum(min(len(recording.dataset.episodes[number]), config.max_steps) for number in numbers)
    with safe.controller, ProgressBar("Replaying", steps * len(faults), "step") as bar:
        for episode in map(recording.episode, numbers):
            with Reel(episode, recording.cameras) as reel:
                reel.load(range(length := min(len(episode), config.max_steps)))
                for fault in faults:
                    replays[fault.label].append(rehearse(safe, reel, length, fault, config.seed, bar.advance))
    return replays


def _notes_on_episodes(seen: Mapping[str, Sequence[int] | None]) -> Iterator[str]:
    if users := [f"the {user}" for user, numbers in seen.items() if numbers]:
        yield (
            f"These episodes are not new to {' or '.join(users)}, so false holds and alarms may be more "
            "frequent on the arm. Record a few more, and give those."
        )
    if users := [f"the {user}" for user, numbers in seen.items() if numbers is None]:
        yield f"An earlier release made {' and '.join(users)}, and kept no list of the episodes that it used."
