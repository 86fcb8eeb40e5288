"""Measure how vision-language-action policies fail under camera faults, and train against it."""

from importlib import import_module
from typing import Any

_SUBPACKAGES = ("control", "envs", "evaluation", "faults", "metrics", "policies", "reporting", "training")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import vla_robust` loads neither torch nor a simulator."""
    if name == "run_benchmark":
        return import_module("vla_robust.evaluation.benchmark").run_benchmark
    if name in _SUBPACKAGES:
        return import_module(f"vla_robust.{name}")
    raise AttributeError(f"module 'vla_robust' has no attribute {name!r}")
