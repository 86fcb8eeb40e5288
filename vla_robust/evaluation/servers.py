"""Fits a run to the policies that are behind a server."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from vla_robust.control.calibration import find_calibration
from vla_robust.core.files import MANIFEST, read_json
from vla_robust.core.ranks import Ranks
from vla_robust.envs.base import EnvSpec
from vla_robust.errors import InputError
from vla_robust.evaluation.plan import PolicySource, RunPlan
from vla_robust.policies import PolicyInfo
from vla_robust.policies.adapters.remote.conventions import check_actions
from vla_robust.policies.adapters.remote.info import ServerInfo, describe_server
from vla_robust.policies.adapters.remote.settings import ServerSettings, read_settings
from vla_robust.policies.checkpoint.sources import is_server


def with_servers(
    plan: RunPlan, sources: Mapping[str, PolicySource], output: Path, or_beside: bool, ranks: Ranks
) -> RunPlan:
    """With each server among `sources` described, and a number of workers and a timeout that suit them."""
    settings = plan.settings
    named = [*sources.values(), *([] if settings.reference in sources else [settings.reference])]
    if not (servers := read_servers(named, settings.server)):
        return plan
    for server in servers.values():
        if "timeout" not in server.model_fields_set:
            server.timeout = min(server.timeout, settings.timeout)
        if not server.concurrent:
            if (settings.workers or 0) > 1 or ranks.size > 1:
                raise InputError(
                    f"Several workers or ranks would mix their episodes in the server {server.shown}, if "
                    "it keeps state. Use one. If it keeps none, or keeps each connection's apart, put "
                    "`concurrent: true` in its YAML file."
                )
            settings = replace(settings, workers=1 if settings.workers is None else settings.workers)
    folders = folders_to_resume(output, or_beside)
    if settings.calibration:
        folders.append(find_calibration(settings.calibration).parent)
    started = time.monotonic()
    infos = ranks.lead(lambda: {name: meet(server, plan.spec, folders) for name, server in servers.items()})
    # A worker that sends the same probes, or awaits an answer, must not be taken for hung.
    waiting = 2 * (time.monotonic() - started) + max(server.timeout for server in servers.values())
    return replace(plan, servers=infos, settings=replace(settings, timeout=settings.timeout + waiting))


def read_servers(sources: Iterable[PolicySource], file: str | None) -> dict[str, ServerSettings]:
    """The settings of those of `sources` that are servers. `file` is the user's `server`."""
    served = [str(source) for source in sources if is_server(source)]
    if file and not any("://" in source for source in served):
        raise InputError(f"server={file} goes with policy=ws://HOST:PORT. Give both, or neither.")
    return {source: read_settings(source, file) for source in served}


def folders_to_resume(output: Path, or_beside: bool) -> list[Path]:
    return [*(sorted(output.parent.glob("*/")) if or_beside else ()), output]


def meet(server: ServerSettings, spec: EnvSpec, folders: Sequence[Path]) -> ServerInfo:
    """Describe it. A model that one of `folders` has met keeps its hash, the last folder's first."""
    records: dict[str, Any] = {}
    for folder in reversed(folders):
        with suppress(InputError):
            records |= read_json(folder / MANIFEST).get("servers", {})
    return _describe(server, spec).as_known(records)


def server_records(policies: Iterable[PolicyInfo]) -> dict[str, Any]:
    """The manifest's entry, if there are servers."""
    records = {info.hash: info.record() for info in policies if isinstance(info, ServerInfo)}
    return {"servers": records} if records else {}


def _describe(server: ServerSettings, spec: EnvSpec) -> ServerInfo:
    widths = len(spec.state_names), len(spec.action_names)
    info, metadata = describe_server(server, spec.cameras, spec.frame_shapes, *widths)
    check_actions(server, metadata, spec.name, bool(spec.translation), spec.gripper)
    return info
