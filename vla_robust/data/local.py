"""Tells a dataset's folder from a Hub name, without loading LeRobot."""

from pathlib import Path

from vla_robust.core.hub import hub_reference
from vla_robust.errors import InputError


def dataset_reference(source: str | Path) -> tuple[str, str | None] | None:
    """The repository and revision, or None for a folder that exists."""
    if not str(source).strip():
        raise InputError("The dataset is an empty string. Give a folder or a Hub name.")
    if (folder := Path(source).expanduser().absolute()).exists():
        return None
    if (reference := hub_reference(source)) is None:
        raise InputError(
            f"There is no dataset folder {folder}, and {str(source)!r} is no Hub name (owner/name)."
        )
    return reference
