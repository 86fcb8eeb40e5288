"""A tiny π0.5."""

from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch

from tests.tiny_policies.saving import save_policy, tiny_tokenizer

RESOLUTION = (56, 56)
WORDS = 300


@cache
def shrink_pi05():
    """From now on LeRobot builds a tiny model for any π0.5 config of `RESOLUTION`."""
    from lerobot.policies.pi05 import modeling_pi05 as pi05

    paligemma, gemma = pi05.PaliGemmaForConditionalGenerationWithPiGemma, pi05.PiGemmaForCausalLM

    def sizes(variant):
        width = 48 if variant == "gemma_2b" else 32
        return pi05.GemmaConfig(width, depth=2, mlp_dim=64, num_heads=8, num_kv_heads=1, head_dim=8)

    def small_paligemma(config):
        width = config.text_config.hidden_size
        vision = {
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        }
        config.vision_config.update({**vision, "projection_dim": width})
        config.text_config.vocab_size = WORDS
        return paligemma(config)

    def small_gemma(config):
        config.vocab_size = WORDS
        return gemma(config)

    class Shrinking(pi05.PI05Pytorch):
        def __init__(self, config, **options):
            if tuple(config.image_resolution) != RESOLUTION:
                super().__init__(config, **options)
                return
            with patch.multiple(
                pi05,
                get_gemma_config=sizes,
                PaliGemmaForConditionalGenerationWithPiGemma=small_paligemma,
                PiGemmaForCausalLM=small_gemma,
            ):
                super().__init__(config, **options)

    pi05.PI05Policy.model_class = Shrinking


def tiny_pi05_settings(tokenizer):
    return {
        "text_tokenizer_name": str(tokenizer),
        "tokenizer_max_length": 32,
        "image_resolution": RESOLUTION,
        "chunk_size": 16,
        "n_action_steps": 8,
        "num_inference_steps": 3,
    }


def tiny_pi05(folder, *, relative=False, **options):
    """A π0.5 folder, written by LeRobot alone. `options` are as for `tiny_smolvla`."""
    from lerobot.policies import make_pre_post_processors
    from lerobot.policies.pi05.configuration_pi05 import PI05Config

    def finish(policy, statistics):
        for name, weight in policy.named_parameters():
            if name.endswith("dense.weight"):  # They start at zero, where the flow time has no effect.
                torch.nn.init.normal_(weight, std=0.5)
        width = policy.config.action_feature.shape[0]
        policy.config.action_feature_names = [*(f"joint_{n}" for n in range(width - 1)), "gripper"]
        return make_pre_post_processors(policy.config, dataset_stats=statistics)

    shrink_pi05()
    tokenizer = Path(f"{folder}_tokenizer").absolute()
    tiny_tokenizer(map(str, range(256))).save_pretrained(tokenizer)  # The state is in the prompt.
    settings = tiny_pi05_settings(tokenizer) | {"use_relative_actions": relative} | options
    return save_policy(folder, PI05Config, finish=finish, **settings)
