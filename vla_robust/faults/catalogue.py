"""The built-in faults by name, with their default cameras and schedules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vla_robust.core.numbers import real_number, whole_number
from vla_robust.core.observation import ROLES, SCENE
from vla_robust.core.rig import ALL
from vla_robust.core.scene import PARTS, VIEWPOINTS
from vla_robust.errors import InputError, unknown
from vla_robust.faults.attacks import PGD, Patch, read_patch
from vla_robust.faults.bump import Bump
from vla_robust.faults.corruptions import CORRUPTIONS, checked_angle, checked_severity
from vla_robust.faults.effects import Blackout, Corruption, Delay, Effect, Freeze, Noise, SensorNoise
from vla_robust.faults.fault import CLEAN
from vla_robust.faults.targets import EACH, Target


@dataclass(frozen=True)
class Kind:
    """What can be set on one built-in fault.

    Attributes:
        cameras: the default. Empty if the user has to choose; None if there is no choice.
        settings: the names of its settings. A number after the fault's name, as in `fog:7`, sets the first.
        effect: None for a shift of the scene, and for the bias.
        follows_run: whether the run's `cameras` setting replaces the default.
    """

    cameras: tuple[str, ...] | None
    schedule: str = "start"
    settings: tuple[str, ...] = ()
    effect: type[Effect] | None = None
    follows_run: bool = True


BIAS, DEFAULT_BIAS = "action_bias", 0.5
EVERY, FIXED = (ALL,), (ALL + SCENE,)
KINDS = {
    **{name: Kind(EVERY, "random", ("severity",), Corruption) for name in CORRUPTIONS},
    "motion_blur": Kind(EVERY, "random", ("severity", "angle"), Corruption),
    "camera_cover": Kind(FIXED, "random", ("severity",), Corruption),
    "blackout": Kind((), effect=Blackout),
    "freeze": Kind((), effect=Freeze),
    "delay": Kind((), settings=("steps",), effect=Delay),
    **{f"view_{viewpoint}": Kind(FIXED, follows_run=False) for viewpoint in VIEWPOINTS},
    **{name: Kind(FIXED, "random", ("severity",), Bump, follows_run=False) for name in ("bump", "turn")},
    "light": Kind(None),
    "noise": Kind(FIXED, settings=("size",), effect=Noise),
    **{f"hide_{part}": Kind(()) for part in PARTS},
    "sensor_noise": Kind(EVERY, settings=("sigma",), effect=SensorNoise),
    "pgd": Kind(EVERY, "bursts", ("iterations", "epsilon"), PGD),
    "patch": Kind(EVERY, settings=("iterations", "rate", "image"), effect=Patch),
    BIAS: Kind(None, settings=("offset",)),
}
NAMES = (
    CLEAN,
    *(
        full_name
        for name, kind in KINDS.items()
        for full_name in ([f"{name}_{camera}" for camera in ROLES] if kind.cameras == () else [name])
    ),
)


@dataclass(frozen=True)
class Part:
    """One of the names joined by `+`, with the settings that its text gives, such as `fog_scene:7`."""

    name: str
    settings: Mapping[str, Any]

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def accepts(self) -> tuple[str, ...]:
        return self.kind.settings + (() if self.kind.cameras is None else ("cameras",))


def parse_part(text: str) -> Part:
    name, has_number, number = text.partition(":")
    settings: dict[str, Any] = {}
    for stem, kind in KINDS.items():
        if kind.cameras is not None and name.startswith(f"{stem}_"):
            name, settings["cameras"] = stem, checked_cameras([name.removeprefix(f"{stem}_")])
    if name == CLEAN:
        raise InputError(f"{CLEAN!r} stands alone. List it as a fault of its own, with no settings.")
    if name not in KINDS:
        raise unknown("fault", name, NAMES)
    if has_number:
        if not KINDS[name].settings:
            raise InputError(f"{name} has no severity or other number. Leave ':{number}' out of {text!r}.")
        settings[KINDS[name].settings[0]] = number
    return Part(name, settings)


def assemble(parts: Sequence[Part]) -> tuple[tuple[Target, ...], float]:
    """The targets and the bias of `parts`, whose settings already include the run's."""
    targets, bias = [], 0.0
    for part in parts:
        cameras = part.settings.get("cameras", part.kind.cameras)
        if cameras == ():
            choices = " or ".join(f"{part.name}_{word}" for word in (*ROLES, EACH))
            raise InputError(
                f"{part.name} needs a camera. Write {choices}, put a camera's name there, or set `cameras`."
            )
        own = {key: _CHECKS[key](value) for key, value in part.settings.items() if key != "cameras"}
        if "image" in own:
            if len(own) > 1:
                raise InputError(
                    "A patch from an `image` is not optimised. Leave out `iterations` and `rate`."
                )
            own = {"pixels": own["image"]}
        if part.name == BIAS:
            bias += own.get("offset", DEFAULT_BIAS)
        else:
            action = part.kind.effect(part.name, "", **own) if part.kind.effect else part.name
            targets.append(Target(action, cameras or ()))
    return tuple(targets), bias


def checked_cameras(value: object) -> tuple[str, ...]:
    """Parse one camera name or kind, or a list of them. `Fault.on` checks later that they exist."""
    words = value.split(",") if isinstance(value, str) else value
    names = [str(word).strip() for word in words] if isinstance(words, Sequence | set | frozenset) else []
    if not names or not all(names):
        raise InputError(
            f"The cameras are {value!r}. Give a list of one or more, by name or as {' or '.join(ROLES)}."
        )
    return tuple(names)


def _checked_size(value: object) -> int:
    size = whole_number("The size of noise's kernel", value, 3)
    if size % 2 == 0:
        raise InputError(f"The size of noise's kernel is {size}. Give an odd number of pixels.")
    return size


_CHECKS: dict[str, Callable[[object], Any]] = {
    "severity": checked_severity,
    "angle": checked_angle,
    "steps": lambda value: whole_number("The delay in steps", value, 1),
    "size": _checked_size,
    "sigma": lambda value: real_number("The noise in grey levels", value, 0, 255),
    "iterations": lambda value: whole_number("The attack's iterations", value, 0, 100_000),
    "epsilon": lambda value: real_number("epsilon, a fraction of the pixel range,", value, 1 / 255, 1),
    "rate": lambda value: real_number("The patch's rate", value, 0, 1),
    "image": read_patch,
    "offset": lambda value: real_number("The bias in normalised actions", value, 0.001, 100),
}
