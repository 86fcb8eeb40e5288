"""The commands' settings. Importing them loads no torch and no simulator, so `--help` is quick."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from vla_robust.core.numbers import check_range, whole_number
from vla_robust.core.rig import MAX_CAMERA_MOVE
from vla_robust.envs.base import EnvConfig
from vla_robust.envs.demonstrations import Recording
from vla_robust.errors import InputError, check_choice
from vla_robust.evaluation.settings import (
    PRECISIONS,
    CalibrationSettings,
    EvaluationSettings,
    RecordingSettings,
)

LOGGERS = ("local", "wandb")


@dataclass
class WandbSettings:
    project: str = "vla_robust"
    entity: str | None = None


@dataclass
class Tracked:
    """Local files are always written. `logger=wandb` also sends them to Weights & Biases."""

    output: str | None = None
    logger: str = "local"
    wandb: WandbSettings = field(default_factory=WandbSettings)

    def check_logger(self) -> None:
        check_choice("logger", self.logger, LOGGERS)
        if self.logger == "wandb":
            from vla_robust.reporting.tracking import import_wandb

            import_wandb()


@dataclass
class Dataset:
    data: str | None = None
    """A LeRobot dataset of the robot, without faults. The others are as in `TrainingSettings`."""
    data_cameras: dict[str, str] | None = None
    data_keys: dict[str, Any] | None = None
    data_fps: float | None = None


@dataclass
class PolicyOnRobot(Dataset):
    """The robot is the one recorded in `data`, or else the simulator `env`."""

    policy: str | None = None
    cameras: dict[str, str] | None = None
    env: EnvConfig = field(kw_only=True)

    def check(self, env_is_chosen: bool) -> None:
        if self.data is not None and env_is_chosen:
            raise InputError(f"Both data={self.data} and env are set, and each names a robot: keep one.")


@dataclass
class EvaluateConfig(Tracked, RecordingSettings, EvaluationSettings):
    policy: str | None = None
    policies: list[str] | None = None
    cameras: dict[str, str] | None = None
    env: EnvConfig = field(kw_only=True)
    methods: list[str] = field(default_factory=lambda: ["frozen"])
    faults: list[str] | None = None
    """None takes the defaults, which are more for a recording."""


@dataclass
class CalibrateConfig(PolicyOnRobot, CalibrationSettings):
    methods: list[str] = field(default_factory=lambda: ["salt", "actmad"])
    server: str | None = None
    """As for an evaluation."""
    output: str | None = None


@dataclass
class ExportConfig(PolicyOnRobot):
    methods: list[str] = field(default_factory=lambda: ["frozen"])
    """One stack, such as salt+median_ensemble."""
    calibration: str | None = None
    weak_policy: str | None = None
    executed_steps: int | None = None
    """None takes the calibration's, or else the default of `calibrate`."""
    precision: str = "stored"
    positions: list[str] = field(default_factory=list)
    increments: list[str] = field(default_factory=list)
    resting: dict[str, float] = field(default_factory=dict)
    """These three say what the entries of the action command, where their names do not."""
    max_step: dict[str, float] = field(default_factory=dict)
    margin: Any = None
    """How far a command may leave its recorded range, as a share of it: one number, or numbers by name."""
    hold: list[str] | None = None
    """The cameras without which the arm stops. None means those that no method covers."""
    max_camera_move: float | None = MAX_CAMERA_MOVE
    """A fixed camera that moves farther stops the arm, unless `realign` undoes it. None only reports it."""
    device: str | None = None
    """For its trial step. None takes the one that LeRobot's rollout would."""
    output: str | None = None

    def __post_init__(self) -> None:
        check_range("executed_steps", self.executed_steps, 1)
        check_choice("precision", self.precision, PRECISIONS)
        check_range("max_camera_move", self.max_camera_move, 0.01, 1)
        if len(self.methods) != 1:
            raise InputError(
                f"methods={self.methods} must be one stack, since a robot runs one. Join its methods with "
                f"'+', as in methods={'+'.join(self.methods) or 'frozen'}."
            )
        of_actions = ("positions", "increments", "resting", "max_step", "margin")
        for name in (*of_actions, "data_cameras", "data_keys", "data_fps"):
            if self.data is None and getattr(self, name):
                raise InputError(f"{name} describes a recorded robot. Give `data` too, or leave it out.")

    def check(self, env_is_chosen: bool) -> None:
        super().check(env_is_chosen)
        if self.data is None and self.policy is not None and not env_is_chosen:
            raise InputError(
                "Say what the export will drive: data=DIR|HUB_ID, episodes recorded on your robot, from "
                "which its limits are taken; or env=..., a simulator."
            )


@dataclass
class DryRunConfig(Dataset):
    export: str | None = None
    faults: list[str] = field(default_factory=lambda: ["fog_each", "freeze_each", "blackout_each"])
    """Each is compared with a clean replay, which always runs."""
    severity: int = 5
    schedule: str = "random"
    fault_cameras: list[str] | None = None
    episodes: Any = 5
    """How many, from those that the export and its calibration did not use; or a list of their numbers."""
    max_steps: int = 900
    """Of each episode."""
    seed: int = 0
    device: str | None = None
    """None takes the one that LeRobot's rollout would."""
    trust_remote_code: bool = False
    output: str | None = None

    def __post_init__(self) -> None:
        if self.export is None or self.data is None:
            raise InputError("Give export=DIR, the output of `export`, and data=DIR|HUB_ID, a recording.")
        if isinstance(self.episodes, str) or not isinstance(self.episodes, Iterable):
            self.episodes = whole_number("The count of episodes", self.episodes, 1)
        else:
            self.episodes = sorted({whole_number("An episode's number", each, 0) for each in self.episodes})
            if not self.episodes:
                raise InputError("episodes=[] names no episode. Give their numbers, or a count.")
        check_range("max_steps", self.max_steps, 1)
        check_range("seed", self.seed, 0)


@dataclass
class AlignConfig:
    data: str | None = None
    """The recording. With nothing to compare it with, its own episodes are compared."""
    live: Any = None
    """An OpenCV index or path, or by camera either that or LeRobot's settings, as in --robot.cameras."""
    picture: str | None = None
    other: str | None = None
    """A second dataset."""
    cameras: list[str] | None = None
    """Those to check, by name or kind. None means the fixed ones."""
    other_cameras: dict[str, str] | None = None
    """The key in `other` of each camera whose name differs there."""
    data_keys: dict[str, Any] | None = None
    tolerance: float = 0.01
    """The move that counts as none, as a share of the frame's longer side."""
    seconds: float | None = None
    """How long to watch `live` cameras. None is until all have been back for a few seconds."""
    output: str | None = None

    def __post_init__(self) -> None:
        if self.data is None:
            raise InputError("Give data=DIR|HUB_ID, the recording that the policy was trained on.")
        if (
            len(given := [name for name in ("live", "picture", "other") if getattr(self, name) is not None])
            > 1
        ):
            raise InputError(
                f"The recording is compared with one thing at a time. Keep {' or '.join(given)}."
            )
        for name, needs in (("seconds", "live"), ("other_cameras", "other")):
            if getattr(self, name) not in (None, {}) and needs not in given:
                raise InputError(f"{name} is a setting of `{needs}`. Give that too, or leave it out.")
        check_range("tolerance", self.tolerance, 0.01, 0.5)
        check_range("seconds", self.seconds, 0)


@dataclass
class CollectConfig(Recording):
    env: EnvConfig = field(kw_only=True)
    output: str | None = None
    workers: int = 0
    """Processes that simulate; 0 stays in this one. They change nothing in the dataset."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("workers", self.workers, 0, 256)


@dataclass
class DoctorConfig(PolicyOnRobot):
    """Both `data` and `env` may be checked, the latter only if the command line names it."""

    executed_steps: int | None = None


@dataclass
class ReportConfig(Tracked):
    runs: list[str] = field(default_factory=list)
    baseline: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    """As for `evaluate`. They replace those that the runs were given."""


@dataclass
class TrialsConfig(Tracked):
    plan: str | None = None
    """Not needed once `output` holds it."""
    separator: str = "comma"
    """Of a new sheet. Any of them is read."""
    unblind: bool = False
    """Write the report of a blind sheet before its trials have ended."""
    baseline: str | None = None
