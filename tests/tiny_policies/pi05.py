"""A tiny π0.5, and its relatives."""

from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import torch

from tests.tiny_policies.saving import save_policy, tiny_tokenizer

RESOLUTION = (56, 56)
WORDS = 300


@cache
def shrink_pi05(family="pi05"):
    """From now on LeRobot builds a tiny model for any config of `RESOLUTION`, also of pi0 or pi0_fast."""
    from lerobot.policies.pi05.modeling_pi05 import GemmaConfig

    module = import_module(f"lerobot.policies.{family}.modeling_{family}")
    paligemma = module.PaliGemmaForConditionalGenerationWithPiGemma
    gemma = getattr(module, "PiGemmaForCausalLM", None)
    model_class = getattr(module, {"pi05": "PI05Pytorch", "pi0": "PI0Pytorch"}.get(family, "PI0FastPytorch"))

    def sizes(variant):
        width = 48 if variant == "gemma_2b" else 32
        return GemmaConfig(width, depth=2, mlp_dim=64, num_heads=8, num_kv_heads=1, head_dim=8)

    def small_paligemma(config):
        width = config.text_config.hidden_size
        vision = {
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        }
        config.vision_config.update({**vision, "projection_dim": width, "image_size": RESOLUTION[0]})
        config.text_config.vocab_size = WORDS
        return paligemma(config)

    def small_gemma(config):
        config.vocab_size = WORDS
        return gemma(config)

    def shrinking(self, config, *arguments, build=model_class.__init__, **options):
        small = {"PaliGemmaForConditionalGenerationWithPiGemma": small_paligemma, "get_gemma_config": sizes}
        small |= {"PiGemmaForCausalLM": small_gemma} if gemma else {}
        with patch.dict(vars(module), small if tuple(config.image_resolution) == RESOLUTION else {}):
            build(self, config, *arguments, **options)

    model_class.__init__ = shrinking


def tiny_pi05_settings(tokenizer):
    return {
        "text_tokenizer_name": str(tokenizer),
        "tokenizer_max_length": 32,
        "image_resolution": RESOLUTION,
        "chunk_size": 16,
        "n_action_steps": 8,
        "num_inference_steps": 3,
    }


def tiny_pi05(folder, *, relative=False, family="pi05", **options):
    """A π0.5 folder, written by LeRobot alone. `options` are as for `tiny_smolvla`."""
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import make_pre_post_processors

    def finish(policy, statistics):
        for name, weight in policy.named_parameters():
            if name.endswith("dense.weight"):  # They start at zero, where the flow time has no effect.
                torch.nn.init.normal_(weight, std=0.5)
        width = policy.config.action_feature.shape[0]
        policy.config.action_feature_names = [*(f"joint_{n}" for n in range(width - 1)), "gripper"]
        return make_pre_post_processors(policy.config, dataset_stats=statistics)

    shrink_pi05("pi0") if family == "pi0" else shrink_pi05()
    tokenizer = Path(f"{folder}_tokenizer").absolute()
    tiny_tokenizer(map(str, range(256))).save_pretrained(tokenizer)  # The state is in the prompt.
    settings = tiny_pi05_settings(tokenizer) | {"use_relative_actions": relative} | options
    return save_policy(folder, PreTrainedConfig.get_choice_class(family), finish=finish, **settings)


def tiny_pi0(folder, **options):
    return tiny_pi05(folder, family="pi0", **options)
