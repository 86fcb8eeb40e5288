"""Weights & Biases, as a view of the local files. Nothing here runs unless the user asks for it."""

import io
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vla_robust.errors import InputError
from vla_robust.records.runs import OFFLINE
from vla_robust.reporting.formats import fault_of
from vla_robust.reporting.offline.tables import replay_scalars, replay_tables
from vla_robust.reporting.tables import build_tables

if TYPE_CHECKING:
    from vla_robust.reporting.figures.chart import Chart

STEP = "trainer/global_step"
"""The axis of every curve, under the name that Lightning's WandbLogger logs it by. W&B's own step must
always rise, so it would drop the steps that a resumed run repeats."""


@contextmanager
def wandb_run(
    output: Path,
    config: Mapping[str, Any],
    project: str,
    entity: str | None = None,
    name: str | None = None,
) -> Iterator[Any]:
    """A W&B run that belongs to `output`: the same folder resumes the same run.

    Its id and the client's files are kept in `output/wandb/`. With WANDB_MODE=offline it needs no
    account. For Lightning, pass it as `WandbLogger(experiment=run)`.
    """
    wandb = import_wandb()
    output = Path(output).absolute()
    run_id = _run_id(output / "wandb" / "run_id")
    try:
        run = wandb.init(
            id=run_id,
            resume="allow",
            reinit="create_new",
            dir=output,
            config=dict(config),
            project=project,
            entity=entity,
            name=name or output.name,
        )
    except wandb.errors.Error as error:
        raise InputError(
            f"W&B could not start a run in project {project!r}: {error}\n"
            "Check your W&B settings. To log with no account, set WANDB_MODE=offline."
        ) from error
    with run:
        run.define_metric(STEP)
        run.define_metric("*", step_metric=STEP)
        yield run


def log_report(run: Any, summary: Mapping[str, Any]) -> None:
    """Log the report's tables and figures, and put success rates and gains in the run's summary."""
    from vla_robust.reporting.figures.catalogue import build_charts
    from vla_robust.reporting.offline.charts import replay_charts

    offline = summary.get("kind") == OFFLINE
    tables = (replay_tables if offline else build_tables)(summary)
    media = chart_media((replay_charts if offline else build_charts)(summary))
    run.log({f"report/{table.name}": _table(table.records) for table in tables if table.records} | media)
    scalars = (replay_scalars if offline else _scalars)(summary)
    run.summary.update({"finished": summary["finished"], "notes": summary["notes"]} | scalars)


def _scalars(summary: Mapping[str, Any]) -> dict[str, Any]:
    from vla_robust.reporting.opening import opening

    gains = (*summary["gains"], *summary["pooled"])
    return {
        **{f"success/{cell['arm']}/{cell['fault']}": cell["success"] for cell in summary["cells"]},
        **{f"gain/{each['arm']}/{fault_of(each)}": each["success"]["difference"] for each in gains},
        **{f"opening/{topic}": text for topic, text in opening(summary).items()},
    }


def chart_media(charts: Sequence["Chart"]) -> dict[str, Any]:
    """Each figure as an image and its data as a table, for `run.log`."""
    from PIL import Image

    media = {}
    for chart in charts:
        image = Image.open(io.BytesIO(*chart.render("png")))
        media[f"figures/{chart.name}"] = import_wandb().Image(image, caption=chart.caption)
        media[f"figures/{chart.name}_data"] = _table(chart.records)
    return media


def _table(records: Sequence[Mapping[str, Any]]) -> Any:
    return import_wandb().Table(columns=list(records[0]), data=[list(each.values()) for each in records])


def _run_id(path: Path) -> str:
    if path.is_file() and (kept := path.read_text(encoding="utf-8-sig").strip()):
        return kept
    path.parent.mkdir(parents=True, exist_ok=True)
    run_id = secrets.token_hex(6)  # Not from a seeded generator: equal seeds must not share a run.
    path.write_text(run_id + "\n", encoding="utf-8")
    return run_id


def import_wandb() -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError("Logging to W&B needs the wandb package. Install `vla_robust[wandb]`.") from None
    return wandb
