"""Replay recorded episodes through an export, clean and under faults, before any torque is on.

python -m vla_robust.dry_run export=DIR data=me/rollouts faults=[fog,freeze_wrist]
"""

from vla_robust.cli.deploy_settings import DryRunConfig
from vla_robust.cli.launch import launch, output_folder


def main(config: DryRunConfig) -> None:
    from vla_robust.cli.dry_running import run_dry

    run_dry(config, output_folder(config, "dry_run"))


if __name__ == "__main__":
    launch(main, DryRunConfig, __doc__)
