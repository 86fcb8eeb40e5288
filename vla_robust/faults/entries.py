"""Turns what a user lists under `faults` into `Fault` objects."""

import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from vla_robust.core.fingerprint import fingerprint
from vla_robust.core.numbers import real_number
from vla_robust.core.rig import Rig, select_cameras
from vla_robust.errors import InputError, check_choice
from vla_robust.faults.catalogue import EVERY, Part, assemble, checked_cameras, parse_part
from vla_robust.faults.corruptions import DEFAULT_SEVERITY, checked_severity
from vla_robust.faults.effects import ImageFunction, UserFunction
from vla_robust.faults.fault import CLEAN, Fault
from vla_robust.faults.files import read_entries
from vla_robust.faults.schedules import Schedule, parse_schedule
from vla_robust.faults.severities import spell_out
from vla_robust.faults.targets import EACH, Target, aim, as_written

FaultEntry = str | Path | ImageFunction | Fault | Mapping[str, Any]
KEYS = ("label", "fault", "function", "severity", "cameras", "schedule", "options")

Settings = dict[str, Any]
_FUNCTION_DEFAULTS: Settings = {"cameras": EVERY, "schedule": parse_schedule("random")}


def make_faults(
    entries: Iterable[FaultEntry],
    severity: int = DEFAULT_SEVERITY,
    schedule: str | None = None,
    cameras: str | Iterable[str] | None = None,
    rig: Rig | None = None,
) -> list[Fault]:
    """The faults of a run, with every setting checked.

    Args:
        entries: each is a string such as `fog:7@closure`, `fog:2..8` or `view_small+light`, a function
            `(image, rng) -> image`, a mapping with some of `KEYS`, the path of a YAML file of such
            mappings, or a `Fault`, which is taken as it is.
        severity, schedule, cameras: these replace the defaults, but not what an entry sets itself.
        rig: all cameras, preferably as name to LeRobot's key. Without it, a fault's cameras are resolved and
            checked when it gets its first frames.
    """
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise InputError(f"The faults are {entries!r}. Give a list, such as ['clean', 'fog'].")
    run: Settings = {"severity": checked_severity(severity)}
    if schedule is not None:
        run["schedule"] = parse_schedule(schedule)
    if cameras is not None:
        run["cameras"] = checked_cameras(cameras)
    faults = [fault for entry in entries for fault in _expand(entry, run)]
    if not faults:
        raise InputError("The list of faults is empty. Name at least one, such as 'clean'.")
    if rig is not None:
        select_cameras({*run.get("cameras", ())} - {EACH}, rig)
        faults = [each.on(rig) for fault in faults for each in fault.spread(rig)]
    labels = [fault.label for fault in faults]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"Two faults have the label {repeated[0]!r}. Drop one, or give it another `label`.")
    return faults


def _expand(entry: object, run: Settings) -> list[Fault]:
    if isinstance(entry, Path) or (isinstance(entry, str) and entry.lower().endswith((".yaml", ".yml"))):
        listed = read_entries(Path(entry).expanduser())
        try:
            return [fault for item in listed for fault in _build(item, run)]
        except InputError as error:
            raise InputError(f"In {entry}: {error}") from error
    return [entry] if isinstance(entry, Fault) else _build(entry, run)


def _build(entry: object, run: Settings) -> list[Fault]:
    if isinstance(entry, str):
        entry = {"fault": entry}
    elif callable(entry):
        entry = {"function": entry}
    if not isinstance(entry, Mapping):
        raise InputError(f"{entry!r} is not a fault. Give a name, a function, a mapping or a YAML file.")
    own = _lower_keys(entry)
    for key in own:
        check_choice("fault setting", key, KEYS)
    own = {key: value for key, value in own.items() if value is not None}
    if ("fault" in own) == ("function" in own):
        raise InputError(f"The entry {dict(entry)!r} needs exactly one of `fault` and `function`.")
    return [_build_one(each, run) for each in spell_out(own)]


def _build_one(own: Settings, run: Settings) -> Fault:
    if not isinstance(label := own.pop("label", ""), str):
        raise InputError(f"The label {label!r} is not text. Put it in quotes.")
    if not isinstance(options := own.pop("options", {}), Mapping):
        raise InputError(f"The options are {options!r}. Give a mapping, such as {{steps: 8}}.")
    if "cameras" in own:
        own["cameras"] = checked_cameras(own["cameras"])
    if "schedule" in own:
        own["schedule"] = parse_schedule(own["schedule"])
    if "function" in own:
        return _from_function(label.strip(), own.pop("function"), own, options, run)
    return _from_text(label.strip(), own.pop("fault"), own, _lower_keys(options), run)


def _from_text(label: str, value: object, own: Settings, options: Settings, run: Settings) -> Fault:
    if not isinstance(value, str):
        raise InputError(f"`fault` is {value!r}. Give a name, or several joined with '+'.")
    text = "".join(value.lower().split())
    if text == CLEAN and not own and not options:
        return Fault(label or text)
    names, has_schedule, schedule = text.partition("@")
    parts = [parse_part(name) for name in names.split("+")]
    accepted = {setting for part in parts for setting in part.accepts}
    for option in options:
        if option not in (valid := sorted(accepted - set(KEYS))):
            raise InputError(f"{text!r} has no option {option!r}. Its options: {', '.join(valid) or 'none'}.")
    written = {setting for part in parts for setting in part.settings}
    for setting in own | options:
        if setting in written or (setting == "schedule" and has_schedule):
            raise InputError(f"{text!r} already sets `{setting}`. Set it in one place.")
        if setting not in accepted | {"schedule"}:
            raise InputError(f"{text!r} has no `{setting}` to set. Leave it out.")
    shared = run | own | options
    if has_schedule:
        shared["schedule"] = parse_schedule(schedule)
    if "schedule" not in shared:
        if len(defaults := {part.kind.schedule for part in parts}) > 1:
            raise InputError(
                f"The parts of {text!r} have different default schedules, and a fault has one. "
                f"Write {text}@start or {text}@random."
            )
        shared["schedule"] = parse_schedule(defaults.pop())
    for place, part in enumerate(parts):
        given = shared if part.kind.follows_run else {"severity": shared["severity"]} | own
        taken = {key: given[key] for key in part.accepts if key in given}
        parts[place] = Part(part.name, taken | dict(part.settings))
    return _unresolved(label or text, shared["schedule"], *assemble(parts))


def _unresolved(label: str, schedule: Schedule, targets: tuple[Target, ...], bias: float = 0.0) -> Fault:
    return Fault(label, schedule, *aim(targets, as_written), bias, targets)


def _from_function(label: str, value: object, own: Settings, options: Mapping, run: Settings) -> Fault:
    function = _imported(value) if isinstance(value, str) else value
    if not callable(function):
        raise InputError(f"`function` is {value!r}, which cannot be called. Give a function or module:name.")
    named = function.func if isinstance(function, partial) else function
    name = getattr(function, "__name__", None) or getattr(named, "__name__", type(named).__name__)
    severity = None
    if "severity" in own:
        if "severity" in options or "severity" not in inspect.signature(function).parameters:
            raise InputError(
                f"The function {name!r} has no `severity` to set. Give it a parameter of that name, or pass "
                "its arguments under `options`."
            )
        severity = real_number(f"The severity of {name!r}", own["severity"], 0, 1e9)
        severity = int(severity) if severity.is_integer() else severity
        options, label = {**options, "severity": severity}, label or f"{name}:{severity}"
    try:
        inspect.signature(function).bind("image", "rng", **options)
    except (TypeError, ValueError) as error:
        arguments = ", ".join(["image", "rng", *(f"{option}=..." for option in options)])
        raise InputError(f"A fault function is called as {name}({arguments}), but: {error}.") from error
    if options:
        function = partial(function, **options)
    settings = _FUNCTION_DEFAULTS | run | own
    target = Target(UserFunction(name, "", function, fingerprint(function), severity), settings["cameras"])
    return _unresolved(label or name, settings["schedule"], (target,))


def _imported(reference: str) -> object:
    try:
        return pkgutil.resolve_name(reference.strip())
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot load the function {reference!r}: {error}. "
            "Write module:name, with the module in the working folder or on PYTHONPATH."
        ) from error


def _lower_keys(mapping: Mapping) -> Settings:
    lowered = {str(key).strip().lower(): value for key, value in mapping.items()}
    if len(lowered) < len(mapping):
        raise InputError(f"{dict(mapping)!r} has one key in two spellings. Keep one.")
    return lowered
