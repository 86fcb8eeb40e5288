"""Low-rank adapters through PEFT, and the plain weights that they amount to."""

from typing import Any

import torch
from torch import Tensor, nn

from vla_robust.core.seeding import keyed_seed
from vla_robust.errors import InputError
from vla_robust.policies.base import Policy
from vla_robust.policies.checkpoint.peft_adapter import require_peft
from vla_robust.policies.storage import plain_name


def add_lora(policy: Policy, rank: int, alpha: float, seed: int) -> None:
    """Give each trainable linear layer an adapter, and freeze all but the adapters and `robot_modules`."""
    require_peft()
    from peft import LoraConfig, inject_adapter_in_model

    if any(hasattr(module, "lora_A") for module in policy.modules()):
        raise InputError(f"This {policy.family} policy has LoRA adapters already. Set lora.rank=0.")
    # The exact type: attention modules read their own subclass's weight and never call it.
    targets = [
        name
        for name, module in policy.lerobot.named_modules()
        if type(module) is nn.Linear and module.weight.requires_grad
    ]
    if not targets:
        raise InputError("The components that train have no linear layer for LoRA. Choose others in `train`.")
    whole = [
        weight for each in policy.robot_modules() for weight in each.parameters() if weight.requires_grad
    ]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keyed_seed(seed, "lora"))
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), policy.lerobot)
    for weight in whole:
        weight.requires_grad_()


@torch.no_grad()
def merged_weights(policy: Policy) -> dict[str, Tensor]:
    """The model's state dict as if its adapters were merged, with unchanged weights as they were stored.

    The model itself stays as it is, and its device needs room for one layer more.
    """
    weights, tied = {}, dict[int, Tensor]()
    for wrapped, tensor in policy.lerobot.state_dict(keep_vars=True).items():
        if ".lora_" not in wrapped:
            name = plain_name(wrapped)
            weights[name] = tied.setdefault(id(tensor), policy.storage.as_stored(name, tensor.detach()))
    for name, module in policy.lerobot.named_modules():
        if hasattr(module, "lora_A"):
            layer: Any = module
            updates = [layer.get_delta_weight(adapter).cpu() for adapter in layer.active_adapters]
            weights[f"{name}.weight"] = sum(updates, start=weights[f"{name}.weight"].cpu())
    return weights
