"""Views of run folders: a summary, a page, tables, the terminal and W&B. Each loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vla_robust.reporting.report import write_report
    from vla_robust.reporting.terminal import print_summary

__all__ = ["print_summary", "write_report"]
_HOMES = {"print_summary": "terminal", "write_report": "report"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
