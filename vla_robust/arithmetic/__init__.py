"""Weight arithmetic, tensor by tensor: DART, RETAIN, combined domain vectors and transplants."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vla_robust.arithmetic.dart import domain_arithmetic
    from vla_robust.arithmetic.merging import (
        apply_vector,
        combine_vectors,
        merge_policies,
        retain_policy,
        transplant,
    )
    from vla_robust.arithmetic.report import MergeReport

__all__ = [
    "MergeReport",
    "apply_vector",
    "combine_vectors",
    "domain_arithmetic",
    "merge_policies",
    "retain_policy",
    "transplant",
]

_MODULES = {"domain_arithmetic": "dart", "MergeReport": "report"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading `settings` loads no torch."""
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'merging')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
