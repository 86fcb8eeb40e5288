"""The LeRobot command that runs an export. Importing this loads no torch."""

import json
from pathlib import Path

from vla_robust.core.rig import short_name
from vla_robust.deploy.export.manifest import read_export
from vla_robust.deploy.export.parts import CODE
from vla_robust.deploy.injection import injectable_fault
from vla_robust.deploy.robot import Robot
from vla_robust.errors import InputError

KEEP_TORQUE = "--robot.disable_torque_on_disconnect=false"
"""For other strategies than ours, which end the rollout when a camera times out. Not every robot has it."""


def driver_key(key: str) -> str:
    """The key under which a LeRobot robot gives the frames of the camera that a dataset has as `key`."""
    return f"observation.images.{short_name(key)}"


def rename_map(robot: Robot) -> dict[str, str]:
    """Empty unless the recording's keys are of an older style, such as `observation.image`."""
    return {driver_key(key): key for key in robot.cameras.values() if driver_key(key) != key}


def rollout_command(
    folder: str | Path,
    fault: str | None = None,
    onset: float = 0.0,
    fault_seed: int | None = None,
    *,
    task: str | None = None,
    device: str | None = None,
    at_hand: bool = True,
) -> list[str]:
    """The words of the command, to which the user adds the robot's (or the simulator's) own options.

    Args:
        fault: one to inject, `onset` seconds into each episode. It is refused if the export cannot take it.
        at_hand: False for an export on another machine, of which nothing can be checked or looked up.
    """
    folder = Path(folder).expanduser()
    robot = read_export(folder).robot if at_hand else None
    words = [f"--policy.path={folder}", "--policy.discover_packages_path=vla_robust.deploy.plugin"]
    words += ["--policy.trust_remote_code=true"] if (folder / CODE).is_dir() else []
    if fault is not None and injectable_fault(fault, robot.cameras if robot else None).schedule:
        words += [f"--policy.fault={fault}", f"--policy.fault_onset={onset:g}"]
        words += [] if fault_seed is None else [f"--policy.fault_seed={fault_seed}"]
    if robot and robot.simulated:
        if task is not None:
            raise InputError(f"{folder} was exported for a simulator. For a real arm, export with `data`.")
        height, width, _ = next(iter(robot.frame_shapes.values()))
        words += [f"--policy.device={device}"] if device else []
        sizes = [f"--env.observation_height={height}", f"--env.observation_width={width}"]
        resizable = "observation.images.image" in robot.cameras.values()  # LIBERO is, and PushT is not.
        return ["lerobot-eval", *words, "--eval.batch_size=1", *(sizes if resizable else [])]
    words += [f"--device={device}"] if device else []
    words += [] if task is None else [f"--task={task}"]
    if robot:
        words += [f"--rename_map={json.dumps(renames)}"] if (renames := rename_map(robot)) else []
        words += [f"--fps={robot.fps:g}"]
    return ["lerobot-rollout", *words, "--strategy.type=guarded"]
