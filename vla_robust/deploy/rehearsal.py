"""One step of an export, loaded and run by the code that `lerobot-rollout` uses."""

from collections.abc import Iterable
from pathlib import Path

import draccus
from lerobot.configs import PreTrainedConfig
from lerobot.inference import SyncInferenceEngine
from lerobot.policies import make_pre_post_processors
from lerobot.utils.device_utils import auto_select_torch_device

from vla_robust.control import Controller
from vla_robust.core.files import read_json
from vla_robust.core.observation import STATE, Observation
from vla_robust.deploy.command import driver_key, rename_map
from vla_robust.deploy.plugin.modeling_robust import RobustPolicy
from vla_robust.errors import InputError, first_line
from vla_robust.policies.checkpoint.sources import CONFIG
from vla_robust.policies.loading import check_device


def rollout_device(device: str | None) -> str:
    """By default the one that LeRobot's rollout takes on this machine: CUDA, Apple's, Intel's or the CPU."""
    device = device or auto_select_torch_device().type
    check_device(device)
    return device


def rehearse(folder: Path, observations: Iterable[Observation], device: str) -> None:
    """Refuse the export unless its policy acts on one of `observations`, each tried as an episode's first.

    There are several because a recorded frame may itself be bad, as the first of a camera that warms up is.
    """
    # LeRobot's `from_pretrained` does the same through a temporary file, which it leaves behind.
    config = draccus.decode(PreTrainedConfig, read_json(folder / CONFIG) | {"device": device, "pace": False})
    config.trust_remote_code = True  # The user has just given that code.
    policy = RobustPolicy.from_pretrained(folder, config=config).to(device)
    safe, robot = policy.safe_controller, policy.safe_controller.robot
    overrides = {
        "device_processor": {"device": device},
        "rename_observations_processor": {"rename_map": rename_map(robot)},
    }
    processors = make_pre_post_processors(config, str(folder), preprocessor_overrides=overrides)
    problems = []
    with safe.controller:
        for seen in observations:
            engine = SyncInferenceEngine(
                policy, *processors, {}, robot.action_names, seen.instruction, device, ""
            )
            frames = {driver_key(key): seen.frames[name] for name, key in robot.cameras.items()}
            safe.reset(0, afresh=True)
            try:
                engine.get_action({STATE: seen.state, **frames})
            except Exception as error:
                safe.failure = error
            if safe.wanted is not None and safe.failure is None:
                return
            problems.append(_in_words(safe.failure) if safe.failure else f"It holds, because {safe.holding}")
    try:  # A guard may have stopped it short of a deeper cause.
        with Controller(safe.controller.policy, 1) as unguarded:
            unguarded.reset(0)
            unguarded.act(seen)
    except Exception as error:
        problems.insert(0, _in_words(error))
    sizes = ", ".join(f"{name} {width} × {height}" for name, (height, width, _) in robot.frame_shapes.items())
    raise InputError(
        f"Nothing was exported, since the export cannot take a step on its robot (cameras: {sizes}). "
        f"{problems[0].rstrip('.')}. Check that the policy, the methods and the recording belong together."
    ) from safe.failure


def _in_words(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"It fails with {first_line(error)}"
