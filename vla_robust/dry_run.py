"""Replay a recording through an export, under faults, and say if it is fit to run.

python -m vla_robust.dry_run export=DIR data=me/rollouts episodes=[3,7] faults=[fog,freeze_wrist]

The exit status is 0 if it is, 1 if it is not, and 2 for bad input.
"""

import sys

from vla_robust.cli.launch import launch
from vla_robust.cli.sweeps import in_sweep
from vla_robust.core.imports import heavy_imports
from vla_robust.workflows.names import check_names
from vla_robust.workflows.output import Output
from vla_robust.workflows.settings import DryRunConfig


def main(config: DryRunConfig) -> bool:
    with heavy_imports():
        check_names(config)
        from vla_robust.deploy.tables import print_dry_run
        from vla_robust.workflows.dry_run import dry_run

    result = dry_run(config, Output.of(config, "dry_run", in_sweep()))
    print_dry_run(result.summary, result.file)
    return result.fit


if __name__ == "__main__":
    fit: list[bool] = []  # A sweep goes on past an export that is not.
    launch(lambda config: fit.append(main(config)), DryRunConfig, __doc__)
    sys.exit(0 if all(fit) else 1)
