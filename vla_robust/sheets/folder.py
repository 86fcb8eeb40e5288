"""A folder of real trials: the plan in its manifest, the operator's sheet, and the rows read from that."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vla_robust.core.files import MANIFEST, claim, write_json
from vla_robust.errors import InputError
from vla_robust.records.row import Row
from vla_robust.records.runs import EPISODES, FORMAT, SHEET, TRIALS, read_manifest, sheet_digest
from vla_robust.records.store import Store
from vla_robust.sheets.blinding import KEY, coded, decoded, draw_key, read_key, tagged
from vla_robust.sheets.plan import arm_label, draw_trials
from vla_robust.sheets.scores import score_sheet
from vla_robust.sheets.sheet import EXPORT

_SAVED_AS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".csv", ".tsv")
_MOST_BYTES = 20_000_000


@contextmanager
def claim_trials(folder: Path, settings: Mapping[str, Any] | None = None) -> Iterator[dict[str, Any]]:
    """Hold `folder` for the plan that `settings` describes, or else for its own, and yield its manifest."""
    if settings is None:
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"output={folder} holds no trials. Name the folder that {SHEET} was written to, "
                "or start one with plan=FILE."
            )
        settings = read_manifest(folder, (TRIALS,))["settings"]
        new = {}
    else:
        # Not from the seed: one plan, run on two days, gives two sets of trials.
        sheet_id, trials = secrets.token_hex(6), draw_trials(coded(settings))
        new = {"sheet_id": sheet_id, "trials": tagged(trials, sheet_id) if settings.get("blind") else trials}
    with claim(folder, {"kind": TRIALS, "format": FORMAT, "settings": settings, **new}):
        manifest = read_manifest(folder, (TRIALS,))
        if settings.get("blind") and not sheet_was_written(folder) and not (folder / KEY).exists():
            write_json(folder / KEY, {"sheet_id": manifest["sheet_id"], "codes": draw_key(settings)})
        yield manifest


def is_blind(manifest: Mapping[str, Any]) -> bool:
    """Until its rows are first stored, which reveals it."""
    return bool(manifest["settings"].get("blind")) and "reading" not in manifest


def holds_trials(folder: Path) -> bool:
    """Whether there is a sheet to read. Without one, the rows that it last gave are the record."""
    manifest = read_manifest(folder) if (folder / SHEET).is_file() else {}
    return manifest.get("kind") == TRIALS and not is_blind(manifest)


def sheet_was_written(folder: Path) -> bool:
    """Also if it has since been saved under another name, or removed after it was read."""
    return (folder / SHEET).exists() or (folder / EPISODES).exists() or bool(_other_sheets(folder))


def read_sheet(folder: Path) -> set[str]:
    """Bring the folder's rows up to date with its sheet, and name the trials that are done."""
    rows, reading = peek_at_sheet(folder)
    try:
        if rows:
            Store(folder).replace(rows, reading)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Use a copy of it.") from None
    return {row["trial"] for row in rows}


def peek_at_sheet(folder: Path) -> tuple[list[Row], dict[str, Any]]:
    """The rows of the trials that are done, and the record of this reading. Nothing is stored."""
    manifest, sheet, others = read_manifest(folder, (TRIALS,)), folder / SHEET, _other_sheets(folder)
    advice = f"If the marks are in {others[0].name}, open that. {EXPORT} {sheet}." if others else ""
    try:
        if sheet.stat().st_size > _MOST_BYTES:
            raise InputError(f"{sheet} is over {_MOST_BYTES:,} bytes, so it is no trial sheet. Restore it.")
        content = sheet.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {sheet}: {error.strerror}. {advice or 'Put it back.'}") from None
    rows, notes = score_sheet(sheet, content, manifest | {"settings": coded(manifest["settings"])})
    if not rows:
        if others or (folder / EPISODES).exists():
            advice = advice or f"Put the filled sheet back, or delete {EPISODES} to discard its results."
            raise InputError(f"No trial is marked done in {sheet}. {advice}")
        return [], {}
    if others and others[0].stat().st_mtime > sheet.stat().st_mtime:
        notes.append(f"{others[0].name} is newer than {SHEET}, and only {SHEET} is read. Save it as that.")
    reading: dict[str, Any] = {"digest": sheet_digest(content), "notes": notes}
    if manifest["settings"].get("blind"):
        key = read_key(folder, manifest)
        rows = decoded(rows, key)
        codes = ", ".join(f"{code} was {arm_label(manifest['settings'], **arm)}" for code, arm in key.items())
        blind = reading["blind_trials"] = manifest.get("reading", {}).get("blind_trials", len(rows))
        only = f" for only {blind} of these {len(rows)} trials" * (blind < len(rows))
        notes.append(f"The sheet was blind{only}: {codes}.")
    return rows, reading


def _other_sheets(folder: Path) -> list[Path]:
    """What a spreadsheet's "Save as" leaves beside the sheet, newest first. Its lock files are not."""
    found = [
        path
        for path in folder.iterdir()
        if path.is_file() and path.name != SHEET and not path.name.startswith((".", "~"))
        if path.suffix.lower() in _SAVED_AS or path.match("sheet*.txt")
    ]
    return sorted(found, key=lambda path: path.stat().st_mtime, reverse=True)
