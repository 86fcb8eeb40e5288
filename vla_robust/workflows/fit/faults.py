"""Checks the faults and labels of a fit without loading torch."""

from collections.abc import Sequence

from vla_robust.faults import Fault, make_faults
from vla_robust.records.labels import check_labels
from vla_robust.workflows.fit.settings import FitConfig


def check_faults(config: FitConfig) -> None:
    """Refuse a misspelt fault before any dataset is opened."""
    defaults = config.evaluation
    if config.evaluate:
        make_faults(config.simulated_faults, defaults.severity, defaults.schedule, defaults.fault_cameras)
    if config.corruptions.probability:
        make_faults(config.corruptions.faults, cameras=config.corruptions.cameras)


def check_fit_labels(config: FitConfig, faults: Sequence[Fault]) -> None:
    """Refuse now a label that the comparison would refuse after the training."""
    policies = ["after", str(config.name), *["before"] * (not config.scratch.family)]
    check_labels(config.evaluation.labels, policies, ["frozen"], [fault.label for fault in faults])
