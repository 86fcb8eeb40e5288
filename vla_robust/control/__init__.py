"""The one control loop, and the hooks through which methods take part in it."""

from vla_robust.control.controller import Controller
from vla_robust.control.hooks import Method, Replan

__all__ = ["Controller", "Method", "Replan"]
