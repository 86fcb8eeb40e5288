"""Checks the faults of a fit without loading torch."""

from vla_robust.faults import make_faults
from vla_robust.workflows.fit.settings import FitConfig


def check_faults(config: FitConfig) -> None:
    """Refuse a misspelt fault before any dataset is opened."""
    defaults = config.evaluation
    if config.evaluate:
        make_faults(config.simulated_faults, defaults.severity, defaults.schedule, defaults.fault_cameras)
    if config.corruptions.probability:
        make_faults(config.corruptions.faults, cameras=config.corruptions.cameras)
