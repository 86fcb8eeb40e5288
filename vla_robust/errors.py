"""The errors that commands print without a traceback."""

import difflib
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """A setting or file is wrong. The message names the value, the cause and the next step."""


class SimulatorError(RuntimeError):
    """The simulator raised, crashed or hung. That is no fault of the policy, so the episode is retried."""


class ServerError(SimulatorError):
    """A policy's server raised, hung or went away. That is no failure of the task either."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one as a hint."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_choice(kind: str, name: object, choices: Collection[str]) -> None:
    if name not in choices:
        raise unknown(kind, name, choices)


def some(names: Collection[str]) -> str:
    """The first few, for a message."""
    return ", ".join([*names][:3]) + (", ..." if len(names) > 3 else "")


def first_line(error: Exception) -> str:
    """A library's error, for a message."""
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
