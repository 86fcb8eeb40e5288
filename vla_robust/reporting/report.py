"""From run folders to a report on disk."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vla_robust.errors import InputError
from vla_robust.records.runs import load_run, run_folders
from vla_robust.reporting.figures.catalogue import KINDS, build_charts
from vla_robust.reporting.figures.chart import write_charts
from vla_robust.reporting.offline.charts import KINDS as REPLAY_KINDS
from vla_robust.reporting.offline.charts import replay_charts
from vla_robust.reporting.offline.page import render_replays
from vla_robust.reporting.offline.summary import summarize_replays
from vla_robust.reporting.offline.tables import replay_tables
from vla_robust.reporting.page import render_page
from vla_robust.reporting.summary import summarize
from vla_robust.reporting.table_files import write_table
from vla_robust.reporting.tables import build_tables


def write_report(
    runs: Sequence[Path], output: Path, baseline: str | None = None, labels: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Write `summary.json`, `report.html`, `tables/` and `figures/` under `output`, and return the summary.

    Args:
        runs: output folders of `evaluate`, `fit` or `trials`.
        baseline: the label of the policy and method that the others are compared with.
            By default it is the first.
        labels: what to call a policy, method or fault, by its name in the rows.
    """
    if isinstance(runs, str | Path):
        raise InputError(f"runs={str(runs)!r} should be a list of folders. Put it in brackets.")
    loaded = [load_run(folder) for folder in run_folders(runs)]
    offline = any(run.offline for run in loaded)
    summary = (summarize_replays if offline else summarize)(loaded, baseline, labels)
    output = Path(output).expanduser()
    try:
        (output / "tables").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write a report in {output}: {error.strerror}. Choose another output."
        ) from None
    (output / "summary.json").write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
    charts = (replay_charts if offline else build_charts)(summary)
    warning = "" if summary["finished"] else "From an unfinished run."
    drawn = write_charts(charts, output / "figures", [*KINDS, *REPLAY_KINDS], warning)
    figures = [(chart, drawn[chart.name]) for chart in charts]
    page = (render_replays if offline else render_page)(summary, figures)
    (output / "report.html").write_text(page, encoding="utf-8")
    for table in (replay_tables if offline else build_tables)(summary):
        write_table(table, output / "tables", warning)
    return summary
