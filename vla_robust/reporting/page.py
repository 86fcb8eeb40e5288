"""The report as one HTML file that needs no other file and no network."""

import base64
import json
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from vla_robust.reporting import formats
from vla_robust.reporting.findings import clear_indicators, overall, worse_elsewhere
from vla_robust.reporting.plots import COLOURS, gap_plots

_CLIP_BYTES = 25_000_000


def render_page(summary: Mapping[str, Any]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=formats.number,
        interval=formats.interval,
        change=formats.change,
        p_value=formats.p_value,
        fault_of=formats.fault_of,
        as_json=lambda value: json.dumps(value, ensure_ascii=False),
    )
    arms = [arm["label"] for arm in summary["arms"]]
    templates.globals.update(
        summary=summary,
        arms=arms,
        colour={arm: COLOURS[place % len(COLOURS)] for place, arm in enumerate(arms)},
        cells={(cell["arm"], cell["fault"]): cell for cell in summary["cells"]},
        gains={(entry["arm"], entry["fault"]): entry for entry in summary["gains"]},
        clean=next((fault["label"] for fault in summary["faults"] if fault["clean"]), None),
        clear_indicators=partial(clear_indicators, summary),
        worse_elsewhere=partial(worse_elsewhere, summary),
    )
    return templates.get_template("page.jinja").render(
        style=Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
        overall=overall(summary),
        tasks=list(dict.fromkeys(task["task"] for cell in summary["cells"] for task in cell["tasks"])),
        plots={fault: _data_uri("image/svg+xml", svg) for fault, svg in gap_plots(summary).items()},
        clips=_embedded_clips(summary),
    )


def _embedded_clips(summary: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Each fault's clips, with their content as "video", or else the reason for its absence as "absent"."""
    clips: dict[str, list[dict[str, Any]]] = {}
    room = _CLIP_BYTES
    for clip in summary["clips"]:
        folder = Path(clip["folder"]).resolve()
        path = (folder / clip["clip"]).resolve()
        # Pages get passed around, so a row must not be able to pull any other file into one.
        if not path.is_relative_to(folder) or path.suffix.lower() != ".mp4":
            content = {"absent": "is not a clip in the run's folder"}
        elif not path.is_file():
            content = {"absent": "is missing"}
        elif path.stat().st_size > room:
            content = {"absent": "is left out to keep this page small"}
        else:
            room -= path.stat().st_size
            content = {"video": _data_uri("video/mp4", path.read_bytes())}
        clips.setdefault(clip["fault"], []).append(clip | content)
    return clips


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
