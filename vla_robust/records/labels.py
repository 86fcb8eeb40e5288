"""The names under which policies, methods and faults are stored and shown."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

from vla_robust.errors import InputError, unknown
from vla_robust.records.manifest import ORACLE_MARK

_GENERIC = ("policy", "pretrained_model", "checkpoints", "last")
"""Folders that `fit` and `lerobot-train` give to every policy."""
_NUMBERED = re.compile(r"([^:@]+)(:[\d.]+)([^:]*(?:@.*)?)")


def path_labels(paths: Sequence[PurePath]) -> list[str]:
    """For each policy, the shortest telling end of its path that none of the others has."""
    telling = [[part for part in path.parts if part not in _GENERIC] or [*path.parts] for path in paths]
    if any(telling.count(own) > 1 for own in telling):
        telling = [[*path.parts] for path in paths]
    labels = []
    for place, own in enumerate(telling):
        others = [*telling[:place], *telling[place + 1 :]]
        length = 2 if re.fullmatch(r"(seed-)?\d+", own[-1]) else 1  # A number needs its run's name.
        while length < len(own) and any(other[-length:] == own[-length:] for other in others):
            length += 1
        labels.append(PurePath(*own[-length:]).as_posix())
    if not labels or len(set(labels)) < len(labels):
        raise InputError(f"The policies are {list(map(str, paths))}. Name at least one, and each only once.")
    return labels


def check_labels(
    labels: object, policies: Collection[str], methods: Collection[str], faults: Collection[str]
) -> dict[str, str]:
    """The user's `labels`, each under the name that it replaces. Only policies may share one, as seeds."""
    if not isinstance(labels, Mapping):
        raise InputError(f"labels={labels!r} must map names to labels, as in {{'salt': 'SALT'}}.")
    swept = [match[1] + match[3] for fault in faults if (match := _NUMBERED.fullmatch(fault))]
    known = {name.removesuffix(f" {ORACLE_MARK}"): name for name in methods}
    known |= {name: name for name in (*policies, *methods, *faults, *swept)}
    checked = {}
    for name, label in labels.items():
        if name not in known:
            raise unknown("name in `labels`", name, known)
        if not isinstance(label, str) or not label.strip():
            raise InputError(f"The label of {name} is {label!r}. Give some text.")
        checked[known[name]] = label.strip()
    for names in (methods, faults):
        shown = [labelled(name, checked) for name in dict.fromkeys(names)]
        if repeated := [label for label in shown if shown.count(label) > 1]:
            raise InputError(f"`labels` calls two methods or faults {repeated[0]!r}. Give each its own.")
    return checked


def labelled(name: str, labels: Mapping[str, str]) -> str:
    """The label of a method or fault. That of `fog` also serves its sweep, such as `fog:3`."""
    if name not in labels and (match := _NUMBERED.fullmatch(name)) and match[1] + match[3] in labels:
        return labels[match[1] + match[3]] + match[2]
    return labels.get(name, name)
