"""Turns what a user lists under `methods` into labelled stacks of callbacks."""

import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from vla_robust.callbacks.files import method_files
from vla_robust.control import Method
from vla_robust.core.fingerprint import recorded_settings
from vla_robust.errors import InputError
from vla_robust.records.manifest import marked

FROZEN = "frozen"
MethodEntry = str | Path | Method | Sequence[Method]
Stack = tuple[Method, ...]


def make_stacks(entries: Iterable[MethodEntry] | Mapping[str, MethodEntry]) -> dict[str, Stack]:
    """Each entry is a name, a YAML file, several of those joined with "+", a callback or a list of callbacks.

    A mapping gives the labels; otherwise they come from the names.
    """
    if isinstance(entries, str) or not isinstance(entries, Iterable):
        raise InputError(f"The methods are {entries!r}. Give a list, such as [{entries!r}].")
    if isinstance(entries, Mapping):
        labelled = [(label, _stack(entry)[1]) for label, entry in entries.items()]
    else:
        labelled = [_stack(entry) for entry in entries]
    oracles = oracle_labels(dict(labelled))
    stacks = {marked(label, label in oracles): stack for label, stack in labelled}
    if not stacks or len(stacks) < len(labelled):
        labels = [label for label, _ in labelled]
        raise InputError(
            f"The methods are {labels}. Name at least one, such as {FROZEN!r}, and each only once."
        )
    return stacks


def stack_settings(stack: Stack) -> list[dict[str, Any]]:
    """A stack as a manifest's settings show it."""
    return [{"callback": type(method).__qualname__, **recorded_settings(method)} for method in stack]


def oracle_labels(stacks: Mapping[str, Stack]) -> list[str]:
    """The stacks that are told something which no robot would know, as a manifest's "oracles" lists them."""
    return [label for label, stack in stacks.items() if any(method.needs_oracle() for method in stack)]


def _stack(entry: MethodEntry) -> tuple[str, Stack]:
    if isinstance(entry, str | Path):
        paths = method_files(entry)
        return "+".join(path.stem for path in paths), tuple(
            method for path in paths for method in _read(path)
        )
    stack: tuple[Any, ...] = tuple(entry) if isinstance(entry, Sequence) else (entry,)
    for method in stack:
        if not isinstance(method, Method):
            raise InputError(
                f"{method!r} is not a method. Give a name, or an instance of `vla_robust.control.Method`."
            )
    return "+".join(type(method).__name__ for method in stack) or FROZEN, stack


def _read(path: Path) -> list[Method]:
    try:
        items = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the method {path}: {error}") from error
    if not isinstance(items, list) or not all(
        isinstance(item, dict) and "callback" in item for item in items
    ):
        raise InputError(
            f"{path} must be a list whose items each have `callback: module:Class` and its settings."
        )
    try:
        methods = [pkgutil.resolve_name(item.pop("callback"))(**item) for item in items]
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot build the method {path}: {error}") from error
    return list(_stack(methods)[1])
