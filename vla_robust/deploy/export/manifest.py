"""An export's export.json: what it holds, and what must be true of it. Importing this loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, PositiveFloat, PositiveInt, TypeAdapter, ValidationError, with_config

from vla_robust.core.files import read_json, write_json
from vla_robust.deploy.export.parts import AGAIN, METHODS, POLICY
from vla_robust.deploy.robot import Robot
from vla_robust.errors import InputError, unknown

FORMAT = 2
EXPORT = "export.json"


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class Export:
    """Attributes:
    methods: names or YAML files, joined with "+".
    hold: the cameras without which the arm stops.
    learned_from: the digests of the recorded episodes that gave the limits and the cameras' profiles.
    parts: the digest of each file. Format 1 has neither these nor `learned_from`, and gives None.
    max_camera_move: how far a fixed camera may be out of place without `realign`. None allows any move.
    """

    robot: Robot
    methods: str
    executed_steps: PositiveInt
    hold: list[str]
    precision: Literal["stored", "fp32", "bf16"]
    learned_from: list[str] | None = None
    parts: dict[str, str] | None = None
    max_camera_move: PositiveFloat | None = None

    def save(self, folder: Path) -> None:
        write_json(folder / EXPORT, {"format": FORMAT, **_STORED.dump_python(self)})

    def check(self, stored_as: int) -> None:
        """Raise a ValueError unless the fields agree with each other and with the format."""
        self.robot.check()
        for name in self.hold:
            if name not in self.robot.cameras:
                raise unknown("camera in hold:", name, self.robot.cameras)
        if {self.learned_from is None, self.parts is None} != {stored_as == 1}:
            raise ValueError(f"format {FORMAT} needs both learned_from and parts, and format 1 has neither")
        if self.parts is not None and {METHODS, POLICY} - {name.partition("/")[0] for name in self.parts}:
            raise ValueError(f"parts lacks the digests of {POLICY}/ or {METHODS}")
        if self.learned_from and self.robot.limits is None:
            raise ValueError("robot.limits is null, but the export is for a real robot")


_STORED = TypeAdapter(Export)


@dataclass(frozen=True)
class Exported:
    """Attributes:
    spared: the recording's episodes that were left to the dry run.
    dropped: the checkpoint's own settings that the export does not follow, each with what it does instead.
    unsteady: the fixed cameras whose view the recording does not show steadily, so that no move is noticed.
    command: the words of the LeRobot command that runs it.
    """

    folder: Path
    export: Export
    spared: list[int]
    dropped: list[str]
    unsteady: list[str]
    command: list[str]


def read_export(folder: Path) -> Export:
    path = folder / EXPORT
    if not path.is_file():
        raise InputError(
            f"{folder} has no {EXPORT}. Give the whole folder that `python -m vla_robust.export` wrote."
        )
    content = read_json(path)
    if (found := content.pop("format", None)) not in (1, FORMAT):
        raise InputError(
            f"{path} has format {found}, and this release reads formats 1 and {FORMAT}. "
            "Use the release of vla_robust that wrote it, or export again."
        )
    try:
        export = _STORED.validate_python(content)
        export.check(found)
    except ValueError as error:
        problems = map(_in_words, error.errors()[:3]) if isinstance(error, ValidationError) else [str(error)]
        said = "; ".join(problems).rstrip(".")
        raise InputError(f"{path} is wrong: {said}. If you edited it, undo that. {AGAIN}") from None
    return export


def _in_words(error: Mapping[str, Any]) -> str:
    place = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] in ("missing", "unexpected_keyword_argument"):
        return f"{place} is {'missing' if error['type'] == 'missing' else 'no setting of an export'}"
    return f"{place} is {error['input']!r}, but {error['msg'].replace('Input', 'it', 1)}"
