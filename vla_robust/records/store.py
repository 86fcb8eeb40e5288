"""A run's rows on disk: appended as each episode ends, or replaced together when a trial sheet is read."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from vla_robust.core.atomic import atomic_file
from vla_robust.core.files import MANIFEST, write_json
from vla_robust.core.sources import PLATFORM
from vla_robust.errors import InputError
from vla_robust.records.row import KEY, Key, OfflineRow, Row, check_row, pick, row_key
from vla_robust.records.runs import EPISODES, TRACES, TRIALS, Run, cause_of, load_run, read_manifest

NOT_STARTED = "not started"
LIBRARIES = ("vla_robust", *PLATFORM, "hf-libero")


class Store:
    """Writes the rows of an evaluation or of trials. An evaluation must have claimed its folder."""

    def __init__(self, output: Path) -> None:
        self._output, self._manifest = output, read_manifest(output)
        self._real = self._manifest["kind"] == TRIALS
        self._keys: set[Key] = set()
        if not self._real:
            self._keys = {row_key(row) for row in load_run(output).rows}
            for path in filter(Path.exists, (output / EPISODES, output / TRACES)):
                _repair_last_line(path)

    def __contains__(self, key: Key) -> bool:
        return key in self._keys

    def append(self, row: Row | OfflineRow) -> None:
        """The traces go first, so that every stored row has them. Of two for one episode the later holds."""
        line = self._checked_line(row)
        _append(self._output / TRACES, _line(pick(row, *KEY, "traces")))
        _append(self._output / EPISODES, line)
        self._keys.add(row_key(row))

    def replace(self, rows: Sequence[Row], reading: Mapping[str, Any]) -> None:
        """Store all that one reading of a sheet gave. A read-only folder is fine if nothing has changed."""
        lines, path = b"".join(map(self._checked_line, rows)), self._output / EPISODES
        if self._manifest.get("reading") != reading or not path.exists() or path.read_bytes() != lines:
            look = Run(self._output, self._manifest, list(rows)).look
            with atomic_file(path) as draft:
                draft.write_bytes(lines)
            write_json(self._output / MANIFEST, self._manifest | look | {"reading": reading})

    def _checked_line(self, row: Row | OfflineRow) -> bytes:
        """A row that could not be read back would make the whole run unreadable."""
        try:
            check_row(row, self._manifest)
        except ValueError as error:
            raise InputError(
                f"The episode {row_key(row)} cannot be stored: {cause_of(error)}. Check what the environment "
                f"returns. The earlier episodes in output={self._output} are kept."
            ) from None
        return _line({name: value for name, value in row.items() if name != "traces"})


def _line(record: Mapping[str, Any]) -> bytes:
    return (json.dumps(record, allow_nan=False) + "\n").encode()


def _append(path: Path, line: bytes) -> None:
    """All of the line or none, so that a later one never follows the half that a full disk left."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while line:
                line = line[file.write(line) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


def _repair_last_line(path: Path) -> None:
    """Drop the half line of a killed run. A whole line that lacks only its end is kept."""
    content = path.read_bytes()
    if tail := content.rpartition(b"\n")[2]:
        try:
            json.loads(tail)
        except ValueError:
            os.truncate(path, len(content) - len(tail))
        else:
            with path.open("ab") as file:
                file.write(b"\n")


def library_versions() -> dict[str, str]:
    """Those that are installed, of the libraries that can change an episode."""
    versions = {}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def record_platform(output: Path, manifest: dict[str, Any], platform: dict[str, Any]) -> None:
    """Store the versions and the renderer. A run that resumes under others keeps a record of both."""
    if manifest["renderer"] == NOT_STARTED:
        manifest |= platform
    elif platform not in [{name: manifest[name] for name in platform}, *manifest.get("resumed_with", [])]:
        manifest.setdefault("resumed_with", []).append(platform)
    write_json(output / MANIFEST, manifest)
