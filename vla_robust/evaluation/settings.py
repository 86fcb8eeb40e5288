"""The settings of an evaluation and of a calibration. Importing them loads no torch and no simulator."""

from dataclasses import dataclass, field, fields
from typing import Any

from vla_robust.cameras.restoration.settings import RestoreSettings
from vla_robust.core.numbers import check_integers, check_range, flag
from vla_robust.errors import InputError, check_choice
from vla_robust.metrics.indicators import Thresholds
from vla_robust.records.manifest import MARGIN

DEFAULT_FAULTS = ("clean", "blackout_each", "freeze_each")
PRECISIONS = ("stored", "fp32", "bf16")
MOST_EPISODES = 100_000
MOST_WORKERS = 256
_COMMON_RANGES = {"seed": (0, 2**31 - 1), "executed_steps": (1, 1000)}


@dataclass
class EvaluationSettings:
    """Attributes:
    episodes: per policy, method and fault, spread evenly over the tasks. None means 20 a task.
    first_state: the initial state that each task starts counting from.
    executed_steps: E, the actions that run between replans. None means the environment's default.
    severity, schedule, fault_cameras: the defaults of faults that do not set their own. A camera goes
        by its name or its kind.
    reference: the policy whose clean rollouts place the random onsets. None means the first one.
    calibration: the output of `calibrate`. None calibrates if a method needs it, once.
    weak_policy: an early checkpoint of the policy, for BID. None takes the one that ships with it.
    server: a YAML file that says what a policy at ws://HOST:PORT is sent.
    precision: "stored" keeps each weight as it was saved, "fp32" widens all, "bf16" uses autocast.
    device: None takes the CUDA devices if there are any. Workers spread over "cuda", and not over "cuda:1".
    workers: processes that each hold the policy; 0 keeps it in this one. None suits the policy and machine.
    simulators: processes that simulate for each worker; 0 simulates in the worker itself. None suits the
        policy and machine, and with workers=0 means 0.
    threads: torch threads for each worker. None means up to 8 for a large policy on the CPU, and else one.
    batch: how many episodes of a worker share a call of the policy. Its value changes the last bits of a
        chunk. None means 8 to 32 on a CUDA device, by the policy's size, if all of the run's episodes can be
        batched, and else 1. A run that resumes keeps its own.
    compile: run the denoising steps and SALT's loss through `torch.compile`, as CUDA graphs on a GPU.
        It changes the last bits of a chunk.
    timeout: seconds without a step after which a worker or simulator counts as hung.
    clips: how many episodes of each policy, method and fault to save as video.
    frames: on a recording, at how many replans of each episode the actions are compared. None means 10.
    stop_early: stop running a policy and method once its comparison with the baseline is settled.
    margin: for `stop_early`, the least difference in progress that is worth having.
    labels: what the report calls a policy, method or fault, by its name in the rows.
    """

    episodes: int | None = None
    seed: int = 0
    first_state: int = 0
    executed_steps: int | None = None
    severity: int = 5
    schedule: str | None = None
    fault_cameras: list[str] | None = None
    reference: str | None = None
    calibration: str | None = None
    weak_policy: str | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    precision: str = "stored"
    device: str | None = None
    workers: int | None = None
    simulators: int | None = field(default=None, kw_only=True)
    threads: int | None = None
    timeout: float = 600.0
    clips: int = 2
    batch: int | None = None
    compile: bool = False
    server: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    stop_early: bool = False
    margin: float = MARGIN
    frames: int | None = None

    def __post_init__(self) -> None:
        check_integers(
            self,
            **_COMMON_RANGES,
            episodes=(1, MOST_EPISODES),
            first_state=(0, MOST_EPISODES),
            workers=(0, MOST_WORKERS),
            simulators=(0, MOST_WORKERS),
            threads=(1, MOST_WORKERS),
            batch=(1, MOST_WORKERS),
            frames=(1, 10**9),
            clips=(0, MOST_EPISODES),
        )
        if not isinstance(self.thresholds, Thresholds):
            raise InputError(f"thresholds={self.thresholds!r} must be a `metrics.indicators.Thresholds`.")
        check_choice("precision", self.precision, PRECISIONS)
        flag("compile", self.compile)
        flag("stop_early", self.stop_early)
        check_range("margin", self.margin, 0, 0.5)
        if not self.timeout > 0:
            raise InputError(f"timeout={self.timeout} must be above zero. It is in seconds.")

    def check_for_recording(self) -> None:
        for name in ("first_state", "reference", "thresholds", "simulators", "stop_early", "margin"):
            if getattr(self, name) != getattr(EvaluationSettings(), name):
                raise InputError(f"{name} is a setting of simulated episodes. With `data`, leave it out.")


@dataclass
class RecordingSettings:
    """A recording to evaluate on. All but `data_episodes` are as in `TrainingSettings`."""

    data: str | None = None
    data_cameras: dict[str, str] | None = None
    data_keys: dict[str, Any] | None = None
    data_fps: float | None = None
    data_episodes: list[int] | None = None
    """The numbers of the episodes to evaluate, such as those that the policy was not trained on."""

    def check_source(self, env_is_chosen: bool, frames: int | None) -> None:
        if self.data is not None and env_is_chosen:
            raise InputError(
                f"Both data={self.data} and env are set. Keep `data` to replay that recording, or `env` to "
                "run the simulator."
            )
        given = {each.name: getattr(self, each.name) for each in fields(RecordingSettings)} | {
            "frames": frames
        }
        for name, value in given.items():
            if self.data is None and value is not None:
                raise InputError(f"{name} is a setting of a recording. Give `data` too, or leave it out.")


@dataclass
class CalibrationSettings:
    """Attributes:
    episodes: nominal episodes, spread over the first five tasks.
    executed_steps, precision, device: as for an evaluation. The calibration holds for this E alone.
    restore: how the network of that method is trained.
    """

    episodes: int = 20
    seed: int = 0
    executed_steps: int | None = None
    precision: str = "stored"
    device: str | None = None
    restore: RestoreSettings = field(default_factory=RestoreSettings)

    def __post_init__(self) -> None:
        check_integers(self, **_COMMON_RANGES, episodes=(3, 1000))
        check_choice("precision", self.precision, PRECISIONS)
