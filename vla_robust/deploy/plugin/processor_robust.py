"""An export's processors change no value: the policy's own run inside the Controller."""

from typing import Any

from lerobot.processor import DeviceProcessorStep, RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines

from vla_robust.deploy.plugin.configuration_robust import RobustConfig


def make_vla_robust_pre_post_processors(config: RobustConfig, dataset_stats: Any = None) -> tuple[Any, Any]:
    """LeRobot's commands set the rename map and the device, and fail if either step is missing."""
    return make_policy_processor_pipelines(
        [RenameObservationsProcessorStep(), DeviceProcessorStep(config.device)], [DeviceProcessorStep("cpu")]
    )
