"""The YAML file that says what a policy server is sent, and how its answer is read."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import yaml
from pydantic import BaseModel, Field, FiniteFloat, JsonValue, ValidationError

from vla_robust.core.files import read_json
from vla_robust.core.observation import ACTION, STATE
from vla_robust.core.rig import select_cameras
from vla_robust.core.yaml_files import Loader
from vla_robust.errors import InputError, check_choice

OPENPI, VLA_EVAL = "openpi", "vla-eval"
PROMPT = "prompt"
STATE_ENTRIES = re.compile(r"state(?:\[(\d*):(\d*)\])?")


class ServerSettings(BaseModel, extra="forbid"):
    """docs/servers.md explains each."""

    address: str = ""
    protocol: Literal["openpi", "vla-eval"] | None = None
    model: str | None = None
    send: dict[str, Any] | None = None
    constants: dict[str, JsonValue] = {}
    channels_first: bool = False
    actions: str = "actions"
    action_scale: list[FiniteFloat] | None = None
    action_offset: list[FiniteFloat] | None = None
    statistics: str | None = None
    concurrent: bool = False
    timeout: Annotated[FiniteFloat, Field(gt=0)] = 120.0
    api_key_variable: str | None = None

    @property
    def shown(self) -> str:
        """The address without what may be a secret."""
        return re.sub(r"(?<=//).*@|[?#].*", "", self.address)


def read_settings(source: str, file: str | None) -> ServerSettings:
    """`source` is an address, which `file` may go with, or a file that holds one."""
    if "://" in source:
        settings = _read(Path(file).expanduser()) if file else ServerSettings()
        settings.address = source
    else:
        settings = _read(Path(source).expanduser())
    try:
        parts = urlsplit(settings.address)
        valid = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0 and not parts.fragment
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"The server's address is {settings.shown!r}. Give one such as ws://HOST:PORT.")
    if parts.username or parts.password:
        raise InputError(
            f"The address of {parts.hostname} holds a password, which would be stored with the results. "
            "Use api_key_variable."
        )
    if parts.query and settings.address == source:
        raise InputError(
            f"The address {settings.shown} has a query, which may hold a token and would be stored with the "
            "results. Put it under `address` in a YAML file, and give that as policy=FILE."
        )
    return settings


def template(send: dict[str, Any], rig: Mapping[str, str], states: int) -> dict[str, Any]:
    """The message, with a camera's own name, a part of the state or `PROMPT` in the place of each value."""

    def resolved(entry: Any) -> Any:
        if isinstance(entry, dict):
            return {str(key): resolved(value) for key, value in entry.items()}
        if not isinstance(entry, str):
            raise InputError(
                f"`send` holds {entry!r}, which is no camera, `state` or `prompt`. Put it under `constants`."
            )
        word = "".join(entry.lower().split())
        if word.partition("[")[0] == "state":
            part = STATE_ENTRIES.fullmatch(word)
            if not (part and int(part[1] or 0) < int(part[2] or states) <= states):
                raise InputError(
                    f"`send` asks for {entry}, but the state has {states} entries. Give a slice of them, "
                    f"such as state[{states - 1}:{states}] for the last."
                )
        elif word != PROMPT:
            camera, *more = select_cameras([entry], rig, setting="camera in `send`:")
            if more:
                raise InputError(f"{entry!r} in `send` means several cameras. Name one of {', '.join(rig)}.")
            return camera
        return word

    return resolved(send)


def with_constants(message: Mapping[str, Any], constants: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**constants, **message}
    for key in message.keys() & constants.keys():
        if not (isinstance(message[key], Mapping) and isinstance(constants[key], Mapping)):
            raise InputError(
                f"{key!r} is under `constants`, but the message has it already. Write out `send` without it."
            )
        merged[key] = with_constants(message[key], constants[key])
    return merged


def cameras_in(message: Any) -> list[str]:
    if isinstance(message, dict):
        return [*dict.fromkeys(name for entry in message.values() for name in cameras_in(entry))]
    return [] if message == PROMPT or STATE_ENTRIES.fullmatch(message) else [message]


def read_statistics(file: str | None, widths: Mapping[str, int]) -> dict[str, list[list[float]]]:
    """The means and deviations of the state and the action, from LeRobot's file or openpi's."""
    if file is None:
        return {}
    content = read_json(Path(file))
    content, found = content.get("norm_stats", content), {}
    for key, other in ((STATE, "state"), (ACTION, "actions")):
        entry = content.get(key) or content.get(other) or {}
        found[key] = [entry.get(name, [])[: widths[key]] for name in ("mean", "std")]  # openpi pads them.
        if any(sum(map(_is_finite, values)) < widths[key] for values in found[key]):
            raise InputError(
                f"{file} has no finite mean and std of {widths[key]} entries for {key}. Give the "
                "meta/stats.json of the training data, or openpi's norm_stats.json."
            )
    return found


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _read(path: Path) -> ServerSettings:
    try:
        entries = yaml.load(path.read_bytes(), Loader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the server's file {path} ({error}). Check it.") from error
    if not isinstance(entries, dict):
        raise InputError(f"{path} must hold settings by name, such as `protocol: openpi`.")
    for name in entries:
        check_choice(f"setting in {path}:", name, ServerSettings.model_fields)
    if isinstance(entries.get("protocol"), str):
        entries["protocol"] = entries["protocol"].lower().replace("_", "-")
    try:
        settings = ServerSettings(**{name: value for name, value in entries.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{problem['loc'][0]} in {path} is {problem['input']!r}. {problem['msg']}."
        ) from None
    if settings.statistics:
        settings.statistics = str(path.parent / Path(settings.statistics).expanduser())
    return settings
