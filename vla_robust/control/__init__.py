"""The one control loop, and the hooks through which methods take part in it."""

from vla_robust.control.calibration import Calibration
from vla_robust.control.calibrator import Calibrator
from vla_robust.control.controller import Controller
from vla_robust.control.hooks import Method, Oracle, Statistic
from vla_robust.control.replan import Replan

__all__ = ["Calibration", "Calibrator", "Controller", "Method", "Oracle", "Replan", "Statistic"]
