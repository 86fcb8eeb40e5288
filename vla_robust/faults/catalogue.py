"""The built-in faults by name, with their default cameras and schedules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vla_robust.errors import InputError, unknown
from vla_robust.faults.corruptions import CORRUPTIONS, checked_angle, checked_severity
from vla_robust.faults.effects import Blackout, Corruption, Delay, Effect, Freeze, Noise
from vla_robust.faults.fault import CLEAN
from vla_robust.faults.numbers import whole_number
from vla_robust.observation import ROLES, SCENE
from vla_robust.scene import PARTS, VIEWPOINTS, SceneShift


@dataclass(frozen=True)
class Kind:
    """What can be set on one built-in fault.

    Attributes:
        cameras: the default. Empty if the user has to choose; None if there is no choice.
        settings: its own settings. A number after its name sets the first.
        effect: None for a shift of the scene.
    """

    cameras: tuple[str, ...] | None
    schedule: str = "start"
    settings: tuple[str, ...] = ()
    effect: type[Effect] | None = None


FUNCTION = Kind(ROLES, "random")
KINDS = {
    **{name: Kind(ROLES, "random", ("severity",), Corruption) for name in CORRUPTIONS},
    "motion_blur": Kind(ROLES, "random", ("severity", "angle"), Corruption),
    "camera_cover": Kind((SCENE,), "random", ("severity",), Corruption),
    "blackout": Kind((), effect=Blackout),
    "freeze": Kind((), effect=Freeze),
    "delay": Kind((), settings=("steps",), effect=Delay),
    **{f"view_{viewpoint}": Kind(None) for viewpoint in VIEWPOINTS},
    "light": Kind(None),
    "noise": Kind((SCENE,), settings=("size",), effect=Noise),
    **{f"hide_{part}": Kind(()) for part in PARTS},
}
NAMES = (
    CLEAN,
    *(
        full_name
        for name, kind in KINDS.items()
        for full_name in ([f"{name}_{role}" for role in ROLES] if kind.cameras == () else [name])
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
    stem, _, role = name.rpartition("_")
    if role in ROLES and stem in KINDS and KINDS[stem].cameras is not None:
        name, settings["cameras"] = stem, (role,)
    if name == CLEAN:
        raise InputError(f"{CLEAN!r} stands alone. List it as a fault of its own, with no settings.")
    if name not in KINDS:
        raise unknown("fault", name, NAMES)
    if has_number:
        if not KINDS[name].settings:
            raise InputError(f"{name} has no severity or other number. Leave ':{number}' out of {text!r}.")
        settings[KINDS[name].settings[0]] = number
    return Part(name, settings)


def assemble(parts: Sequence[Part]) -> tuple[tuple[Effect, ...], SceneShift]:
    """The effects and the scene shift of `parts`, whose settings by now include the run's."""
    effects: list[Effect] = []
    viewpoints, hidden = set(), set()
    for part in parts:
        cameras = part.settings.get("cameras", part.kind.cameras)
        if cameras == ():
            choices = " or ".join(f"{part.name}_{role}" for role in ROLES)
            raise InputError(f"{part.name} needs a camera. Write {choices}, or set `cameras`.")
        if part.kind.effect:
            numbers = {key: _checked(key, value) for key, value in part.settings.items() if key != "cameras"}
            effects += [part.kind.effect(part.name, camera, **numbers) for camera in cameras]
        elif part.name.startswith("hide_"):
            hidden |= {(camera, part.name.removeprefix("hide_")) for camera in cameras}
        elif part.name.startswith("view_"):
            viewpoints.add(part.name.removeprefix("view_"))
    if len(viewpoints) > 1:
        raise InputError(f"A camera has one viewpoint. Keep one of: {', '.join(sorted(viewpoints))}.")
    if len({(effect.name, effect.camera) for effect in effects}) < len(effects):
        raise InputError("The same fault is named twice for one camera. Keep one.")
    light = any(part.name == "light" for part in parts)
    return tuple(effects), SceneShift(next(iter(viewpoints), None), light, tuple(sorted(hidden)))


def checked_cameras(value: object) -> tuple[str, ...]:
    """One role or a list of them, as a tuple in the order of `ROLES`."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Sequence | set | frozenset) or not names:
        raise InputError(f"The cameras are {value!r}. Give a list of one or more of: {', '.join(ROLES)}.")
    roles = [str(name).strip().lower() for name in names]
    for role in roles:
        if role not in ROLES:
            raise unknown("camera role", role, ROLES)
    return tuple(role for role in ROLES if role in roles)


def _checked(setting: str, value: object) -> float:
    if setting == "severity":
        return checked_severity(value)
    if setting == "angle":
        return checked_angle(value)
    if setting == "steps":
        return whole_number("The delay in steps", value, 1)
    size = whole_number("The size of noise's kernel", value, 3)
    if size % 2 == 0:
        raise InputError(f"The size of noise's kernel is {size}. Give an odd number of pixels.")
    return size
