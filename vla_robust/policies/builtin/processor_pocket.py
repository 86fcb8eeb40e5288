"""Pocket's processors: LeRobot's defaults. The model reads the instruction as plain text."""

from typing import Any

from lerobot.processor import PolicyProcessorPipeline, make_default_pre_post_processors

from vla_robust.policies.builtin.configuration_pocket import PocketConfig


def make_pocket_pre_post_processors(
    config: PocketConfig, dataset_stats: dict[str, dict[str, Any]] | None = None
) -> tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]:
    return make_default_pre_post_processors(config, dataset_stats, normalizer_device=config.device)
