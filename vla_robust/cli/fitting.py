"""The stages of `fit`: check, record, train, evaluate. Each one resumes."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger

from vla_robust.callbacks.stacks import FROZEN
from vla_robust.cli.ending import show_report, tracking
from vla_robust.cli.schemas import FitConfig
from vla_robust.envs.recording import cached_demonstrations, recording_settings
from vla_robust.errors import InputError
from vla_robust.evaluation.plan import Conditions, make_conditions
from vla_robust.evaluation.runner import evaluate
from vla_robust.files import claim
from vla_robust.policies import describe_policy
from vla_robust.policies.info import ACTION, STATE
from vla_robust.seeding import keyed_seed
from vla_robust.training.run import TrainingPlan, check_training, train
from vla_robust.training.settings import TrainingSettings

FORMAT = 1
FREE_TO_CHANGE = ("checkpoint_every", "log_every_n_steps", "memory_gb", "workers")
"""The trainer's settings that leave the weights as they are, and so may differ when a run resumes."""


def fit(config: FitConfig, output: Path, env_is_chosen: bool) -> None:
    plan = None if config.data is None else check_training(config, policy=config.policy, data=config.data)
    conditions = None
    if config.evaluate or plan is None:
        conditions = make_conditions(config.env, [FROZEN], config.faults, config.evaluation)
        try:
            _admit(conditions, config, plan)
        except InputError as error:
            # A real arm's data has no simulator, and its owner did not ask for the tabletop.
            if plan is None or env_is_chosen:
                raise
            print(
                f"No closed-loop evaluation will follow; `env=...` names a simulator for one. {error}",
                flush=True,
            )
            conditions = None

    with claim(output, _manifest(config, plan)), tracking(config, output) as run:
        data = config.data or cached_demonstrations(config.env, config.demonstrations)
        loggers: list[Logger] = [CSVLogger(output, "logs"), *([WandbLogger(experiment=run)] if run else [])]
        export = train(config, policy=config.policy, data=data, output=output, loggers=loggers)
        try:
            if conditions and config.evaluate:
                before = {} if config.scratch.family else {"before": config.policy}
                summary = evaluate(
                    conditions, {**before, "after": export}, output / "evaluation", config.cameras
                )
                show_report(summary, output / "evaluation", run)
        finally:
            print(f"Policy: {export}", flush=True)


def _admit(conditions: Conditions, config: FitConfig, plan: TrainingPlan | None) -> None:
    """Refuse now what the evaluation would refuse after the training."""
    if config.evaluation.reference not in (None, "before", "after"):
        conditions.admit(config.evaluation.reference, config.cameras)
    if not config.scratch.family:
        conditions.admit(config.policy, config.cameras)
    elif plan:
        spec = conditions.spec
        widths = plan.dataset.width(STATE), plan.dataset.width(ACTION)
        if widths != (len(spec.state_names), len(spec.action_names)) or plan.cameras.keys() - spec.cameras:
            raise InputError(
                f"The dataset {config.data} has the cameras {', '.join(plan.cameras)}, {widths[0]} state "
                f"entries and {widths[1]} action entries, which {spec.name} does not. "
                "Set evaluate=false, or choose another env."
            )


def _manifest(config: FitConfig, plan: TrainingPlan | None) -> dict[str, Any]:
    everything = asdict(config)
    settings = {field.name: everything[field.name] for field in fields(TrainingSettings)}
    settings["trainer"] = {
        key: value for key, value in settings["trainer"].items() if key not in FREE_TO_CHANGE
    }
    if not config.scratch.family:
        settings["policy"] = describe_policy(config.policy, config.cameras).hash
    if plan is None:
        settings["data"] = recording_settings(config.env, config.demonstrations)
    else:
        meta = plan.dataset.metadata
        content = [path.read_text(encoding="utf-8") for path in sorted((meta.root / "meta").glob("*.json"))]
        settings["data"] = {"frames": meta.total_frames, "metadata": f"{keyed_seed(*content):x}"}
    return {
        "kind": "fit",
        "format": FORMAT,
        "settings": settings,
        "sources": {"policy": config.policy, "data": config.data},
    }
