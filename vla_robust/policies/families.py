"""The supported policy families, under LeRobot's names for them. Each is imported when first needed."""

from collections.abc import Collection
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from vla_robust.errors import InputError, unknown

if TYPE_CHECKING:
    from vla_robust.policies.base import Policy

COMPONENTS = ("vision", "vlm", "expert")


class Family(NamedTuple):
    module: str
    adapter: str
    needs: str | None = None
    """A package that the extra of the family's name installs."""


FAMILIES = {
    "pocket": Family("vla_robust.policies.pocket", "Pocket"),
    "smolvla": Family("vla_robust.policies.smolvla", "SmolVLA", needs="transformers"),
}


def family_class(name: str) -> "type[Policy]":
    if name not in FAMILIES:
        raise unknown("policy family", name, FAMILIES)
    family = FAMILIES[name]
    if family.needs and find_spec(family.needs) is None:
        raise InputError(
            f"A {name} policy needs the package {family.needs}. Install the extra `vla_robust[{name}]`."
        )
    return getattr(import_module(family.module), family.adapter)


def check_components(components: Collection[str]) -> None:
    if isinstance(components, str) or not components:
        raise InputError(
            f"train={components!r} is not a list of components. Choose from: {', '.join(COMPONENTS)}."
        )
    for name in components:
        if name not in COMPONENTS:
            raise unknown("component to train", name, COMPONENTS)
