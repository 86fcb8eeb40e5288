"""A rig's cameras. Each has a name, and a kind: fixed (`scene`) or moving with the arm (`wrist`)."""

import re
from collections.abc import Collection, Iterable, Mapping

from vla_robust.core.observation import SCENE, WRIST
from vla_robust.errors import InputError, unknown

Rig = Collection[str]
"""Camera names. Best a mapping to LeRobot's keys, such as `policy.inputs`: a key is a second name."""

ALL = "*"
"""Selects every camera. Before a kind it selects that kind, whatever the cameras are called."""
MAX_CAMERA_MOVE = 0.02
"""How far a fixed camera may be out of place by default, as a share of its frame's longer side."""

_KIND_WORDS = {SCENE: SCENE, "fixed": SCENE, WRIST: WRIST, "moving": WRIST}
_LIBERO = {"image": SCENE, "image2": WRIST}
_WRIST_WORDS = {"wrist", "hand", "handeye", "gripper"}
_SCENE_WORDS = {"scene", "front", "top", "side", "high", "overhead", "agentview", "exterior", "base", "main"}


def short_name(key: str) -> str:
    return re.sub(r"^observation\.(images\.)?", "", key)


def name_words(name: str) -> list[str]:
    """Those of `cam_left_wrist`, `leftWrist` or `Left.Wrist2`, in lower case. A number is a word."""
    return re.findall("[a-z]+|[0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", short_name(name)).lower())


def stated_kind(*names: str) -> str | None:
    """The kind that the first telling one of a camera's names or keys implies."""
    for name in names:
        words, plain = set(name_words(name)), short_name(name).lower()
        if words & _WRIST_WORDS or WRIST in plain:
            return WRIST
        if kind := SCENE if words & _SCENE_WORDS else _LIBERO.get(plain):
            return kind
    return None


def camera_kinds(rig: Rig, *others: Rig) -> dict[str, str]:
    """Name to kind. A camera is fixed unless it is called like a wrist camera.

    `others` map the same names to further keys, such as a dataset's.
    """
    return {name: stated_kind(name, *_keys(name, rig, *others)) or SCENE for name in rig}


def fixed_cameras(rig: Rig, *others: Rig) -> list[str]:
    return [name for name, kind in camera_kinds(rig, *others).items() if kind == SCENE]


def select_cameras(
    wanted: Iterable[str] | None, rig: Rig, *others: Rig, setting: str = "camera"
) -> list[str]:
    """The names, in the rig's order, of the cameras that the words of `wanted` mean. None means all.

    A word is a camera's name, else its key (whole or without the prefix), else a kind, in any case. So every
    camera can be reached alone, even one called `wrist` beside a second wrist; `moving` then means both.
    A word that reaches no camera is refused.
    """
    if wanted is None:
        return list(rig)
    found = {name for word in wanted for name in _meant(str(word), rig, others, setting)}
    return [name for name in rig if name in found]


def _meant(word: str, rig: Rig, others: tuple[Rig, ...], setting: str) -> list[str]:
    if word in rig:
        return [word]
    if word == ALL:
        return list(rig)
    kinds, plain = camera_kinds(rig, *others), _plain(word)
    keys = {name: _keys(name, rig, *others) for name in rig}
    own = {name: [*map(short_name, keys[name])] for name in rig}
    by_name = [name for name in rig if _plain(name) == plain]
    by_key = [name for name in rig if plain in map(_plain, keys[name] + own[name])]
    if len(named := by_name or by_key) > 1:
        raise InputError(f"The {setting} {word!r} could be {' or '.join(named)}. Write one of these.")
    if named:
        return named
    if (kind := _KIND_WORDS.get(plain.removeprefix(ALL))) is None:
        choices = [*rig, *(each[0] for each in own.values() if each), *kinds.values()]
        raise unknown(setting, word, dict.fromkeys(choices))
    if kind not in kinds.values():
        raise InputError(
            f"There is no {kind} camera among {', '.join(rig) or 'none'}. Name one of these instead. "
            "A camera counts as fixed unless its name has a word such as wrist: see docs/policies.md."
        )
    return [name for name in rig if kinds[name] == kind]


def _keys(name: str, *rigs: Rig) -> list[str]:
    return [rig[name] for rig in rigs if isinstance(rig, Mapping) and isinstance(rig.get(name), str)]


def _plain(name: str) -> str:
    """As the text of a fault has it."""
    return "".join(name.lower().split())
