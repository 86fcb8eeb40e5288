"""Tiny stand-ins, with random weights, for the models that LeRobot's types would download."""

import json

from tests.tiny_policies.saving import tiny_tokenizer

WIDTHS = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
WORDS = 512
TEXT = {**WIDTHS, "num_key_value_heads": 1, "vocab_size": WORDS, "pad_token_id": 0}
TEXT |= {"bos_token_id": 1, "eos_token_id": 1}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
QWEN_TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
}
QWEN_IDS = {f"{name}_id": index for index, name in enumerate(QWEN_TOKENS, start=2)}
QWEN_VISION = {"hidden_size": 32, "intermediate_size": 64, "depth": 2, "num_heads": 2, "out_hidden_size": 32}
QWEN25 = {
    "text_config": TEXT | {"rope_parameters": ROPE},
    "vision_config": QWEN_VISION | {"fullatt_block_indexes": [1]},
    **QWEN_IDS,
}
QWEN3 = {
    "text_config": TEXT | {"head_dim": 16, "rope_parameters": ROPE | {"mrope_interleaved": True}},
    "vision_config": QWEN_VISION | {"num_position_embeddings": 64, "deepstack_visual_indexes": [0]},
    **QWEN_IDS,
}
WAN_VAE = {
    **{"base_dim": 4, "decoder_base_dim": 4, "z_dim": 48, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1},
    **{"latents_mean": [0.0] * 48, "latents_std": [1.0] * 48, "is_residual": True, "patch_size": 2},
    **{"in_channels": 12, "out_channels": 12, "scale_factor_spatial": 16},
}
UMT5 = {"vocab_size": WORDS, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}


def chat_tokenizer(special=QWEN_TOKENS, image="<|vision_start|><|image_pad|><|vision_end|>", **options):
    """It has the numbers too, since many types write the state into the prompt."""
    template = (
        "{% for message in messages %}{% if message.content is string %}{{ message.content }} {% else %}"
        "{% for part in message.content %}{{ IMAGE if part.type == 'image' else part.text }} {% endfor %}"
        "{% endif %}{% endfor %}"
    ).replace("IMAGE", repr(image))
    ends = {"bos_token": "<unk>", "eos_token": "<unk>"}
    return tiny_tokenizer(
        map(str, range(256)), extra_special_tokens=special, chat_template=template, **ends | options
    )


def words(folder):
    chat_tokenizer().save_pretrained(folder)
    return str(folder)


def clip(folder):
    from transformers import CLIPConfig, CLIPModel

    vision = WIDTHS | {"image_size": 64, "patch_size": 16}
    CLIPModel(CLIPConfig(text_config=TEXT, vision_config=vision)).save_pretrained(folder / "clip")
    return words(folder / "clip")


def qwen25(folder):
    import transformers as hf

    tokenizer = chat_tokenizer()
    parts = hf.Qwen2VLImageProcessor(size={"shortest_edge": 56**2, "longest_edge": 56**2}), tokenizer
    processor = hf.Qwen2_5_VLProcessor(*parts, hf.Qwen2VLVideoProcessor(), tokenizer.chat_template)
    processor.save_pretrained(folder)
    hf.Qwen2_5_VLForConditionalGeneration(hf.Qwen2_5_VLConfig(**copied(QWEN25))).save_pretrained(folder)
    return str(folder)


def qwen3(folder):
    import transformers as hf

    tokenizer, size = chat_tokenizer(), {"shortest_edge": 64**2, "longest_edge": 64**2}
    parts = hf.Qwen2VLImageProcessor(patch_size=16, size=size), tokenizer, hf.Qwen3VLVideoProcessor()
    hf.Qwen3VLProcessor(*parts, chat_template=tokenizer.chat_template).save_pretrained(folder)
    hf.Qwen3VLForConditionalGeneration(hf.Qwen3VLConfig(**copied(QWEN3))).save_pretrained(folder)
    return str(folder)


def wan(folder):
    """In the layout of Wan's repository for diffusers."""
    from diffusers import AutoencoderKLWan
    from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

    AutoencoderKLWan(**WAN_VAE).save_pretrained(folder / "vae")
    UMT5EncoderModel(UMT5Config(**UMT5)).save_pretrained(folder / "text_encoder")
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz")]
    T5Tokenizer(vocab=pieces, extra_ids=0).save_pretrained(folder / "tokenizer")
    return str(folder)


def copied(config):
    """transformers edits the dictionaries that it is given."""
    return json.loads(json.dumps(config))
