"""Blind sheets: the policies and methods go by codes, and only the key says which is which."""

import filecmp
import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from vla_robust.core.atomic import atomic_folder
from vla_robust.core.files import read_json
from vla_robust.errors import InputError
from vla_robust.records.manifest import Trial
from vla_robust.records.row import Row

KEY, EXPORTS = "key.json", "exports"
MOST_ARMS = len(ascii_uppercase)


def coded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The plan as the operator sees it. The order of the trials is drawn from this, so it tells nothing."""
    if not settings.get("blind"):
        return dict(settings)
    codes = ascii_uppercase[: len(settings["policies"]) * len(settings["methods"])]
    return {**settings, "policies": {"policy": {}}, "methods": {code: {} for code in codes}}


def tagged(trials: Sequence[Trial], sheet_id: str) -> list[Trial]:
    """Two blind sheets of one plan look alike, and one read with the other's key could swap the arms."""
    return [{**trial, "trial": f"{trial['trial']}-{sheet_id[:4]}"} for trial in trials]


def draw_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Not from the plan's seed, which the operator may know."""
    arms = [
        {"policy": policy, "method": method}
        for policy, method in product(settings["policies"], settings["methods"])
    ]
    secrets.SystemRandom().shuffle(arms)
    return dict(zip(coded(settings)["methods"], arms, strict=True))


def read_key(folder: Path, manifest: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    if not (folder / KEY).is_file():
        raise InputError(
            f"{folder / KEY} is missing, and only it says what each code stands for. Put it back."
        )
    key = read_json(folder / KEY)
    if key.get("sheet_id") != manifest["sheet_id"]:
        raise InputError(f"{folder / KEY} is the key of another sheet. Put this sheet's own back.")
    return key["codes"]


def decoded(rows: Sequence[Row], key: Mapping[str, Mapping[str, str]]) -> list[Row]:
    return [
        {**row, "policy": key[row["method"]]["policy"], "method": key[row["method"]]["method"]}
        for row in rows
    ]


def coded_exports(folder: Path, exports: Mapping[str, str]) -> dict[str, str]:
    """Each code's export again, under that code. A symbolic link would show the original's name."""
    for code, export in sorted(exports.items()):
        copy = folder / EXPORTS / code
        files = [str(file.relative_to(export)) for file in Path(export).rglob("*") if file.is_file()]
        if any(filecmp.cmpfiles(export, copy, files)[1:]):  # It is new, or the plan now names another.
            shutil.rmtree(copy, ignore_errors=True)
            with atomic_folder(copy) as draft:
                shutil.copytree(export, draft, copy_function=_link_or_copy)
    return {code: str(folder / EXPORTS / code) for code in exports}


def _link_or_copy(source: str, target: str) -> None:
    """Weights are large, and a hard link cannot cross disks."""
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copy2(source, target)
