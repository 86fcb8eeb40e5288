"""A stack of methods in an export: their settings as YAML, and the source of the user's own."""

import pkgutil
import shutil
import sys
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

import yaml

from vla_robust.callbacks.files import method_files
from vla_robust.callbacks.stacks import Stack, make_stacks
from vla_robust.control import Method
from vla_robust.core.sources import is_installed
from vla_robust.deploy.export.parts import CODE, METHODS
from vla_robust.errors import InputError


def robot_stack(entry: str) -> Stack:
    """The methods of `entry`, which is names or YAML files joined with "+", if a robot can run them."""
    (stack,) = make_stacks([entry]).values()
    for method in stack:
        if needs := method.needs_oracle():
            raise InputError(
                f"In methods={entry}, {type(method).__name__} needs an oracle ({', '.join(needs)}), which "
                "only a simulated fault can give. Export a method that sees what a robot does, such as salt."
            )
    return stack


def save_methods(entry: str, folder: Path) -> None:
    """The YAML is kept as it was written, since a method's attributes need not be its arguments."""
    items = [item for file in method_files(entry) for item in yaml.safe_load(file.read_bytes())]
    (folder / METHODS).write_text(yaml.safe_dump(items, sort_keys=False), encoding="utf-8")
    for name in {item["callback"].partition(":")[0].partition(".")[0] for item in items} - {"vla_robust"}:
        _copy_source(name, folder / CODE)


def load_methods(folder: Path, trust_code: bool) -> Stack:
    """An export may have been downloaded, so it runs no code of its own unasked, and calls only methods."""
    if (folder / CODE).is_dir():
        if not trust_code:
            raise InputError(
                f"The export's methods are in {folder / CODE}. If you trust that code, add "
                "--policy.trust_remote_code=true (for a dry run, trust_remote_code=true)."
            )
        sys.path.insert(0, str(folder / CODE))
        invalidate_caches()
    try:
        names = [item["callback"] for item in yaml.safe_load((folder / METHODS).read_bytes())]
        kinds: dict[str, Any] = {name: pkgutil.resolve_name(name) for name in names}
    except (OSError, yaml.YAMLError, TypeError, KeyError, ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot load {folder / METHODS}: {error}. Install what its methods import, or export again."
        ) from error
    for name, kind in kinds.items():
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise InputError(
                f"In {folder / METHODS}, {name} is no subclass of Method. Name the class itself."
            )
    return robot_stack(str(folder / METHODS))


def _copy_source(name: str, target: Path) -> None:
    """A module or a whole package, unless it is installed: then the robot's computer must have it too."""
    module = sys.modules[name]
    roots = [Path(root) for root in getattr(module, "__path__", [module.__file__])]
    for root in roots:
        if not is_installed(root):
            # Listed first, since the export may be inside the package.
            for file in list(root.rglob("*.py")) if root.is_dir() else [root]:
                copy = target / file.relative_to(root.parent)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
