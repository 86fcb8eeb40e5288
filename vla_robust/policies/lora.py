"""Low-rank adapters through PEFT, and the plain weights that they amount to."""

from typing import Any

import torch
from torch import Tensor, nn

from vla_robust.core.seeding import keyed_seed
from vla_robust.errors import InputError
from vla_robust.policies.base import Policy
from vla_robust.policies.checkpoint.peft_adapter import require_peft


def add_lora(policy: Policy, rank: int, alpha: float, seed: int) -> None:
    """Give each trainable linear layer an adapter, and freeze all but the adapters."""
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
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keyed_seed(seed, "lora"))
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), policy.lerobot)


@torch.no_grad()
def merged_weights(model: nn.Module) -> dict[str, Tensor]:
    """The state dict of the model as if its adapters were merged. The model itself stays as it is."""
    weights = {
        name.replace(".base_layer.", "."): tensor
        for name, tensor in model.state_dict().items()
        if ".lora_" not in name
    }
    for name, module in model.named_modules():
        if hasattr(module, "lora_A"):
            layer: Any = module
            updates = [layer.get_delta_weight(adapter) for adapter in layer.active_adapters]
            weights[f"{name}.weight"] = sum(updates, start=weights[f"{name}.weight"])
    return weights
