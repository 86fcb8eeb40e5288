"""A tiny SmolVLA."""

from pathlib import Path

import torch

from tests.tiny_policies.saving import save_policy, tiny_tokenizer


def tiny_backbone(folder, *, dtype="float32"):
    """A SmolVLM with random weights, 64 px frames and a word-level tokenizer."""
    from transformers import (
        SmolVLMConfig,
        SmolVLMForConditionalGeneration,
        SmolVLMImageProcessor,
        SmolVLMProcessor,
        SmolVLMVideoProcessor,
    )

    special = {
        "image_token": "<image>",
        "fake_image_token": "<fake_token_around_image>",
        "global_image_token": "<global-img>",
        "end_of_utterance_token": "<end_of_utterance>",
    }
    tokenizer = tiny_tokenizer(extra_special_tokens=special)
    SmolVLMProcessor(SmolVLMImageProcessor(), tokenizer, SmolVLMVideoProcessor()).save_pretrained(folder)
    widths = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    text = {"model_type": "llama", "num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = SmolVLMConfig(
        vision_config={**widths, "num_hidden_layers": 1, "image_size": 64, "patch_size": 16},
        text_config={**widths, **text, "vocab_size": 32, "pad_token_id": 0, "dtype": dtype},
        scale_factor=2,
        image_token_id=2,
        pad_token_id=0,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    config.save_pretrained(folder)  # Saving the model overwrote `dtype` with that of its weights.
    return Path(folder)


def tiny_smolvla_settings(backbone):
    return {
        "vlm_model_name": str(backbone),
        "num_vlm_layers": 2,
        "resize_imgs_with_padding": [64, 64],
        "chunk_size": 16,
        "n_action_steps": 8,
        "num_steps": 3,
    }


def tiny_smolvla(folder, *, backbone_dtype="float32", **options):
    """A SmolVLA folder, written by LeRobot alone. Its backbone lies beside it, in `<folder>_backbone`.

    `options` are those of `save_policy`, then entries of the config.
    """
    from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig

    backbone = tiny_backbone(Path(f"{folder}_backbone").absolute(), dtype=backbone_dtype)
    return save_policy(folder, SmolVLAConfig, **(tiny_smolvla_settings(backbone) | options))
