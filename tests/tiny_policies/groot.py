"""A tiny GR00T N1.7."""

import json
from pathlib import Path
from types import SimpleNamespace

import torch

from tests.tiny_policies.saving import save_policy, tiny_tokenizer

TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %}"
)


def tiny_groot_base(folder, *, processor=None, statistics=None, seed=0):
    """A base model in NVIDIA's format, with its backbone's config and processors in `backbone/`.

    `processor` adds to the settings in processor_config.json, and `statistics` is statistics.json.
    """
    from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config

    folder = Path(folder).absolute()
    blocks = {
        "positional_embeddings": None,
        "num_attention_heads": 2,
        "attention_head_dim": 16,
        "dropout": 0.2,
    }
    config = GR00TN17Config(
        model_name=str(_tiny_qwen(folder / "backbone")),
        select_layer=2,
        backbone_embedding_dim=32,
        hidden_size=32,
        input_embedding_dim=32,
        max_seq_len=40,
        max_num_embodiments=11,
        diffusion_model_cfg={**blocks, "num_layers": 4, "output_dim": 32, "interleave_self_attention": True},
        vl_self_attention_cfg={**blocks, "num_layers": 1},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = GR00TN17(config, load_backbone_weights=False).float()
        for weight in model.parameters():
            if weight.ndim > 1:  # At their usual scale, layers this narrow would pass next to nothing on.
                torch.nn.init.normal_(weight, std=0.15)
    model.save_pretrained(folder)
    settings = {"image_target_size": [64, 64], "image_crop_size": [58, 58], "max_action_horizon": 40}
    (folder / "processor_config.json").write_text(
        json.dumps({"processor_kwargs": settings | (processor or {})})
    )
    (folder / "statistics.json").write_text(json.dumps(statistics or {}))
    return folder


def tiny_groot(folder, *, relative=False, base=None, **options):
    """A GR00T folder, written by LeRobot alone. Unless `base` is given, that lies in `<folder>_base`.

    `options` are as for `tiny_smolvla`. Relative actions have a range that widens with every step.
    """
    from lerobot.policies import make_pre_post_processors
    from lerobot.policies.groot.configuration_groot import GrootConfig
    from lerobot.policies.groot.processor_groot import GrootN17VLMEncodeStep

    def finish(policy, statistics):
        width = policy.config.action_feature.shape[0]
        names = [*(f"joint_{n}" for n in range(width - 1)), "gripper"]
        dataset = SimpleNamespace(features={"action": {"names": names}}, stats=dict(statistics))
        if relative:
            widening = torch.linspace(0.5, 1, 40)[:, None]
            statistics["action"] = {name: widening * row for name, row in statistics["action"].items()}
        pre, post = make_pre_post_processors(policy.config, dataset_stats=statistics, dataset_meta=dataset)
        encoder = next(step for step in pre.steps if isinstance(step, GrootN17VLMEncodeStep))
        encoder.model_name = str(base / "backbone")
        return pre, post

    base = base or tiny_groot_base(f"{folder}_base", seed=options.get("seed", 0))
    settings = {
        "base_model_path": str(base),
        "chunk_size": 16,
        "n_action_steps": 8,
        "use_bf16": False,
        "use_relative_actions": relative,
        "relative_exclude_joints": ["gripper"],
    }
    return save_policy(folder, GrootConfig, finish=finish, **(settings | options))


def _tiny_qwen(folder):
    """A frame of 64 px gives 64 patches and 16 tokens."""
    from transformers import Qwen2VLImageProcessor, Qwen3VLConfig, Qwen3VLVideoProcessor

    special = {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    }
    tiny_tokenizer(extra_special_tokens=special, chat_template=TEMPLATE).save_pretrained(folder)
    Qwen2VLImageProcessor(patch_size=8, image_mean=[0.5] * 3, image_std=[0.5] * 3).save_pretrained(folder)
    Qwen3VLVideoProcessor().save_pretrained(folder)
    widths = {"hidden_size": 32, "intermediate_size": 64}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    patches = {"patch_size": 8, "num_position_embeddings": 64, "deepstack_visual_indexes": [0]}
    Qwen3VLConfig(
        text_config={**widths, **heads, "num_hidden_layers": 2, "vocab_size": 32, "rope_parameters": rope},
        vision_config={**widths, **patches, "depth": 2, "num_heads": 2, "out_hidden_size": 32},
        tie_word_embeddings=True,
        **{f"{name}_id": index for index, name in enumerate(special, start=2)},
    ).save_pretrained(folder)
    return folder
