"""The config of each tiny policy that reads no VLM. Each function gets a folder for its backbones."""

from tests.tiny_policies.catalogue.backbones import clip
from tests.tiny_policies.datasets import CAMERAS


def vqbet(parts):
    gpt = {"gpt_input_dim": 16, "gpt_output_dim": 16, "gpt_hidden_dim": 16, "gpt_n_layer": 1, "gpt_n_head": 2}
    codes = {"vqvae_embedding_dim": 8, "vqvae_enc_hidden_dim": 8, "bet_softmax_temperature": 1.0}
    vision = {"cameras": CAMERAS[:1], "crop_shape": (56, 56), "pretrained_backbone_weights": None}
    return {**gpt, **codes, **vision, "n_obs_steps": 3, "action_chunk_size": 4}


def tdmpc(parts):
    widths = {"image_encoder_hidden_dim": 4, "state_encoder_hidden_dim": 8, "latent_dim": 8, "mlp_dim": 8}
    planning = {"n_gaussian_samples": 16, "n_pi_samples": 4, "n_elites": 4, "cem_iterations": 2}
    return {**widths, **planning, "cameras": ["observation.image"]}  # It knows no other key.


def gaussian_actor(parts):
    return {"image_encoder_hidden_dim": 4, "state_encoder_hidden_dim": 8, "latent_dim": 8}


def multi_task_dit(parts):
    return {
        **dict.fromkeys(("vision_encoder_name", "text_encoder_name"), clip(parts)),
        **{"hidden_dim": 32, "num_layers": 1, "num_heads": 2, "timestep_embed_dim": 16},
        **{"horizon": 8, "n_action_steps": 4, "num_inference_steps": 2, "image_crop_shape": None},
    }
