"""The exported folder: a LeRobot policy whose processors change nothing, with a whole SafeController inside.

config.json, policy_*processor.json     what LeRobot reads
export.json                             the format, the robot, the settings, and a digest of each file below
cameras.json, views.safetensors         what the recording showed of each camera
methods.yaml, code/                     the stack, and the source of the user's own methods
calibration.safetensors, weak_policy/   if the methods need them
policy/                                 the policy, as a plain LeRobot folder
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from safetensors.numpy import load_file, save

from vla_robust.cameras.alignment.reference import Reference, pack, unpack
from vla_robust.cameras.health import CameraProfile
from vla_robust.control import Calibration
from vla_robust.control.assembly import Assembly, load_for_run
from vla_robust.core.atomic import atomic_folder
from vla_robust.core.files import NO_ROOM, read_json, write_json
from vla_robust.deploy.export import parts
from vla_robust.deploy.export.manifest import Export, read_export
from vla_robust.deploy.export.methods import load_methods, save_methods
from vla_robust.deploy.guards.safe_controller import SafeController
from vla_robust.deploy.plugin.agreement import check_lerobot_files, check_units_by_limits
from vla_robust.deploy.plugin.configuration_robust import RobustConfig
from vla_robust.deploy.plugin.processor_robust import make_vla_robust_pre_post_processors
from vla_robust.deploy.robot import Robot
from vla_robust.errors import InputError
from vla_robust.policies import Policy, check_compatible, describe_policy, export_policy
from vla_robust.policies.checkpoint.processors import POSTPROCESSOR, PREPROCESSOR
from vla_robust.policies.checkpoint.sources import CONFIG

_PROFILES = TypeAdapter(dict[str, CameraProfile])


def check_free(output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"output={output} already holds files. Export to a new folder.")


@contextmanager
def drafted(output: Path) -> Iterator[Path]:
    """A folder to write and try an export in. It becomes `output` only if nothing is raised."""
    check_free(output)
    try:
        with atomic_folder(output) as draft:
            yield draft
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(f"There is no room for output={output}. Free some, or choose another.") from None


def write_export(
    folder: Path,
    export: Export,
    policy: Policy,
    calibration: Calibration | None,
    weak_policy: Policy | None,
    profiles: Mapping[str, CameraProfile],
    references: Mapping[str, Reference],
) -> None:
    export_policy(policy, folder / parts.POLICY)
    if weak_policy:
        export_policy(weak_policy, folder / parts.WEAK_POLICY)
    save_methods(export.methods, folder)
    config = RobustConfig.of(export.robot)
    config.save_pretrained(folder)
    write_json(folder / CONFIG, read_json(folder / CONFIG) | {"device": None})  # The robot's machine chooses.
    before, after = make_vla_robust_pre_post_processors(config)
    before.save_pretrained(folder, config_filename=PREPROCESSOR)
    after.save_pretrained(folder, config_filename=POSTPROCESSOR)
    if profiles:
        (folder / parts.PROFILES).write_bytes(_PROFILES.dump_json(dict(profiles)))
    if references:
        (folder / parts.VIEWS).write_bytes(save(pack(references)))
    if calibration:
        calibration.save(folder / parts.CALIBRATION)
        shutil.copymode(folder / CONFIG, folder / parts.CALIBRATION)
    replace(export, parts=parts.digest_parts(folder)).save(folder)


def load_safe_controller(folder: Path, device: str = "cpu", trust_code: bool = False) -> SafeController:
    """Nothing of the export is run, and no weight is read, until its files have been checked."""
    export = read_export(folder)
    robot = export.robot
    if export.parts:
        parts.check_parts(folder, export.parts)
    check_lerobot_files(folder, robot)
    check_compatible(
        describe_policy(folder / parts.POLICY),
        roles=robot.cameras,
        state_dim=len(robot.state_names),
        action_dim=len(robot.action_names),
        action_names=robot.action_names,
        source="the export's robot",
    )
    methods, profiles = load_methods(folder, trust_code), _read_profiles(folder / parts.PROFILES)
    assembly = Assembly(load_for_run(folder / parts.POLICY, device, export.precision), export.precision)
    if not export.parts:
        check_units_by_limits(assembly.policy, robot, folder / parts.POLICY)
    calibration = assembly.calibration(folder) if (folder / parts.CALIBRATION).exists() else None
    if calibration:
        check_calibration(calibration, robot)
    weak = folder / parts.WEAK_POLICY if (folder / parts.WEAK_POLICY).exists() else None
    references = unpack(load_file(folder / parts.VIEWS)) if (folder / parts.VIEWS).exists() else None
    guards = {"robot": robot, "hold": export.hold, "profiles": profiles}
    guards |= {"references": references, "max_camera_move": export.max_camera_move}
    return assembly.build(SafeController, export.executed_steps, methods, calibration, weak, **guards)


def check_calibration(calibration: Calibration, robot: Robot) -> None:
    calibration.check_fps(robot.fps)
    calibration.check_frames(robot.frame_shapes)


def _read_profiles(file: Path) -> dict[str, CameraProfile] | None:
    try:
        return _PROFILES.validate_python(read_json(file)) if file.exists() else None
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"This release cannot read {place} in {file}. Export again.") from error
