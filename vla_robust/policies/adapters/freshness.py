"""The families with freshness indicators, and how a policy becomes one."""

from dataclasses import fields

import torch

from vla_robust.errors import InputError
from vla_robust.policies.adapters.smolvla import SmolVLA
from vla_robust.policies.base import Policy
from vla_robust.policies.families import family_class, with_freshness
from vla_robust.policies.fresh.modeling_fresh import FreshPocketPolicy, FreshSmolVLAPolicy
from vla_robust.policies.pocket import Pocket
from vla_robust.policies.withholding import state_is_withheld


class FreshPocket(Pocket):
    model_class = FreshPocketPolicy
    config_class = FreshPocketPolicy.config_class
    reads_freshness = True


class FreshSmolVLA(SmolVLA):
    model_class = FreshSmolVLAPolicy
    config_class = FreshSmolVLAPolicy.config_class
    reads_freshness = True


def add_freshness(policy: Policy) -> Policy:
    """A copy in fp32 that has the indicators, and acts as `policy` does until it is trained."""
    family = family_class(with_freshness(policy.family))
    if type(policy) is family:
        return policy
    if state_is_withheld(policy):
        raise InputError(
            "This policy's state is withheld, but LeRobot's loops need it to tell a frozen camera from a "
            "resting arm. Leave out delayed.freshness, or start from a policy that has its state."
        )
    config = family.config_class(
        **{each.name: getattr(policy.config, each.name) for each in fields(policy.config)}
    )
    with torch.random.fork_rng(devices=[]):
        model = family.build(config, pretrained_backbone=False).float()
    model.load_state_dict(model.state_dict() | policy.lerobot.state_dict())
    fresh = family(model, policy.preprocessor, policy.postprocessor, policy.contract)
    if policy.large:
        fresh.storage.types = {name: weight.dtype for name, weight in policy.lerobot.named_parameters()}
    return fresh.to(policy.device).eval()
