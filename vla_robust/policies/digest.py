"""A hash of the weights in memory, for what must belong to a policy that may never have been saved."""

import hashlib

import torch

from vla_robust.policies.base import Policy


def weights_digest(policy: Policy) -> str:
    """The same on any device, and after widening the weights to fp32."""
    digest = hashlib.sha256()
    for name, parameter in sorted(policy.lerobot.named_parameters(remove_duplicate=False)):
        if ".lm_head." in name:  # No action reads it, and only some loaders keep it.
            continue
        digest.update(name.encode())
        digest.update(parameter.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()


def weights_sample(policy: Policy) -> list[float]:
    """The first entries of each tensor: quick to read, and any training moves them."""
    return torch.cat([weight.detach().flatten()[:4].float() for weight in policy.parameters()]).tolist()
