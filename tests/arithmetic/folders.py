"""Small policy folders that hold any tensors, for arithmetic that needs no policy class."""

import json

import torch
from safetensors.torch import load_file, save_file

from tests.arithmetic.oracle import updates

SHAPES = {
    "model.vision.weight": (24, 3, 2, 2),
    "model.fusion.weight": (8, 20),
    "model.expert.weight": (30, 10),
    "model.expert.bias": (30,),
}
PROCESSORS = ("policy_preprocessor", "policy_postprocessor")


def three_weights(shapes=SHAPES, seed=0):
    """The base, which no seed changes, and its source and target fine-tunes."""
    generator = torch.Generator().manual_seed(0)
    base = {name: 0.1 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    source, target = {}, {}
    for index, (name, weight) in enumerate(base.items()):
        moves = updates(len(weight), weight[0].numel(), seed=100 * seed + index)
        source[name], target[name] = (weight + move.view_as(weight) for move in moves)
    return base, source, target


def save_folder(folder, weights, *, ties=None, policy_type="pocket", mean=0.0):
    folder.mkdir()
    save_file({name: tensor.clone() for name, tensor in weights.items()}, folder / "model.safetensors", ties)
    (folder / "config.json").write_text(json.dumps({"type": policy_type, "saved_as": folder.name}))
    for name in PROCESSORS:
        step = {"registry_name": name, "config": {"norm_map": {"ACTION": "MEAN_STD"}}}
        (folder / f"{name}.json").write_text(json.dumps({"steps": [step | {"state_file": f"{name}.state"}]}))
        save_file(
            {"action.mean": torch.full([4], mean), "action.std": torch.ones(4)}, folder / f"{name}.state"
        )
    return folder


def save_three(root, weights=None, **options):
    named = zip(("base", "source", "target"), weights or three_weights(), strict=True)
    return [save_folder(root / role, tensors, **options) for role, tensors in named]


def weights_of(folder):
    return load_file(folder / "model.safetensors")


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
