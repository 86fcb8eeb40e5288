"""Camera faults: what happens to the frames or the scene, on which cameras, and when."""

from vla_robust.faults.corruptions import CORRUPTIONS, DEFAULT_SEVERITY, corrupt
from vla_robust.faults.entries import FaultEntry, make_faults
from vla_robust.faults.fault import CLEAN, Fault, FaultRun

__all__ = [
    "CLEAN",
    "CORRUPTIONS",
    "DEFAULT_SEVERITY",
    "Fault",
    "FaultEntry",
    "FaultRun",
    "corrupt",
    "make_faults",
]
