"""Finds a method's YAML files by name, without loading the method."""

from pathlib import Path

from vla_robust.core.yaml_files import shipped
from vla_robust.errors import InputError, unknown


def method_files(entry: str | Path) -> list[Path]:
    """The YAML files of `entry`, which is names or files joined with "+"."""
    whole = isinstance(entry, Path) or Path(entry).is_file()
    return [_find(part.strip()) for part in ([str(entry)] if whole else str(entry).split("+"))]


def _find(name: str) -> Path:
    if name.lower().endswith((".yaml", ".yml")):
        if not (file := Path(name).expanduser()).exists():
            raise InputError(f"Cannot read the method {file}: there is no such file. Check the spelling.")
        return file
    if name.lower() not in (known := shipped("callbacks")):
        raise unknown("method", name, known)
    return known[name.lower()]
