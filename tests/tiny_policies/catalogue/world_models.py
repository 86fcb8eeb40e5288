"""The config of each tiny policy that also predicts video. Each function gets a folder for its backbones."""

import torch

from tests.tiny_policies.catalogue import backbones
from tests.tiny_policies.catalogue.backbones import QWEN3, TEXT, UMT5, WAN_VAE, WIDTHS, copied
from tests.tiny_policies.datasets import CAMERAS

WAN = {"num_attention_heads": 2, "attention_head_dim": 12, "text_dim": 16, "freq_dim": 16, "ffn_dim": 32}
WAN |= {"in_channels": 48, "out_channels": 48, "num_layers": 1}


def longwam(parts):
    return {
        **{"video_config": dict(WAN), "vae_config": WAN_VAE, "text_encoder_config": UMT5},
        **{"past_obs_steps": 16, "future_video_steps": 16, "action_horizon": 8, "n_action_steps": 4},
        **{"camera_keys": CAMERAS, "camera_size": (32, 32), "action_hidden_dim": 24, "action_ffn_dim": 32},
        **{"tokenizer_name": backbones.words(parts), "tokenizer_max_length": 24, "proprio_dim": 8},
        **{"num_inference_steps": 2, "imagine_steps": 1},
    }


def lingbot_va(parts):
    return {
        **WAN,
        **{"wan_pretrained_path": backbones.wan(parts), "height": 32, "width": 32, "frame_chunk_size": 2},
        **{"num_inference_steps": 2, "action_num_inference_steps": 2, "max_sequence_length": 24},
    }


def fastwam(parts):
    """LeRobot names the repository of its VAE in its code, so that is changed for this process."""
    from lerobot.policies.fastwam import configuration_fastwam as defaults
    from lerobot.policies.fastwam.wan import components

    components.WAN22_DIFFUSERS_MODEL_ID = wan = backbones.wan(parts)
    small = {"hidden_dim": 24, "ffn_dim": 32, "freq_dim": 16, "text_dim": 16}
    small |= {"num_heads": 2, "attn_head_dim": 12, "num_layers": 1}
    return {
        "video_dit_config": defaults.default_video_dit_config(7) | small,
        "action_dit_config": defaults.default_action_dit_config(7) | small,
        **{"text_encoder_model_id": wan, "tokenizer_model_id": f"{wan}/tokenizer", "base_model_id": None},
        **{"image_size": (64, 128), "action_horizon": 8, "n_action_steps": 4, "num_inference_steps": 2},
        **{"num_video_frames": 9, "action_video_freq_ratio": 2},
    }


def lawam(parts):
    """Its backbone must have a Hub name. A folder of that name in the working directory will do.

    LeRobot loads that in bf16 and relies on CUDA's autocast, so it is made to load it in fp32.
    """
    from lerobot.policies.lawam.vlas import lawam, qwen3vl

    lawam.load_qwen3vl = lambda name, dtype: qwen3vl.load_qwen3vl(name, torch.float32)
    backbones.qwen3(parts.parent / "tiny/qwen3")
    latent = {"dim": 32, "num_heads": 2, "enc_layers": 1, "dec_layers": 1, "image_hw": (64, 64)}
    flow = {"hidden_dim": 32, "num_layers": 2, "attention_heads": 2, "vlm_dim": 32, "num_inference_steps": 2}
    parts_of = {"lam": latent, "flow": flow, "dinov3": WIDTHS}
    sizes = {f"{part}_{name}": size for part, each in parts_of.items() for name, size in each.items()}
    sizes |= {"primary_image_features": [CAMERAS[0]], "wrist_image_features": [CAMERAS[1]]}
    return {**sizes, "base_vlm": "tiny/qwen3", "chunk_size": 8, "n_action_steps": 4}


def cosmos3_nano(parts):
    from lerobot.policies.cosmos3.configuration_cosmos3 import Qwen3VLMoTConfig

    return _cosmos(parts, Qwen3VLMoTConfig(**copied(QWEN3)))


def cosmos3_edge(parts):
    from lerobot.policies.cosmos3.configuration_cosmos3 import Nemotron3DenseVLMoTConfig

    text = {key: TEXT[key] for key in (*WIDTHS, "num_key_value_heads", "vocab_size")}
    text |= {"head_dim": 16, "rope_parameters": dict(backbones.ROPE)}
    projector = {"input_hidden_size": 32, "merger_intermediate_size": 32, "out_hidden_size": 32}
    parts_of = {"text_config": text, "vision_config": dict(WIDTHS), "projector_config": projector}
    return _cosmos(parts, Nemotron3DenseVLMoTConfig(**parts_of, **backbones.QWEN_IDS))


def _cosmos(parts, backbone):
    from lerobot.policies.cosmos3.configuration_cosmos3 import Wan2pt2VAEConfig

    return {
        **{"mot_backbone": backbone, "vae": Wan2pt2VAEConfig(**WAN_VAE), "fps": 10.0},
        **{"tokenizer_name": backbones.words(parts), "num_inference_steps": 2},
        **{"chunk_size": 8, "n_action_steps": 4},
    }
