"""The config of each tiny VLA. Each function gets a folder for its backbones."""

import json
from pathlib import Path

from tests.tiny_policies.catalogue import backbones
from tests.tiny_policies.catalogue.backbones import QWEN25, TEXT, WIDTHS, WORDS, chat_tokenizer, copied
from tests.tiny_policies.datasets import CAMERAS
from tests.tiny_policies.pi05 import RESOLUTION, shrink_pi05

CHUNKS = {"chunk_size": 8, "n_action_steps": 4}
FAST = """
import shutil

import numpy as np
from transformers import ProcessorMixin


class Fast(ProcessorMixin):
    min_token, scale = -150, 100

    def __init__(self, folder):
        self.folder, self.bpe_tokenizer = folder, self

    @classmethod
    def from_pretrained(cls, folder, **unused):
        return cls(folder)

    def save_pretrained(self, folder):
        ignored = shutil.ignore_patterns("words")
        shutil.copytree(self.folder, folder, ignore=ignored, dirs_exist_ok=True)

    def __call__(self, actions):
        return np.clip(np.asarray(actions)[:, 0] * 10 + 50, 0, 99).astype(int).tolist()

    def decode(self, tokens):
        return "".join(chr(abs(token)) for token in tokens.tolist())
"""
"""In place of the FAST tokenizer, which is code on the Hub."""


def pi0_fast(parts):
    shrink_pi05("pi0_fast")
    (parts / "fast.py").write_text(FAST)
    (parts / "processor_config.json").write_text(json.dumps({"auto_map": {"AutoProcessor": "fast.Fast"}}))
    tokenizer = chat_tokenizer()
    tokenizer.add_tokens([f"<{number}>" for number in range(300 - len(tokenizer))])
    tokenizer.save_pretrained(parts / "words")
    return {
        **{"action_tokenizer_name": str(parts), "trust_remote_code": True, "fast_skip_tokens": 0},
        **{"text_tokenizer_name": str(parts / "words"), "tokenizer_max_length": 24},
        **{"max_decoding_steps": 6, "max_action_tokens": 12, "validate_action_token_prefix": False},
        **{"image_resolution": RESOLUTION, "chunk_size": 4, "n_action_steps": 4},
    }


def fineart_vla(parts):
    shrink_pi05()
    tokenizer = {"text_tokenizer_name": backbones.words(parts), "tokenizer_max_length": 32}
    losses = {"enable_fast_action_loss": False, "recipe": None}
    return {**CHUNKS, **tokenizer, **losses, "image_resolution": RESOLUTION, "num_inference_steps": 2}


def xvla(parts):
    vision = {"depths": [1] * 4, "embed_dim": [8] * 4, "num_heads": [1] * 4, "num_groups": [1] * 4}
    text = {"d_model": 32, "vocab_size": WORDS, "encoder_layers": 1, "decoder_layers": 1}
    text |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    return {
        "florence_config": {"vision_config": vision | {"projection_dim": 32}, "text_config": text},
        **{"tokenizer_name": backbones.words(parts), "tokenizer_max_length": 8, "action_mode": "auto"},
        **{"hidden_size": 32, "depth": 1, "num_heads": 2, "num_denoising_steps": 2, **CHUNKS},
    }


def evo1(parts):
    from transformers import InternVLConfig, InternVLModel

    chat_tokenizer({"context": "<IMG_CONTEXT>", "start": "<img>", "end": "</img>"}).save_pretrained(parts)
    vision, text = WIDTHS | {"image_size": [56, 56]}, TEXT | {"model_type": "qwen2"}
    config = InternVLConfig(vision_config=vision, text_config=text, image_token_id=2, image_seq_length=4)
    InternVLModel(config).save_pretrained(parts)
    return {
        **{"vlm_model_name": str(parts), "image_resolution": (56, 56), "use_flash_attn": False},
        **{"embed_dim": 32, "hidden_dim": 32, "state_hidden_dim": 32, "num_heads": 2, "num_layers": 1},
        **{"num_inference_timesteps": 2, "max_text_length": 64, **CHUNKS},
    }


def eo1(parts):
    pixels = dict.fromkeys(("image_min_pixels", "image_max_pixels"), 56**2)
    return {"vlm_base": backbones.qwen25(parts), "num_denoise_steps": 2, **pixels, **CHUNKS}


def wall_oss_05(parts):
    from transformers import AutoTokenizer

    action_token = len(AutoTokenizer.from_pretrained(backbones.qwen25(parts))) + 1  # The second to be added.
    experts = [{"hidden_size": width, "intermediate_size": 32} for width in (32, 16)]
    own = {"experts": experts, "dim_inputs": [32, 16], "action_hidden_size": 16, "noise_scheduler": {}}
    return {
        "vlm_config": copied(QWEN25) | own | {"action_token_id": action_token},
        "camera_key_mapping": dict(zip(CAMERAS, ("face_view", "right_wrist_view"), strict=True)),
        **{"pretrained_name_or_path": str(parts), **CHUNKS},
    }


def vla_jepa(parts):
    from transformers import VJEPA2Config, VJEPA2Model, VJEPA2VideoProcessor

    small = {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1}
    predictor = {f"pred_{name}": size for name, size in small.items()}
    VJEPA2Model(VJEPA2Config(crop_size=64, image_size=64, **small, **predictor)).save_pretrained(
        parts / "jepa"
    )
    VJEPA2VideoProcessor(crop_size={"height": 64, "width": 64}).save_pretrained(parts / "jepa")
    return {
        **{"qwen_model_name": backbones.qwen3(parts), "jepa_encoder_name": str(parts / "jepa")},
        **{"num_video_frames": 4, "predictor_depth": 1, "predictor_num_heads": 2},
        **{"action_hidden_size": 32, "action_num_layers": 2, "action_num_heads": 2},
        **{"action_attention_head_dim": 16, "num_embodied_action_tokens_per_instruction": 4},
        **{"num_inference_timesteps": 2, "repeated_diffusion_steps": 1, **CHUNKS},
    }


def dm05(parts):
    from transformers import Gemma3ImageProcessor, Gemma3Processor

    special = {"image_token": "<image>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
    tokenizer, images = (
        chat_tokenizer(special, "<boi>"),
        Gemma3ImageProcessor(size={"height": 32, "width": 32}),
    )
    Gemma3Processor(images, tokenizer, tokenizer.chat_template, image_seq_length=4).save_pretrained(parts)
    text = TEXT | {"model_type": "gemma3_text", "head_dim": 16}
    vlm = {"text_config": dict(text), "vision_config": WIDTHS | {"image_size": 32, "patch_size": 8}}
    vlm |= {"model_type": "gemma3", "mm_tokens_per_image": 4}
    vlm |= {"image_token_index": 2, "boi_token_index": 3, "eoi_token_index": 4}
    return {
        "core_config": {"model_type": "dexbotic_dm05", "vlm_config": vlm, "action_config": text},
        **{"processor_name_or_path": str(parts), "diffusion_steps": 2, **CHUNKS},
    }


def nat_vla(parts):
    from transformers import Lfm2VlConfig, Lfm2VlImageProcessor, Lfm2VlProcessor

    names = ("image_token", "image_start_token", "image_end_token", "image_thumbnail")
    tokenizer = chat_tokenizer({name: f"<{name}>" for name in names})
    images = Lfm2VlImageProcessor(min_image_tokens=4, max_image_tokens=4, do_image_splitting=False)
    Lfm2VlProcessor(images, tokenizer).save_pretrained(parts / "vlm")
    text = TEXT | {"model_type": "lfm2", "layer_types": ["conv", "full_attention"], "block_multiple_of": 8}
    vision = WIDTHS | {"model_type": "siglip2_vision_model"}
    Lfm2VlConfig(
        text_config=text, vision_config=vision, image_token_id=2, projector_hidden_size=32
    ).save_pretrained(parts / "vlm")
    kernels = {"kernel_size": 3, "residual_kernel_size": 3, "last_kernel_size": 3}
    encoder = {"filters": 4, "channels": 1, "compress": 2, "lstm_layers": 1, "latent_dim": 8}
    decoder = {"dim": 8, "group_norm_groups": 2, "condition_embeddings": 1, "condition_id": 0}
    codec = {
        "encoder": {**encoder, **kernels, "downsampling_ratios": [4, 2]},
        "quantizer": {"levels": [3, 3], "scales": [2, 1]},
        "decoder": {**decoder, "attention_context": 2, "intermediate_dim": 8, "num_blocks": 1},
        **{"time_horizon": 8, "group_width": 4},
    }
    vlm = json.loads(Path(parts, "vlm/config.json").read_text())
    return {"vlm": str(parts), "vlm_config": vlm, "action_tokenizer_config": codec, **CHUNKS}


def lingbot_vla_v2(parts):
    """As in its real checkpoints, the gripper's slot does not follow the arm's."""
    from lerobot.policies.lingbot_vla_v2.configuration_lingbot_vla_v2 import SlotMapping

    def slots(key, width):
        spans = {"arm.position": (0, width - 1), "effector.position": (width - 1, width)}
        return {
            f"{key}.{name}": SlotMapping([{key: {"start": start, "end": end}}])
            for name, (start, end) in spans.items()
        }

    return {
        **{"state_slots": slots("observation.state", 8), "action_slots": slots("action", 7)},
        **{"tokenizer_path": backbones.qwen3(parts), "resize_imgs_with_padding": (64, 64)},
        **{"image_max_pixels": 64**2, "image_min_pixels": 64**2, "tokenizer_max_length": 16},
        **{"expert_hidden_size": 32, "expert_intermediate_size": 32, "use_moe": False, "num_steps": 2},
        **{"action_num_attention_heads": 2, "action_num_key_value_heads": 1, "action_head_dim": 16, **CHUNKS},
    }


def molmoact2(parts):
    from lerobot.policies.molmoact2.molmoact2_hf_model import configuration_molmoact2, modeling_molmoact2
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import Qwen2Tokenizer

    ids = {"image_patch_id": "<im_patch>", "image_col_id": "<im_col>", "image_low_res_id": "<im_low>"}
    for name, token in (("image", "im"), ("frame", "frame"), ("action", "action")):
        ids |= {f"{name}_{end}_token_id": f"<{token}_{end}>" for end in ("start", "end")}
    ids |= {"low_res_image_start_token_id": "<low_res_im_start>", "action_output_token_id": "<action_output>"}
    tokenizer = Qwen2Tokenizer({byte: n for n, byte in enumerate(sorted(ByteLevel.alphabet()))}, merges=[])
    tokenizer.add_tokens([*ids.values(), "<|image|>", "<|video|>"], special_tokens=True)
    tokenizer.save_pretrained(parts)
    images = {"size": {"height": 56, "width": 56}, "crop_mode": "resize"}
    (parts / "processor_config.json").write_text(json.dumps({"image_processor": images}))
    heads = WIDTHS | {"num_key_value_heads": 2, "head_dim": 16}
    config = configuration_molmoact2.MolmoAct2Config(
        vit_config=heads | {"image_default_input_size": (56, 56), "image_num_pos": 16},
        adapter_config=heads | {"vit_layers": [-1], "text_hidden_size": 32},
        text_config=heads | {"vocab_size": WORDS},
        action_expert_config={"hidden_size": 32, "num_layers": 2, "num_heads": 2, "ffn_multiple_of": 8},
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in ids.items()},
        action_mode="continuous",
    )
    modeling_molmoact2.MolmoAct2ForConditionalGeneration(config).save_pretrained(parts)
    sizes = {"lora_rank": 2, "num_inference_steps": 2, "num_flow_timesteps": 1, "max_sequence_length": 1024}
    return {"checkpoint_path": str(parts), "normalize_gripper": True, **sizes, **CHUNKS}
