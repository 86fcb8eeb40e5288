"""LeRobot's processor pipelines: opened from a folder, and searched or moved step by step."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lerobot.policies import make_pre_post_processors
from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    DeviceProcessorStep,
    NormalizerProcessorStep,
    ProcessorStepRegistry,
    RelativeActionsProcessorStep,
    UnnormalizerProcessorStep,
)
from lerobot.utils.import_utils import register_third_party_plugins

from vla_robust.core.hub import hub_reference
from vla_robust.core.normalisation import under_feature_names
from vla_robust.errors import InputError, some
from vla_robust.policies.checkpoint.moved import find_backbone
from vla_robust.policies.checkpoint.processors import POSTPROCESSOR, PREPROCESSOR, SavedProcessor
from vla_robust.policies.checkpoint.sources import CONFIG
from vla_robust.policies.checkpoint.trust import check_consent


def load_processors(config: Any, folder: Path) -> tuple[Any, Any]:
    saved = [SavedProcessor.read(folder / name) for name in (PREPROCESSOR, POSTPROCESSOR)]
    _register_steps(saved)
    before, after = (_overrides(config, each) for each in saved)
    try:
        processors = make_pre_post_processors(
            config, folder, preprocessor_overrides=before, postprocessor_overrides=after
        )
    except (OSError, ValueError, ImportError, KeyError, TypeError) as error:
        check_consent(error, folder)
        raise InputError(
            f"Cannot load the processors of {folder}: {error}. Copy or download the policy again. "
            "If they name a gated tokenizer, accept its licence on the Hub and run `hf auth login`. "
            f"If it moved, correct tokenizer_name in {PREPROCESSOR}."
        ) from error
    for step in (*processors[0].steps, *processors[1].steps):
        if isinstance(step, NormalizerProcessorStep | UnnormalizerProcessorStep):
            _rename_statistics(step, folder)
    return processors


def _register_steps(saved: Sequence[SavedProcessor]) -> None:
    """LeRobot's commands import its installed plugins, which may bring processor steps of their own."""
    names = {step["registry_name"] for each in saved for step in each.steps if "registry_name" in step}
    if names - {*ProcessorStepRegistry.list()}:
        register_third_party_plugins()
    if missing := sorted(names - {*ProcessorStepRegistry.list()}):
        raise InputError(
            f"The processors of {saved[0].file.parent} have the step {some(missing)}, which is unknown here. "
            "Install the LeRobot plugin (lerobot_policy_*) that registers it, or the release that wrote it."
        )


def _overrides(config: Any, saved: SavedProcessor) -> dict[str, dict[str, Any]]:
    """In place of the devices and the paths of the machine that wrote the processor."""
    overrides = {}
    for step in saved.steps:
        name, entries = step.get("registry_name", ""), step.get("config", {})
        if name == "device_processor":  # `Policy.preprocess` follows the model's device.
            overrides[name] = {"device": "cpu"}
        elif name == "groot_n1_7_vlm_encode_v1" and entries.get("model_name"):
            overrides[name] = {"model_name": find_backbone(entries["model_name"], saved.file.parent)}
        elif name == "tokenizer_processor" and entries.get("tokenizer_name") and not step.get("artifacts"):
            overrides[name] = {"tokenizer_name": _tokenizer(entries["tokenizer_name"], config, saved.file)}
    return overrides


def _tokenizer(named: str, config: Any, file: Path) -> str:
    """Older releases saved no copy of it, only the name that the policy's config had at the time."""
    entry = "vlm_model_name" if hasattr(config, "vlm_model_name") else "text_tokenizer_name"
    own, found = getattr(config, entry, named), find_backbone(named, file.parent)
    if hub_reference(found) and Path(own).is_dir() and Path(own).name == Path(found).name:
        return own  # A copy of it, for a machine that may not reach the Hub.
    for name in (found, own):
        if Path(name).is_dir() or hub_reference(name):
            return name
    entry, file = (entry, file.with_name(CONFIG)) if hasattr(config, entry) else ("tokenizer_name", file)
    raise InputError(
        f"The tokenizer {named} is not on this machine. "
        f"Set {entry} in {file} to its Hub name or present folder."
    )


def _rename_statistics(step: Any, folder: Path) -> None:
    stored = step.state_dict()
    named = under_feature_names(stored, step.features)
    if lost := sorted({entry.rpartition(".")[0] for entry in named.keys() - stored.keys()}):
        step.load_state_dict(named)
        warnings.warn(
            f"LeRobot's migration stored the statistics of {some(lost)} in {folder} with dots for "
            "underscores. They are applied here, as in training, while LeRobot's own commands skip them.",
            stacklevel=2,
        )


def find_step(pipeline: Any, kind: type | tuple[type, ...]) -> Any:
    """The first step of this kind that is not switched off, or None."""
    steps = (step for step in pipeline.steps if isinstance(step, kind))
    return next((step for step in steps if getattr(step, "enabled", True)), None)


def relative_step(preprocessor: Any, postprocessor: Any) -> Any:
    """The step that subtracts the state from the actions, or None."""
    step = find_step(preprocessor, RelativeActionsProcessorStep)
    if (step is None) != (find_step(postprocessor, AbsoluteActionsProcessorStep) is None):
        raise InputError(
            "Only one of the policy's two processors takes its actions to be relative to the state. "
            "Use the processors of one and the same checkpoint."
        )
    return step


def steps_on(steps: Sequence[Any], device: torch.device) -> list[Any]:
    """The same processor steps, sending their tensors to `device`."""
    return [
        DeviceProcessorStep(str(device), step.float_dtype)
        if isinstance(step, DeviceProcessorStep) and step.tensor_device != device
        else step
        for step in steps
    ]
