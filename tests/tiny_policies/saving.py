"""Policy folders as LeRobot alone writes them, and ways to edit them."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from tests.tiny_policies.datasets import CAMERAS, INSTRUCTIONS


def save_policy(
    folder,
    config_class,
    *,
    cameras=CAMERAS,
    state_dim=8,
    action_dim=7,
    rename_map=None,
    seed=0,
    finish=None,
    size=64,
    more_inputs=None,
    **settings,
):
    """`settings` are entries of the config. `finish(policy, statistics)` makes a family's own processors."""
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import get_policy_class, make_pre_post_processors

    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, size, size)) for key in cameras}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (state_dim,))
    inputs |= more_inputs or {}
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (action_dim,))}
    config = config_class(input_features=inputs, output_features=outputs, device="cpu", **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        policy = get_policy_class(config.type)(config).float()
        statistics = {
            key: {"mean": 0.1 * torch.randn(width), "std": 0.5 + 0.5 * torch.rand(width)}
            for key, width in (("observation.state", state_dim), ("action", action_dim))
        }
        if finish:
            preprocessor, postprocessor = finish(
                policy, {key: _ranged(**entry) for key, entry in statistics.items()}
            )
        else:
            preprocessor, postprocessor = make_pre_post_processors(config, dataset_stats=statistics)
    if rename_map:
        preprocessor.steps[0].rename_map = rename_map
    for part in (policy, preprocessor, postprocessor):
        part.save_pretrained(folder)
    return Path(folder)


def _ranged(mean, std):
    spreads = {"min": -3, "q01": -2, "q99": 2, "max": 3}
    return {"mean": mean, "std": std} | {name: mean + spread * std for name, spread in spreads.items()}


def tiny_tokenizer(more_words=(), **options):
    """A token for each word. The ids start with padding, the unknown word and the extra special tokens."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    special = options.get("extra_special_tokens", {}).values()
    words = ["<pad>", "<unk>", *special, *sorted({*" ".join(INSTRUCTIONS).split()}), *more_words]
    splitter = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>", unk_token="<unk>", **options)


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
