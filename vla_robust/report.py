"""Write the report of one run again, or one report over several runs.

python -m vla_robust.report runs=[outputs/a,outputs/b] output=outputs/both
"""

from vla_robust.cli.launch import launch
from vla_robust.cli.sweeps import in_sweep
from vla_robust.core.imports import heavy_imports
from vla_robust.workflows.names import check_names
from vla_robust.workflows.output import Output
from vla_robust.workflows.settings import ReportConfig


def main(config: ReportConfig) -> None:
    with heavy_imports():
        check_names(config)
        from vla_robust.workflows.report import report

    report(config, Output.of(config, "report", in_sweep()))


if __name__ == "__main__":
    launch(main, ReportConfig, __doc__)
