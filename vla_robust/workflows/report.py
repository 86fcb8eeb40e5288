"""`report`: write the report of stored runs."""

from contextlib import nullcontext
from pathlib import Path

from vla_robust.core.files import claim
from vla_robust.errors import InputError
from vla_robust.records.runs import FORMAT, load_run, run_folders
from vla_robust.reporting import write_report
from vla_robust.sheets.folder import holds_trials, read_sheet
from vla_robust.workflows.output import Output
from vla_robust.workflows.settings import ReportConfig
from vla_robust.workflows.tracking import end_with_report


def report(config: ReportConfig, wanted: Output) -> None:
    if not config.runs:
        raise InputError(
            "No run is named. Give runs=[DIR,DIR], with output folders of `evaluate`, `fit` or `trials`."
        )
    config.check_logger()
    for folder in (Path(folder).expanduser() for folder in config.runs):
        if holds_trials(folder):
            read_sheet(folder)
    runs = [load_run(folder).folder.resolve() for folder in run_folders(config.runs)]
    # One run's report, or that of one `fit` over several seeds, is written again where it is.
    first = Path(config.runs[0]).expanduser()
    home = None if len(config.runs) > 1 else runs[0] if run_folders([first]) == [first] else first.resolve()
    output = home if home and not config.output else wanted.path
    manifest = {"kind": "report", "format": FORMAT, "settings": {"runs": list(map(str, runs))}}
    with nullcontext() if home == output.resolve() else claim(output, manifest):
        summary = write_report(runs, output, config.baseline, config.labels)
    end_with_report(config, summary, output)
