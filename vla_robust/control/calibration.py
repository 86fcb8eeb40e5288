"""What methods know of nominal operation, and the file that holds it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, float64

from vla_robust.control.hooks import Method, Statistic
from vla_robust.core.atomic import atomic_file
from vla_robust.errors import InputError
from vla_robust.policies.base import Policy
from vla_robust.policies.digest import weights_digest, weights_sample

FORMAT = 1
CALIBRATION = "calibration.safetensors"
_AGAIN = "Run `python -m vla_robust.calibrate` with this policy and these settings."


@dataclass(frozen=True)
class Origin:
    """What a calibration was made for. It is wrong for anything else."""

    weights: str
    cameras: dict[str, str]
    """Camera name to the policy's key."""
    frame_shapes: dict[str, list[int]]
    executed_steps: int
    fps: float
    episodes: int


@dataclass(frozen=True)
class Calibration:
    origin: Origin
    tensors: Mapping[str, Mapping[str, Tensor]]
    """By the name of the statistic, as are `figures`."""
    figures: Mapping[str, Mapping[str, Any]]
    verified: WeakKeyDictionary[Policy, list[float]] = field(
        default_factory=WeakKeyDictionary, compare=False, repr=False
    )
    """Policies that had the origin's weights, with a sample of them. Hashing takes seconds at full size."""
    recorded: list[str] | None = None
    """The digests of the episodes that it saw, if they came from a dataset. None in files that do not say."""
    built: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """What methods have made of the tensors, such as a network, so that no episode makes it again."""

    def __getitem__(self, statistic: type[Statistic]) -> Mapping[str, Tensor]:
        return self.tensors[statistic.name]

    def describe(self) -> dict[str, Any]:
        return {"format": FORMAT, "origin": asdict(self.origin), "figures": self.figures}

    def save(self, path: Path) -> None:
        flat = {
            f"{name}/{key}": tensor.cpu().contiguous()
            for name, tensors in self.tensors.items()
            for key, tensor in tensors.items()
        }
        with atomic_file(path, shared=True) as draft:
            save_file(flat, draft, {"vla_robust": json.dumps(self.describe() | {"recorded": self.recorded})})

    @classmethod
    def open(cls, source: str | Path, policy: Policy) -> Self:
        """Read the output of `calibrate` onto the policy's device. One for other weights is refused.

        Tensors in float64, which Apple's GPUs cannot hold, stay on the CPU.
        """
        path = find_calibration(source)
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})["vla_robust"])
                if header["format"] != FORMAT:
                    raise InputError(
                        f"{path} has format {header['format']}, and this release reads format {FORMAT}. "
                        "Use the release of vla_robust that wrote it, or a newer one."
                    )
                tensors: dict[str, dict[str, Tensor]] = {name: {} for name in header["figures"]}
                for key in file.keys():  # noqa: SIM118
                    name, _, rest = key.partition("/")
                    tensor = file.get_tensor(key)
                    tensors[name][rest] = tensor if tensor.dtype == float64 else tensor.to(policy.device)
        except (SafetensorError, KeyError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is not a whole calibration ({error!r}). {_AGAIN}") from error
        calibration = cls(
            Origin(**header["origin"]), tensors, header["figures"], recorded=header.get("recorded")
        )
        calibration.check_weights(policy)
        return calibration

    def check_weights(self, policy: Policy) -> None:
        sample = weights_sample(policy)
        if self.verified.get(policy) != sample and self.origin.weights != weights_digest(policy):
            raise InputError(f"The calibration was made for other weights. {_AGAIN}")
        self.verified[policy] = sample

    def check(self, policy: Policy, executed_steps: int, methods: Iterable[Method]) -> None:
        self.check_weights(policy)
        _require("cameras", self.origin.cameras, policy.cameras)
        _require("executed_steps", self.origin.executed_steps, executed_steps)
        if missing := [kind.name for kind in needed_statistics(methods) if kind.name not in self.tensors]:
            raise InputError(
                f"The calibration holds {', '.join(self.tensors)}, but the methods also need "
                f"{', '.join(missing)}. Run `python -m vla_robust.calibrate` with these `methods`."
            )

    def check_frames(self, shapes: Mapping[str, Sequence[int]]) -> None:
        used = {name: list(shapes[name]) for name in self.origin.frame_shapes if name in shapes}
        _require("frames", self.origin.frame_shapes, used)

    def check_fps(self, fps: float) -> None:
        if self.origin.fps != fps:
            raise InputError(
                f"The calibration was made for fps={self.origin.fps:g}, not {fps:g}. Calibrate on episodes "
                f"at that rate. If its dataset was recorded at it and is only labelled otherwise, as "
                f"LIBERO's public ones are, run `python -m vla_robust.calibrate` again with data_fps={fps:g}."
            )


def needed_statistics(methods: Iterable[Method]) -> list[type[Statistic]]:
    kinds = {kind.name: kind for method in methods for kind in method.needs_statistics()}
    return [kinds[name] for name in sorted(kinds)]


def find_calibration(source: str | Path) -> Path:
    path = Path(source).expanduser()
    path = path / CALIBRATION if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no calibration {path}. Give the output folder of `calibrate`.")
    return path


def _require(what: str, calibrated: object, wanted: object) -> None:
    if calibrated != wanted:
        raise InputError(f"The calibration was made for {what}={calibrated}, not {wanted}. {_AGAIN}")
