"""Tiny ACT and Diffusion policies. Their ResNet-18 is torchvision's, which has no smaller one."""

import torch

from tests.tiny_policies.datasets import CAMERAS
from tests.tiny_policies.saving import save_policy

TINY_ACT = {
    **{"pretrained_backbone_weights": None, "chunk_size": 16, "n_action_steps": 8},
    **{"dim_model": 16, "n_heads": 2, "dim_feedforward": 32, "latent_dim": 4},
    **{"n_encoder_layers": 1, "n_vae_encoder_layers": 1},
}
TINY_DIFFUSION = {
    **{"pretrained_backbone_weights": None, "horizon": 16, "n_action_steps": 8, "num_inference_steps": 3},
    **{"down_dims": (16, 32), "diffusion_step_embed_dim": 16, "spatial_softmax_num_keypoints": 4},
    "use_separate_rgb_encoder_per_camera": False,
}


def tiny_act(folder, **options):
    from lerobot.policies.act.configuration_act import ACTConfig

    return save_policy(folder, ACTConfig, finish=_with_pixel_statistics, **(TINY_ACT | options))


def tiny_diffusion(folder, **options):
    """Its chunks have 15 actions: the horizon's first is in the past."""
    from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig

    options.pop("chunk_size", None)
    return save_policy(folder, DiffusionConfig, finish=_with_pixel_statistics, **(TINY_DIFFUSION | options))


def _with_pixel_statistics(policy, statistics):
    from lerobot.policies import make_pre_post_processors

    pixels = {"mean": torch.full((3, 1, 1), 0.4), "std": torch.full((3, 1, 1), 0.25)}
    return make_pre_post_processors(policy.config, dataset_stats=statistics | dict.fromkeys(CAMERAS, pixels))
