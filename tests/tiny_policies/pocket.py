"""A tiny built-in policy."""

from tests.tiny_policies.saving import save_policy

TINY_POCKET = {"chunk_size": 8, "vision_width": 16, "vision_layers": 1, "width": 16, "expert_layers": 1}


def tiny_pocket(folder, **options):
    """A folder with an untrained built-in policy. `options` are as for `tiny_smolvla`."""
    from vla_robust.policies.builtin import PocketConfig

    return save_policy(folder, PocketConfig, **(TINY_POCKET | options))
