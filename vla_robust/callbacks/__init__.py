"""Run-time methods, and labelled stacks of them."""

from vla_robust.callbacks.actmad import ActMAD
from vla_robust.callbacks.bid import BID
from vla_robust.callbacks.salt import SALT
from vla_robust.callbacks.self_training import SelfTraining
from vla_robust.callbacks.update_diagnostic import UpdateDiagnostic

__all__ = ["BID", "SALT", "ActMAD", "SelfTraining", "UpdateDiagnostic"]
