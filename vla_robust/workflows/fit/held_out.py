"""With a dataset and no simulator, `fit` holds episodes out of the training and compares on those."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vla_robust.callbacks.stacks import FROZEN
from vla_robust.evaluation.offline.plan import plan_replay, recording_faults
from vla_robust.evaluation.offline.run import evaluate_recording
from vla_robust.evaluation.offline.selection import EPISODES, FRAMES, by_task, choose_episodes, in_turn
from vla_robust.evaluation.plan import PolicySource
from vla_robust.evaluation.runner import Evaluated
from vla_robust.evaluation.settings import EvaluationSettings, RecordingSettings
from vla_robust.training.plan import TrainingPlan
from vla_robust.workflows.fit.faults import check_fit_labels
from vla_robust.workflows.fit.settings import FitConfig

SHARE, FEWEST = 0.1, 3
"""A tenth of the episodes is held out. Fewer than three would give next to no interval."""


def with_held_out(config: FitConfig, plan: TrainingPlan) -> FitConfig:
    """With `held_out` settled. What the comparison would refuse after the training is refused now."""
    if config.held_out is None:
        tasks = by_task(plan.dataset)
        count = sum(map(len, tasks))
        count = min(max(round(SHARE * count), min(FEWEST, count // 4), 1), EPISODES)
        # Every task keeps an episode to learn from. The choice is the same for every training seed.
        spare = in_turn([each[:-1] for each in tasks])
        if not spare and len(tasks) >= 1 / SHARE:  # Each episode has an instruction of its own.
            spare = in_turn(tasks)
        config = replace(config, held_out=sorted(spare[:count]))
    recording, settings = _comparison(config)
    if plan.start:
        faults = plan_replay(recording, {"before": plan.start}, [FROZEN], config.faults, settings).faults
    else:
        settings.check_for_recording()
        faults = recording_faults(config.faults, [plan.cameras], settings)
        patched = any(each.blank_patches for each in faults)
        choose_episodes(plan.dataset, settings.episodes, recording.data_episodes, patched)
    check_fit_labels(config, faults)
    if config.held_out:
        print(
            f"Episodes {config.held_out} are held out of the training, for the comparison at its end. "
            "held_out=[] trains on all, and env=... compares in a simulator.",
            flush=True,
        )
    return config


def compare_on_held_out(config: FitConfig, policies: Mapping[str, PolicySource], output: Path) -> Evaluated:
    if config.held_out:
        notes = ["The training left these episodes out."]
        if "before" in policies:
            notes[0] += " If the policy had seen them before that, its error on them is too good."
    else:
        notes = ["The policy was trained on these very episodes, so its error on them is too good."]
    recording, settings = _comparison(config)
    return evaluate_recording(
        recording,
        [FROZEN],
        config.faults,
        settings,
        policies,
        output,
        config.cameras,
        or_beside=True,
        notes=notes,
    )


def _comparison(config: FitConfig) -> tuple[RecordingSettings, EvaluationSettings]:
    """With few episodes, each gives more frames."""
    settings = config.evaluation
    held = len({*(config.held_out or ())})
    count = min(held, settings.episodes or held) or None
    frames = settings.frames or max(FRAMES, math.ceil(EPISODES * FRAMES / (count or EPISODES)))
    reading = config.data, config.data_cameras, config.data_keys, config.data_fps
    return RecordingSettings(*reading, config.held_out or None), replace(
        settings, episodes=count, frames=frames
    )
