"""The action horizon E of a command that was given none."""

import gc
from collections.abc import Iterable

import torch

from vla_robust.core.files import read_json
from vla_robust.policies import Policy, PolicyInfo, load_policy
from vla_robust.policies.adapters.remote.info import ServerInfo
from vla_robust.policies.checkpoint.sources import CONFIG
from vla_robust.policies.families import family_class


def default_steps(policies: Iterable[Policy | PolicyInfo], usual: int, device: str = "cpu") -> int:
    """What a policy with state expects, or else `usual`, and at most the shortest chunk.

    A type without a family shows both only when loaded, so it is loaded on `device` and let go again.
    """
    sizes, expected = [], []
    for policy in policies:
        if isinstance(policy, PolicyInfo) and not _is_generic(policy):
            sizes.append(policy.chunk_size)
            continue
        if isinstance(policy, PolicyInfo):
            policy = load_policy(policy.folder, device=device, cameras=policy.contract.slots)
        sizes.append(policy.chunk_size)
        expected += [policy.expected_steps] if policy.expected_steps else []
        del policy
        gc.collect()
        torch.cuda.empty_cache()
    return min([*sizes, *(expected or [usual])])


def _is_generic(info: PolicyInfo) -> bool:
    if isinstance(info, ServerInfo):
        return False
    return family_class(info.family, read_json(info.folder / CONFIG)).own_steps
