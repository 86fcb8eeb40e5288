"""A tiny policy of each of LeRobot's types, and the trial that the table in docs/policies.md reports."""

import inspect
import io
import os
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file

from tests.commands import run_command
from tests.tiny_policies import BUILDERS, CAMERAS
from tests.tiny_policies.catalogue import small, vlas, world_models
from tests.tiny_policies.episodes import both_episodes, our_episode, random_episode
from tests.tiny_policies.saving import save_policy
from vla_robust.arithmetic import retain_policy
from vla_robust.policies import load_policy
from vla_robust.policies.checkpoint.trust import TRUST

CONFIGS = {
    name: function
    for module in (small, vlas, world_models)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
FAMILY_OPTIONS = {name: {} for name in BUILDERS if name != "pocket"}
FAMILY_OPTIONS["diffusion"] = {"noise_scheduler_type": "DDIM"}  # LeRobot's DDPM takes no generator.
TYPES = sorted({*CONFIGS, *FAMILY_OPTIONS})
STEPS = 24
NO_TRAINING = {"lingbot_va": "It trains only with `attn_mode=flex`, which needs a GPU"}


def tiny_type(name, folder, **options):
    """Written by LeRobot alone, in fp32 unless `options` have another `dtype`."""
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import make_pre_post_processors

    def finish(policy, statistics):
        for weight in policy.parameters():
            # Many output layers start at zero, and at the usual scale no input changes a greedy token.
            if not weight.any() or (name in ("nat_vla", "pi0_fast") and weight.ndim > 1):
                torch.nn.init.normal_(weight, std=0.2)
        if name == "vqbet":
            policy.vqbet.action_head.vqvae_model.discretized.fill_(True)
            for codebook in (each for each in policy.modules() if hasattr(each, "embed_avg")):
                codebook.embed.normal_()
        pixels = {"mean": torch.full((3, 1, 1), 0.4), "std": torch.full((3, 1, 1), 0.25)}
        statistics |= dict.fromkeys(CAMERAS, pixels)
        data = SimpleNamespace(fps=10) if name == "lawam" else None
        return make_pre_post_processors(policy.config, dataset_stats=statistics, dataset_meta=data)

    if name in FAMILY_OPTIONS:
        return BUILDERS[name](folder, **FAMILY_OPTIONS[name] | options)
    (parts := folder.with_name(f"{folder.name}_parts")).mkdir(parents=True)
    with torch.random.fork_rng(devices=[]), redirect_stdout(io.StringIO()):
        torch.manual_seed(0)
        settings = {"dtype": torch.float32} | CONFIGS[name](parts) | options
        return save_policy(folder, PreTrainedConfig.get_choice_class(name), finish=finish, **settings)


@dataclass
class Trial:
    way: str
    """The class of the generic adapter's way, or of the family."""
    capabilities: frozenset[str]
    difference: float
    """The largest between our actions and those of LeRobot's loop, over `STEPS` steps."""
    sees: bool
    """Whether other frames give other actions. If not, the comparison shows little."""
    trained: bool | None
    """Whether blackout training moves it, and LeRobot runs the result and a merge as we do. None: untried."""


def try_type(name, root, data, **options):
    """`data` is a `tiny_dataset`."""
    with chdir(root), patch.dict(os.environ, {TRUST: "1"}):  # For our own stand-in for the FAST tokenizer.
        policy = load_policy(folder := tiny_type(name, root / name, **options))
        way = type(getattr(policy, "way", policy)).__name__
        trains = "loss" in policy.capabilities and name not in NO_TRAINING
        trained = _trains(folder, data) if trains else None
        return Trial(way, policy.capabilities, _difference(folder, policy, STEPS), _sees(policy), trained)


def _sees(policy):
    seen = random_episode(policy, 6)
    dark = [replace(step, frames={name: each // 8 for name, each in step.frames.items()}) for step in seen]
    return not np.array_equal(*(our_episode(policy, episode, 1)[0] for episode in (seen, dark)))


def _difference(folder, policy, steps):
    period = getattr(policy.config, "n_action_steps", policy.chunk_size)
    return float(np.abs(np.subtract(*both_episodes(folder, policy, steps, period))).max())


def _trains(folder, data):
    trainer = ["trainer.max_steps=1", "trainer.batch_size=2", "trainer.accelerator=cpu", "evaluate=false"]
    output = folder.with_name(f"{folder.name}_fit")
    run_command(
        "fit",
        "recipe=blackout",
        f"policy={folder}",
        f"data={data}",
        f"output={output}",
        *trainer,
        cwd=folder.parent,
    )
    before, after = (load_file(each / "model.safetensors") for each in (folder, output / "policy"))
    moved = any(
        not torch.equal(before[key].float(), after[key].float()) for key in before.keys() & after.keys()
    )
    retain_policy(folder, output / "policy", output / "merged")
    results = (output / "policy", output / "merged")
    return moved and all(_difference(each, load_policy(each), 2) < 1e-4 for each in results)
