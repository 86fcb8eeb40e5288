"""Fits a run to the policies that are behind a server."""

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
from vla_robust.policies.adapters.remote.info import ServerInfo, describe_server
from vla_robust.policies.adapters.remote.settings import ServerSettings, read_settings
from vla_robust.policies.checkpoint.sources import is_server

_OUR_GRIPPERS = ("binary_close_positive", "raw")


def with_servers(
    plan: RunPlan, sources: Mapping[str, PolicySource], output: Path, or_beside: bool, ranks: Ranks
) -> RunPlan:
    """With each server among `sources` described, and an E and a number of workers that suit them all."""
    settings = plan.settings
    named = [*sources.values(), *([] if settings.reference in sources else [settings.reference])]
    if not (servers := read_servers(named, settings.server)):
        return plan
    for server in servers.values():
        server.timeout = min(server.timeout, settings.timeout)
        if not server.concurrent:
            if (settings.workers or 0) > 1 or ranks.size > 1:
                raise InputError(
                    f"Several workers or ranks would mix their episodes in the server {server.address}, if "
                    "it keeps state. Use one. If it keeps none, or keeps each connection's apart, put "
                    "`concurrent: true` in its YAML file."
                )
            settings = replace(settings, workers=1 if settings.workers is None else settings.workers)
    folders = folders_to_resume(output, or_beside)
    if settings.calibration:
        folders.append(find_calibration(settings.calibration).parent)
    infos = ranks.lead(lambda: {name: meet(server, plan.spec, folders) for name, server in servers.items()})
    steps = settings.executed_steps or min(plan.executed_steps, *(info.chunk_size for info in infos.values()))
    return replace(plan, servers=infos, settings=settings, executed_steps=steps)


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
    stated: dict[str, Any] = {}
    with suppress(KeyError, TypeError, AttributeError):  # vla-eval's servers may state their conventions.
        stated = {name: part["format"] for name, part in metadata["action_spec"].items()}
    if spec.translation and stated.get("position") == "absolute_xyz":
        raise InputError(
            f"The policy server {server.address} commands absolute positions, and {spec.name} takes changes "
            "of position. Serve a policy that was trained with this control."
        )
    converted = server.action_scale or server.action_offset
    if spec.gripper and stated.get("gripper", "raw") not in _OUR_GRIPPERS and not converted:
        raise InputError(
            f"The gripper of the policy server {server.address} is {stated['gripper']}, and that of "
            f"{spec.name} opens at -1 and closes at 1. Convert it with action_scale and action_offset."
        )
    return info
