"""Pack a policy and its methods into a folder for `lerobot-rollout` or `lerobot-eval`.

python -m vla_robust.export policy=me/smolvla_so101 data=me/rollouts methods=salt calibration=DIR
"""

from vla_robust.cli.launch import launch, was_set
from vla_robust.cli.sweeps import in_sweep
from vla_robust.core.imports import heavy_imports
from vla_robust.workflows.names import check_names
from vla_robust.workflows.output import Output
from vla_robust.workflows.settings import ExportConfig


def main(config: ExportConfig) -> None:
    config.check(was_set("env"))
    with heavy_imports():
        check_names(config)
        from vla_robust.deploy.tables import print_export
        from vla_robust.workflows.export import make_export

    print_export(make_export(config, Output.of(config, "export", in_sweep()).path))


if __name__ == "__main__":
    launch(main, ExportConfig, __doc__)
