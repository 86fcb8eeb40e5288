"""Real LeRobot policies and datasets at a size that tests can afford. Nothing here downloads."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

CAMERAS = ("observation.images.image", "observation.images.image2")
INSTRUCTIONS = ("pick up the red cube", "push the cube")
TINY_POCKET = {"chunk_size": 8, "vision_width": 16, "vision_layers": 1, "width": 16, "expert_layers": 1}


def tiny_dataset(
    folder,
    *,
    video=False,
    cameras=CAMERAS,
    lengths=(12, 9, 11),
    size=64,
    state_dim=8,
    action_dim=7,
    action_names=None,
    seed=0,
):
    """A LeRobot v3 dataset, shaped like LIBERO's by default. A bright square's place sets the action."""
    from lerobot.configs import RGBEncoderConfig
    from lerobot.datasets import LeRobotDataset

    frame = {"dtype": "video" if video else "image", "shape": (size, size, 3)}
    features = {key: {**frame, "names": ["height", "width", "channels"]} for key in cameras}
    features["observation.state"] = {"dtype": "float32", "shape": (state_dim,), "names": None}
    features["action"] = {"dtype": "float32", "shape": (action_dim,), "names": action_names}
    encoder = {"rgb_encoder": RGBEncoderConfig(vcodec="h264"), "video_backend": "pyav"} if video else {}
    dataset = LeRobotDataset.create("local/tiny", 10, features, root=folder, use_videos=video, **encoder)
    rng = np.random.default_rng(seed)
    for episode, length in enumerate(lengths):
        for _ in range(length):
            row, column = rng.integers(size - 8, size=2)
            images = {key: rng.integers(20, 80, (size, size, 3), dtype=np.uint8) for key in cameras}
            for channel, image in enumerate(images.values()):
                image[row : row + 8, column : column + 8, channel % 3] = 255
            action = np.resize([row / size, column / size], action_dim) + rng.normal(0, 0.01, action_dim)
            state = rng.normal(1, 2, state_dim)
            dataset.add_frame(
                {
                    **images,
                    "observation.state": state.astype(np.float32),
                    "action": action.astype(np.float32),
                    "task": INSTRUCTIONS[episode % len(INSTRUCTIONS)],
                }
            )
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return Path(folder)


def tiny_backbone(folder, *, dtype="float32"):
    """A SmolVLM with random weights, 64 px frames and a word-level tokenizer."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import (
        PreTrainedTokenizerFast,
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
    words = ["<pad>", "<unk>", *special.values(), *sorted({*" ".join(INSTRUCTIONS).split()})]
    splitter = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="<pad>", unk_token="<unk>", extra_special_tokens=special
    )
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

    `options` are those of `_save_policy`, then entries of the config.
    """
    from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig

    backbone = tiny_backbone(Path(f"{folder}_backbone").absolute(), dtype=backbone_dtype)
    return _save_policy(folder, SmolVLAConfig, **(tiny_smolvla_settings(backbone) | options))


def tiny_pocket(folder, **options):
    """A folder with an untrained built-in policy. `options` are as for `tiny_smolvla`."""
    from vla_robust.policies.builtin import PocketConfig

    return _save_policy(folder, PocketConfig, **(TINY_POCKET | options))


def edit_json(file, change):
    """Apply `change` to the file's content, in place."""
    content = json.loads(Path(file).read_text())
    change(content)
    Path(file).write_text(json.dumps(content))


def edit_tensors(file, change):
    """The same for a safetensors file."""
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    change(tensors)
    save_file(tensors, file)


def observation(policy, batch=2, seed=0):
    """Random arguments for `policy.encode`."""
    generator = torch.Generator().manual_seed(seed)
    frames = {role: torch.rand(batch, 3, 64, 64, generator=generator) for role in sorted(policy.cameras)}
    state = torch.randn(batch, policy.state_dim, generator=generator)
    return frames, state, [INSTRUCTIONS[index % 2] for index in range(batch)]


def fixed_noise(policy, batch=2):
    return torch.randn(batch, *policy.noise_shape, generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def our_actions(policy):
    return policy.to_robot(policy.sample(policy.encode(*observation(policy)), fixed_noise(policy)))


def lerobot_actions(folder, policy, keys=None):
    """What LeRobot alone makes of `folder`, given the inputs of `our_actions(policy)` under `keys`."""
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import get_policy_class, make_pre_post_processors

    config = PreTrainedConfig.from_pretrained(folder, cli_overrides=["--device=cpu"])
    model = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
    preprocess, postprocess = make_pre_post_processors(config, folder)
    frames, state, instructions = observation(policy)
    keys = keys or dict(zip(("scene", "wrist"), CAMERAS, strict=True))
    batch = {key: frames[role] for role, key in keys.items()}
    batch = preprocess({**batch, "observation.state": state, "task": instructions})
    return postprocess(model.predict_action_chunk(batch, noise=fixed_noise(policy)))


def _save_policy(
    folder, config_class, *, cameras=CAMERAS, state_dim=8, action_dim=7, rename_map=None, seed=0, **settings
):
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import get_policy_class, make_pre_post_processors

    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, 64, 64)) for key in cameras}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (state_dim,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (action_dim,))}
    config = config_class(input_features=inputs, output_features=outputs, device="cpu", **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        policy = get_policy_class(config.type)(config).float()
        statistics = {
            key: {"mean": 0.1 * torch.randn(width), "std": 0.5 + 0.5 * torch.rand(width)}
            for key, width in (("observation.state", state_dim), ("action", action_dim))
        }
    preprocessor, postprocessor = make_pre_post_processors(config, dataset_stats=statistics)
    preprocessor.steps[0].rename_map = rename_map or {}
    for part in (policy, preprocessor, postprocessor):
        part.save_pretrained(folder)
    return Path(folder)
