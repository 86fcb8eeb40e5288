"""What a server expects, by its protocol and by what vla-eval's servers state of themselves."""

from collections.abc import Mapping
from typing import Any

from vla_robust.core.observation import SCENE, WRIST
from vla_robust.errors import InputError
from vla_robust.policies.adapters.remote.settings import OPENPI, PROMPT, ServerSettings

_OUR_GRIPPERS = ("binary_close_positive", "raw")


def usual_message(protocol: str, rig: Mapping[str, str], metadata: Mapping[Any, Any]) -> dict[str, Any]:
    """What each protocol's own LIBERO client sends. Many vla-eval servers go by the order of the images."""
    if not {*rig} <= {SCENE, WRIST}:
        raise InputError(
            f"Cannot tell what the server calls the cameras {', '.join(rig)}. Say so under `send` in a YAML "
            "file, and give it as server=FILE: see docs/servers.md."
        )
    keys = ("observation/image", "observation/wrist_image") if protocol == OPENPI else ("agentview", "wrist")
    images = {key: name for key, name in zip(keys, (SCENE, WRIST), strict=True) if name in rig}
    if protocol == OPENPI:
        return images | {"observation/state": "state", "prompt": PROMPT}
    message = {"images": images, "states": "state", "task_description": PROMPT}
    asked, inputs = _stated(metadata, "observation_params"), _stated(metadata, "observation_spec")
    if asked or inputs:  # Some feed their model all that they get, also what it was not trained with.
        if SCENE in rig and not (asked.get("send_wrist_image") or "wrist" in inputs):
            images.pop("wrist", None)
        if not asked.get("send_state"):
            del message["states"]
    return message


def check_actions(
    server: ServerSettings, metadata: Mapping[Any, Any], robot: str, increments: bool, gripper: bool
) -> None:
    """Refuse stated actions that are not the robot's. It takes changes of position if `increments`."""
    parts = _stated(metadata, "action_spec")
    position, grip = (_stated(parts, name).get("format", "raw") for name in ("position", "gripper"))
    # X-VLA's server states changes of position, and has its client switch the robot to absolute ones.
    absolute = position == "absolute_xyz" or _stated(metadata, "observation_params").get("absolute_action")
    if increments and absolute:
        raise InputError(
            f"The policy server {server.shown} commands absolute positions, and {robot} takes changes "
            "of position. Serve a policy that was trained with this control."
        )
    if gripper and grip not in _OUR_GRIPPERS and not (server.action_scale or server.action_offset):
        raise InputError(
            f"The gripper of the policy server {server.shown} is {grip}, and that of "
            f"{robot} opens at -1 and closes at 1. Convert it with action_scale and action_offset."
        )


def _stated(metadata: Mapping[Any, Any], name: str) -> Mapping[Any, Any]:
    return found if isinstance(found := metadata.get(name), Mapping) else {}
