"""Refusals that several methods share."""

import math
from numbers import Integral, Real

from vla_robust.control import Method
from vla_robust.errors import InputError
from vla_robust.policies import Policy, PolicyInfo


def check_leftover(method: Method, policy: Policy | PolicyInfo, executed_steps: int) -> None:
    if executed_steps >= policy.chunk_size:
        raise InputError(
            f"{type(method).__name__} needs a leftover, but executed_steps={executed_steps} runs all of "
            f"the policy's {policy.chunk_size} actions. Set executed_steps below {policy.chunk_size}."
        )


def whole(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name}={value!r} must be a whole number from {least} to {most}.")
    return int(value)


def real(name: str, value: object, most: float = math.inf) -> float:
    """A finite number from 0 to `most`. Text counts too, since YAML reads 1e-4 as text."""
    try:
        number = float(value) if isinstance(value, Real | str) and not isinstance(value, bool) else math.nan
    except ValueError:
        number = math.nan
    if not (0 <= number <= most and math.isfinite(number)):
        limit = f"from 0 to {most}" if math.isfinite(most) else "of 0 or more"
        raise InputError(f"{name}={value!r} must be a number {limit}.")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name}={value!r} must be true or false.")
    return value
