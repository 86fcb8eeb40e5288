"""What LeRobot's environments share before they start: the names of cameras, and of library versions."""

from collections.abc import Sequence
from importlib import metadata

from vla_robust.core.rig import camera_kinds, short_name
from vla_robust.errors import InputError

EXECUTED_STEPS = 8


def name_cameras(keys: Sequence[str], names: Sequence[str] | None = None) -> dict[str, str]:
    """Name to key. They are `scene` and `wrist` if there is at most one of each, as a policy's are."""
    cameras = dict(zip(names or map(short_name, keys), keys, strict=True))
    kinds = list(camera_kinds(list(cameras)).values())
    return dict(zip(kinds, keys, strict=True)) if len(set(kinds)) == len(keys) else cameras


def library_versions(extra: str, *libraries: str) -> str:
    """Of those that decide what an episode is. `extra` is the one of ours that installs them."""
    try:
        return ", ".join(f"{name} {metadata.version(name)}" for name in libraries)
    except metadata.PackageNotFoundError as error:
        raise InputError(
            f"env={extra} needs the package {error.name}, which is not installed. "
            f"Install the `{extra}` extra: pip install 'vla_robust[{extra}]'"
        ) from error
