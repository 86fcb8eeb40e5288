"""Where a one-shot recipe's demonstrations come from, checked before anything is recorded or trained."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vla_robust.callbacks.stacks import FROZEN
from vla_robust.core.files import Manifest
from vla_robust.core.observation import Observation
from vla_robust.core.scene import NO_SHIFT, SceneShift
from vla_robust.data.source import open_dataset
from vla_robust.envs.base import EnvConfig
from vla_robust.envs.recording import Recording, cached_demonstrations, recording_manifest
from vla_robust.envs.robosuite.config import RobosuiteConfig
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError, check_choice
from vla_robust.evaluation.plan import RunPlan, make_plan
from vla_robust.faults import Fault, make_faults
from vla_robust.policies.cameras import match_cameras
from vla_robust.policies.checkpoint.info import PolicyInfo
from vla_robust.training.plan import TrainingPlan, check_training
from vla_robust.workflows.fit.settings import SOURCE, TARGET, FitConfig, OneShotSettings

DEFAULT_SHIFT = "view_medium"
OLD_VIEW = Recording(episodes=20)
"""What is recorded for `one_shot.realign` to warp back to, if there is no `data`."""


@dataclass(frozen=True)
class Simulated:
    """Demonstrations that the scripted expert has yet to give."""

    env: EnvConfig
    task: str
    shift: SceneShift = NO_SHIFT
    fault: Fault | None = None
    """The whole change. What it does to the frames, such as DART's `noise`, is not recorded."""

    def shown(self, keys: Mapping[str, str], episode: Iterable[Observation]) -> Iterator[Observation]:
        """A recorded episode as the policy would see it. `keys` maps camera names to those of its frames."""
        run = self.fault.start((0, self.task, 0), executed_steps=1) if self.fault else None
        for step, seen in enumerate(episode):
            frames = run.apply({name: seen.frames[key] for name, key in keys.items()}, step) if run else {}
            yield replace(seen, frames={**seen.frames, **{keys[name]: frames[name] for name in frames}})


Origin = TrainingPlan | Simulated


@dataclass(frozen=True)
class Domains:
    origins: Mapping[str, Origin]
    """The target's, and the source's if it is needed."""
    run_plan: RunPlan | None
    """None where no simulator stands for the robot."""
    notice: str
    """What the evaluation does and does not show."""


def plan_domains(config: FitConfig, shot: OneShotSettings, base: PolicyInfo, env_is_chosen: bool) -> Domains:
    paired = config.dart is not None or shot.domain == SOURCE
    simulated = env_is_chosen or shot.shift is not None or (config.data is None and config.target is None)
    _check_combination(config, shot, paired, simulated)
    origins: dict[str, Origin] = {}
    if config.target is not None:
        cameras, setting = shot.target_cameras or config.data_cameras, "one_shot.target_cameras"
        keys = shot.target_keys or config.data_keys
        recorded = open_dataset(config.target, keys, renames=base.renames).cameras
        match_cameras(base.inputs, recorded, cameras, setting=setting)
        settings = replace(config.training, data_cameras=cameras, data_keys=keys, data_fps=None)
        origins[TARGET] = check_training(settings, policy=config.policy, data=config.target)
    if config.data is not None:
        origins[SOURCE] = check_training(config.training, policy=config.policy, data=config.data)
    run_plan = None
    notice = (
        "No closed-loop evaluation will follow, since no simulator shows your change. Try it on the robot."
    )
    if simulated:
        run_plan, notice = _simulate(config, shot, paired, origins)
    _check_episodes(config, shot, origins)
    return Domains(origins, run_plan, notice)


def obtain(origin: Origin, config: FitConfig) -> TrainingPlan:
    """The dataset, which is recorded now if it has to be."""
    if isinstance(origin, TrainingPlan):
        return origin
    data = cached_demonstrations(origin.env, config.demonstrations, origin.task, origin.shift)
    return check_training(config.training.for_own_data(), policy=config.policy, data=data)


def before_the_move(config: FitConfig) -> TrainingPlan:
    if config.data is not None:
        return check_training(config.training, policy=config.policy, data=config.data)
    data = cached_demonstrations(config.env, OLD_VIEW)
    return check_training(config.training.for_own_data(), policy=config.policy, data=data)


def identity(origin: Origin, config: FitConfig) -> TrainingPlan | Manifest:
    if isinstance(origin, TrainingPlan):
        return origin
    return recording_manifest(origin.env, config.demonstrations, origin.task, origin.shift)


def _check_combination(config: FitConfig, shot: OneShotSettings, paired: bool, simulated: bool) -> None:
    for is_wrong, problem in (
        (config.scratch.family, "A one-shot recipe adapts a trained policy. Leave scratch.family out."),
        (
            config.dart and shot.domain == SOURCE,
            "DART runs both fine-tunes. Leave one_shot.domain out, or use recipe=one_shot for one of them.",
        ),
        (
            not paired
            and ((config.data is not None and not shot.realign) or shot.source_episodes is not None),
            f"recipe={config.name} trains on the demonstration from after the change alone, so it has no use "
            "for `data` or one_shot.source_episodes. Give that demonstration as target=DIR.",
        ),
        (
            (paired or shot.realign) and config.target is not None and config.data is None,
            f"target={config.target} needs a counterpart from before the change. Give the dataset that the "
            "policy was trained on as data=DIR.",
        ),
        (
            config.target is None and not simulated,
            f"data={config.data} is the dataset from before the change. Give a demonstration from after it "
            f"as target=DIR, or have one recorded in a simulator, as with one_shot.shift={DEFAULT_SHIFT}.",
        ),
        (
            config.target is not None and shot.task is not None,
            f"one_shot.task={shot.task} says what to record, but target={config.target} is recorded already. "
            "Choose among its episodes with one_shot.episodes.",
        ),
        (
            shot.source_arm != OneShotSettings.source_arm
            and not (simulated and isinstance(config.env, TabletopConfig | RobosuiteConfig)),
            f"one_shot.source_arm={shot.source_arm} is for robosuite and the simulated tabletop alone. "
            "Leave it out.",
        ),
    ):
        if is_wrong:
            raise InputError(problem)


def _simulate(
    config: FitConfig, shot: OneShotSettings, paired: bool, origins: dict[str, Origin]
) -> tuple[RunPlan, str]:
    """Add the origins that are missing. Returns the evaluation, and a sentence on what it shows."""
    env = config.env
    before = _with_source_arm(env, shot.source_arm)
    tasks = [task.name for task in before.describe().tasks]
    changes = [] if before == env else [f"another arm than the {shot.source_arm} one"]
    shift = DEFAULT_SHIFT if shot.shift is None and not changes and config.target is None else shot.shift
    scene, fault, faults = NO_SHIFT, None, config.simulated_faults
    if shift is not None:
        rig = env.describe().cameras
        fault = make_faults([shift], rig=rig)[0]
        if fault.needs_policy or fault.shift == NO_SHIFT or "@" in shift:
            raise InputError(
                f"one_shot.shift={shift} is no lasting change of the scene. Choose view_small, view_medium, "
                "view_large, light or a hide_ fault, or join several with '+', to which you may add noise."
            )
        scene, changes = fault.shift, [*changes, fault.label]
        defaults = config.evaluation
        listed = make_faults(faults, defaults.severity, defaults.schedule, defaults.fault_cameras, rig)
        faults += [] if fault.label in [each.label for each in listed] else [shift]
    run_plan = make_plan(env, ["realign" if shot.realign else FROZEN], faults, config.evaluation)
    try:
        run_plan.admit(config.policy, config.cameras)
    except InputError as error:
        raise InputError(
            f"{error} If the robot has no simulator, give its demonstration as target=DIR, with no env."
        ) from error
    if config.evaluation.reference not in (None, "before", "one_shot", "after"):
        run_plan.admit(config.evaluation.reference, config.cameras)
    task = shot.task or tasks[0]
    check_choice("one_shot.task", task, tasks)
    origins.setdefault(TARGET, Simulated(env, task, scene, fault if fault and fault.effects else None))
    if paired:
        origins.setdefault(SOURCE, Simulated(before, task))
    name = run_plan.spec.name
    if not changes:
        return run_plan, (
            f"No change is simulated, so an evaluation in {name} cannot show any gain under yours. "
            "one_shot.shift names the change, if the simulator has it."
        )
    return run_plan, f"The change is simulated: {name} with {' and '.join(changes)}."


def _with_source_arm(env: EnvConfig, arm: str) -> EnvConfig:
    if isinstance(env, TabletopConfig):
        return replace(env, arm=arm)
    if not isinstance(env, RobosuiteConfig) or arm == OneShotSettings.source_arm:
        return env
    before = replace(env, robot=arm)
    before.describe()
    env.check_same_state(before)
    return before


def _check_episodes(config: FitConfig, shot: OneShotSettings, origins: Mapping[str, Origin]) -> None:
    numbers, rates = {}, {}
    for domain, origin in origins.items():
        if isinstance(origin, TrainingPlan):
            numbers[domain], rates[domain] = [*origin.dataset.episodes], origin.dataset.fps
        else:
            numbers[domain] = [*range(config.demonstrations.episodes)]
            rates[domain] = origin.env.describe().fps
    _check_numbers("one_shot.episodes", shot.episodes, numbers[TARGET], TARGET)
    if SOURCE not in origins:
        return
    _check_numbers("one_shot.source_episodes", shot.source_episodes, numbers[SOURCE], SOURCE)
    targets = len(shot.episodes or numbers[TARGET])
    if shot.source_episodes is not None and len(shot.source_episodes) != targets:
        raise InputError(
            f"one_shot.source_episodes={shot.source_episodes} must name one episode for each target "
            f"demonstration, of which there are {targets}."
        )
    if shot.episodes is None and targets > len(numbers[SOURCE]):
        raise InputError(
            f"The target dataset has {targets} episodes, and the source dataset only {len(numbers[SOURCE])}. "
            "If `data` and `target` are swapped, swap them back. If not, list one_shot.episodes."
        )
    if rates[SOURCE] != rates[TARGET]:
        raise InputError(
            f"The source dataset has {rates[SOURCE]} frames a second and the target {rates[TARGET]}, so the "
            "policy would take the other pace for part of the change. Record the target at the source's "
            "rate. If the source is only labelled wrongly, give its true rate as data_fps."
        )


def _check_numbers(setting: str, episodes: Sequence[int] | None, numbers: list[int], domain: str) -> None:
    if episodes is not None and not (episodes and {*episodes} <= {*numbers}):
        gaps = "" if numbers[-1] - numbers[0] < len(numbers) else ", with gaps"
        raise InputError(
            f"{setting}={episodes} must list episodes of the {domain} dataset, which are numbered from "
            f"{numbers[0]} to {numbers[-1]}{gaps}."
        )
