"""Measure what the methods must know of fault-free episodes, from a simulator or dataset.

python -m vla_robust.calibrate policy=me/smolvla_so101 data=me/rollouts executed_steps=25
"""

from vla_robust.cli.launch import launch, was_set
from vla_robust.cli.sweeps import in_sweep
from vla_robust.core.imports import heavy_imports
from vla_robust.workflows.names import check_names
from vla_robust.workflows.output import Output
from vla_robust.workflows.settings import CalibrateConfig


def main(config: CalibrateConfig) -> None:
    config.check(was_set("env"))
    with heavy_imports():
        check_names(config)
        from vla_robust.workflows.calibrate import calibrate

    calibrate(config, Output.of(config, "calibrate", in_sweep()))


if __name__ == "__main__":
    launch(main, CalibrateConfig, __doc__)
