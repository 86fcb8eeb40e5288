"""Read the folder that an evaluation writes: `manifest.json`, `episodes.jsonl` and `traces.jsonl`.

A folder of real trials has the first two, and the sheet that its rows were read from.
"""

import codecs
import hashlib
import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from vla_robust.core.files import MANIFEST, read_json
from vla_robust.core.seeding import keyed_seed
from vla_robust.errors import InputError
from vla_robust.records.manifest import HEADER, MANIFESTS, migrated
from vla_robust.records.row import Key, Row, RowKey, check_row, row_key, same_outcome
from vla_robust.records.training import Training, describe_training

FORMAT = 1
EPISODES = "episodes.jsonl"
TRACES = "traces.jsonl"
SHEET = "sheet.csv"
TRIALS = "trials"
"""The kind of a manifest, and of a summary, of trials on a real robot."""
OFFLINE = "offline"
"""The same for an evaluation on a recording, whose rows are `OfflineRow`s."""
SEEDS = "seeds"
"""The kind of the manifest of a `fit` over several seeds, which lists their folders as "runs"."""
_FEWEST_TO_STOP = 14
"""Trials. The stopping rule has no verdict on fewer than seven pairs."""
Traces = dict[str, np.ndarray]
"""For each name, a number for every replan of an episode. NaN is not traced."""


class _TraceLine(RowKey):
    traces: dict[str, Any]


_TRACE_LINE = TypeAdapter(_TraceLine)
_NOT_JSON = (json.JSONDecodeError, UnicodeDecodeError)


@dataclass(frozen=True)
class Run:
    folder: Path
    """The folder that holds the manifest; clips' paths start here."""
    manifest: dict[str, Any]
    rows: list[Row]

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest["settings"]

    @property
    def calibrations(self) -> dict[str, Any]:
        return self.manifest.get("calibrations", {})

    @property
    def labels(self) -> dict[str, str]:
        return self.manifest.get("labels", {})

    @property
    def training(self) -> dict[str, Training | None]:
        """By policy. The first release stored none, but a `fit` has its evaluation beside its policy."""
        if "training" in self.manifest or not self.folder.name.startswith("evaluation"):
            return self.manifest.get("training", {})
        return {"after": describe_training(self.folder.parent / "policy")}

    @property
    def real(self) -> bool:
        return self.manifest["kind"] == TRIALS

    @property
    def offline(self) -> bool:
        return self.manifest["kind"] == OFFLINE

    @property
    def planned(self) -> int:
        cells = math.prod(len(self.settings[axis]) for axis in ("policies", "methods", "faults"))
        return cells * self.settings["episodes"]

    @property
    def finished(self) -> bool:
        return len(self.rows) >= self.planned or bool(self.manifest.get("sequential", {}).get("settled"))

    @property
    def sequential(self) -> bool:
        """Whether it was planned to stop once its comparisons are settled."""
        return bool(self.manifest.get("sequential") or self.settings.get("sequential"))

    @property
    def margin(self) -> float | None:
        return (self.manifest.get("sequential") or self.settings).get("margin")

    @property
    def stoppable(self) -> bool:
        """Whether its size may depend on its results, as for a sheet that is scored before its end."""
        return self.sequential or (self.real and (self.manifest.get("looked", False) or self._is_early))

    @property
    def look(self) -> dict[str, bool]:
        """For the manifest of a sheet that could now be stopped. Going on then depends on results too."""
        fixed = self.settings.get("sequential") is False
        return {"looked": True} if self._is_early and len(self.rows) >= _FEWEST_TO_STOP and not fixed else {}

    @property
    def _is_early(self) -> bool:
        last = self.manifest["trials"][-1]
        return all((row["task"], row["placement"]) != (last["task"], last["placement"]) for row in self.rows)


def run_folders(folders: Iterable[Path | str]) -> list[Path]:
    """With each `fit` over several seeds replaced by the folders of its seeds."""
    found = []
    for folder in (Path(each).expanduser() for each in folders):
        manifest = {}
        with suppress(InputError):  # `load_run` says what is wrong.
            manifest = read_json(folder / MANIFEST)
        own = manifest.get("runs") if manifest.get("kind") == SEEDS else None
        found += [folder / name for name in own] if own else [folder]
    return found


def load_run(folder: Path | str) -> Run:
    """Load the output of `evaluate`, `fit` or `trials`, finished or not."""
    folder = Path(folder).expanduser()
    latest = "evaluation"
    with suppress(InputError):  # A fit keeps every evaluation, and names its latest.
        latest = str(read_json(folder / MANIFEST).get(latest, latest))
    if (folder / latest / MANIFEST).is_file():
        folder /= latest
    manifest = read_manifest(folder)
    if manifest["kind"] == TRIALS:
        _refuse_stale(folder, manifest)
    rows: dict[Key, Row] = {}

    def add(row: Row) -> None:
        check_row(row, manifest)
        if not same_outcome(rows.setdefault(row_key(row), row), row):
            raise ValueError("an earlier line gives this episode another result")

    _read_lines(folder / EPISODES, add)
    return Run(folder, manifest, list(rows.values()))


def read_traces(run: Run) -> dict[Key, Traces]:
    """An episode that was run again has several lines, of which the last holds."""
    found = {}

    def add(line: _TraceLine) -> None:
        _TRACE_LINE.validate_python(line, strict=True)
        try:
            values = np.array(list(line["traces"].values()), float)
        except (TypeError, ValueError):
            values = None
        if values is None or (line["traces"] and values.ndim != 2):
            raise ValueError("its traces are not lists of numbers of one length")
        found[row_key(line)] = dict(zip(line["traces"], values, strict=True)) if values.size else {}

    _read_lines(run.folder / TRACES, add)
    return found


def moment_file(folder: Path, row: RowKey) -> Path:
    """Where an offline run keeps the frames and actions of a row's worst moment, if it does."""
    return folder / "moments" / f"{keyed_seed(*row_key(row)):x}.json"


def sheet_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_manifest(folder: Path, kinds: Collection[str] = ("evaluate", TRIALS, OFFLINE)) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        cause = "holds no manifest.json" if path.parent.is_dir() else "is not a folder"
        raise InputError(f"{path.parent} {cause}. Name the output folder of `evaluate`, `fit` or `trials`.")
    try:
        manifest = json.loads(path.read_bytes())
        HEADER.validate_python(manifest, strict=True)
        if manifest["kind"] in kinds and manifest["format"] == FORMAT:
            MANIFESTS[manifest["kind"]].validate_python(manifest, strict=True)
    except ValueError as error:
        raise _damaged(str(path), error) from None
    if manifest["kind"] not in kinds:
        if "evaluate" not in kinds:
            raise InputError(f"{folder} holds a {manifest['kind']!r} run, and no trials. Name another.")
        raise InputError(
            f"{path.parent} holds a {manifest['kind']!r} run with no evaluation. "
            "Let it finish, or run `evaluate` on its policy."
        )
    if manifest["format"] != FORMAT:
        raise InputError(
            f"{path} has format {manifest['format']}, and this release reads format {FORMAT}. "
            "Use the release of vla_robust that wrote it, or a newer one."
        )
    return migrated(manifest)


def _refuse_stale(folder: Path, manifest: Mapping[str, Any]) -> None:
    sheet, reading = folder / SHEET, manifest.get("reading")
    if not reading and manifest["settings"].get("blind"):
        raise InputError(
            f"{sheet} is blind, so it has no report yet. `trials` with output={folder} writes one when the "
            "trials end, or now with unblind=true."
        )
    if not reading or (sheet.is_file() and sheet_digest(sheet.read_bytes()) != reading["digest"]):
        cause = "has changed since it was read" if reading else "has given no finished trial yet"
        raise InputError(f"{sheet} {cause}. Fill it in, and run `trials` with output={folder}.")


def _read_lines(path: Path, add: Callable[[Any], None]) -> None:
    """Pass each line's JSON to `add`, which raises a ValueError if the line is damaged."""
    if not path.exists():  # The run stopped before its first episode ended, or kept no traces.
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    # A policy that diverges gives NaN, which is no measurement.
                    add(json.loads(line, parse_constant=lambda _: None))
            except ValueError as error:
                # A run killed while it wrote leaves half a line.
                if line.endswith(b"\n") or not isinstance(error, _NOT_JSON):
                    raise _damaged(f"{path}, line {number},", error) from None


def cause_of(error: ValueError) -> str:
    """Why a line or a manifest was refused, in a few words."""
    if not isinstance(error, ValidationError):
        return f"it is not JSON ({error})" if isinstance(error, _NOT_JSON) else str(error)
    first = error.errors()[0]
    names = [part for part in first["loc"] if isinstance(part, str)]
    if not names:
        return "a JSON object is missing"
    if first["type"] == "missing":
        return f"{names[-1]!r} is missing"
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    kind = first["type"].removesuffix("_type")
    problem = "is not a number" if kind == "float" else f"should be of type {kind}"
    return f"{'.'.join(names)}={first['input']!r} {problem}"


def _damaged(place: str, error: ValueError) -> InputError:
    advice = "Restore the file, or evaluate again in a new folder."
    return InputError(f"{place} is damaged: {cause_of(error)}. {advice}")
