"""SmolVLA, π0.5 and GR00T N1.7 at their real sizes, with random weights. Nothing is downloaded.

Random weights take the time and the memory that trained ones do. With `tiny`, the models are the tests' own.
"""

import json
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.replan import save_backbone
from tests.tiny_policies import edit_json, shrink_pi05, tiny_groot_base, tiny_pi05_settings
from tests.tiny_policies.saving import tiny_tokenizer
from vla_robust.policies import export_policy, new_policy
from vla_robust.policies.families import family_class


def entries(family, folder, tiny=False):
    """Of the family's config. What they name is written to `folder`."""
    folder = Path(folder, family).absolute()
    if family == "smolvla":
        save_backbone(folder, tiny)
        sizes = {"resize_imgs_with_padding": [64, 64], "num_vlm_layers": 2} if tiny else {}
        return {"vlm_model_name": str(folder), "pad_language_to": "max_length", **sizes}
    if family == "pi05":
        shrink_pi05()
        tiny_tokenizer(map(str, range(256))).save_pretrained(folder)
        # The base model has three slots for cameras.
        return {"text_tokenizer_name": str(folder), "empty_cameras": 1} | (
            tiny_pi05_settings(folder) if tiny else {}
        )
    tiny_groot_base(folder)
    if not tiny:
        _enlarge_groot(folder)
    return {"base_model_path": str(folder), "chunk_size": 16, "n_action_steps": 8}


def _enlarge_groot(base):
    """LeRobot's defaults are N1.7's sizes. Only the numbers of the special tokens stay the tiny one's."""
    from lerobot.policies.groot.groot_n1_7 import _cosmos_reason2_qwen3_vl_config
    from transformers import Qwen2VLImageProcessor

    backbone, config = base / "backbone", _cosmos_reason2_qwen3_vl_config()
    tokens = json.loads((backbone / "config.json").read_text())
    config.update({name: tokens[name] for name in tokens if name.endswith("_token_id")})
    config.save_pretrained(backbone)
    Qwen2VLImageProcessor(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3).save_pretrained(backbone)
    (base / "config.json").write_text(json.dumps({"model_type": "Gr00tN1d7", "model_name": str(backbone)}))
    sizes = {"image_target_size": [256, 256], "image_crop_size": [230, 230]}
    edit_json(base / "processor_config.json", lambda saved: saved["processor_kwargs"].update(sizes))


def random_policy(family, settings, data, device):
    """For the dataset `data`, and in bf16. It is built on the device, which is much the fastest."""
    adapter = family_class(family)
    build = adapter.build

    def on_device(config, pretrained_backbone):
        config.device = device
        with torch.device(device):
            model = build(config, pretrained_backbone=False)
        config.device = "cpu"  # As for a policy that is loaded and then moved.
        return model

    with patch.object(adapter, "build", on_device):
        return new_policy(family, data, settings).bfloat16()


def save_smolvla(folder, data, device, tiny=False):
    """In the types of `lerobot/smolvla_base`: bf16, but for the layers that LeRobot adds to transformers'."""
    settings = entries("smolvla", folder, tiny)
    policy = random_policy("smolvla", settings, data, device)
    model = policy.lerobot.model
    for layer in (
        *policy.adaptable_layers(),
        *(each for each in model.children() if each is not model.vlm_with_expert),
    ):
        layer.float()
    model.vlm_with_expert.vlm.save_pretrained(settings["vlm_model_name"])
    saved = export_policy(policy, Path(folder, "policy"))
    edit_json(saved / "config.json", lambda config: config.update(load_vlm_weights=True))
    return saved
