"""The code that an evaluation's rows depend on, by part."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from vla_robust.callbacks.stacks import Stack
from vla_robust.core.files import FILE, MANIFEST, cache_folder, write_json
from vla_robust.core.fingerprint import identify, in_use
from vla_robust.core.seeding import keyed_seed
from vla_robust.core.sources import Code, own_code, versions
from vla_robust.envs.base import environment_code
from vla_robust.evaluation.plan import Plan, RunPlan
from vla_robust.faults import Fault
from vla_robust.policies import PolicyInfo
from vla_robust.policies.adapters.remote.info import ServerInfo
from vla_robust.policies.families import family_class


def episode_code(plan: RunPlan, policies: Mapping[str, PolicyInfo]) -> dict[str, Code]:
    """That of a clean episode with no method."""
    shared = own_code("evaluation.runner", without=["faults"]) | versions("lerobot", "mujoco")
    return parts_code(shared, policies) | _beyond(shared, {"env": environment_code(plan.env)})


def run_code(plan: RunPlan, policies: Mapping[str, PolicyInfo]) -> dict[str, Code]:
    code = episode_code(plan, policies)
    return code | parts_code(code["evaluation"], {}, plan.stacks.items(), plan.faults)


def parts_code(
    shared: Code,
    policies: Mapping[str, PolicyInfo],
    stacks: Iterable[tuple[str, Stack]] = (),
    faults: Iterable[Fault] = (),
) -> dict[str, Code]:
    """`shared` is what all rows depend on. Each policy, method and fault lists only what it adds."""
    saved = {label: info for label, info in policies.items() if not isinstance(info, ServerInfo)}
    parts = {f"policies.{label}": identify(family_class(info.family)) for label, info in saved.items()}
    for label, stack in stacks:
        statistics = [kind for method in stack for kind in method.needs_statistics()]
        parts[f"methods.{label}"] = identify(*stack, *statistics)
    parts |= {f"faults.{fault.label}": identify(type(fault), *fault.effects) for fault in faults}
    return {"evaluation": shared} | _beyond(shared, parts)


def cache_path(kind: str, plan: RunPlan, policy: PolicyInfo, *more: Any) -> Path:
    """For what is made of a policy's clean episodes, and depends on `more` too. The tasks have no part."""
    run = plan.describe()
    env = run["env"] | {"tasks": None, "config": run["env"]["config"] | {"tasks": None}}
    shared = {name: run[name] for name in ("executed_steps", "precision", "device", "compile")}
    identity = [policy.hash, policy.cameras, env, shared, episode_code(plan, {"": policy}), *more]
    (cache_folder() / kind).mkdir(parents=True, exist_ok=True)
    return cache_folder() / kind / f"{keyed_seed(json.dumps(identity, sort_keys=True)):x}"


@contextmanager
def running(plan: Plan, manifest: dict[str, Any], output: Path | None) -> Iterator[None]:
    """What episodes leave behind does not keep their run from resuming: their state, and the files they made.

    `output` is None on a rank that does not write.
    """
    envs = [plan.env] if isinstance(plan, RunPlan) else []
    try:
        with in_use(*map(type, envs), *chain(*plan.stacks.values()), *plan.faults):
            yield
    finally:
        if output:
            code = parts_code({}, {}, plan.stacks.items(), plan.faults)
            now = _files(code | {"env": environment_code(envs[0]) if envs else {}})
            if made := now - _files(manifest["code"]) - set(manifest.get("written", ())):
                manifest.setdefault("written", []).extend(sorted(made))
                write_json(output / MANIFEST, manifest)


def _files(code: Mapping[str, Code]) -> set[str]:
    return {name for part in code.values() for name in part if name.startswith(FILE)}


def _beyond(shared: Code, parts: Mapping[str, Code]) -> dict[str, Code]:
    return {part: {name: code[name] for name in code if name not in shared} for part, code in parts.items()}
