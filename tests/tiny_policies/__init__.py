"""Real LeRobot policies and datasets at a size that tests can afford. Nothing here downloads.

`tabletop_policy(family, folder)` saves an untrained policy that fits the tabletop: two cameras, a state and
an action of 4 entries, and chunks of 16. Each takes well under a second once its family is imported.

    @pytest.fixture(scope="session", params=FAMILIES)
    def folder(request, tmp_path_factory):
        return tabletop_policy(request.param, tmp_path_factory.mktemp(request.param) / "policy")

`tabletop_policy("pi05" or "groot", folder, relative=True)` has relative actions for all but the gripper.
The `tiny_<family>` functions make the same with LIBERO's widths.

LeRobot fixes π0.5's sizes in its code, so making a tiny one also shrinks that code, for the rest of the
process and for tiny configs only. Evaluate it with `workers=0`, or call `shrink_pi05()` in another process.
"""

from tests.tiny_policies.actions import fixed_noise, lerobot_actions, observation, our_actions
from tests.tiny_policies.datasets import CAMERAS, INSTRUCTIONS, tiny_dataset
from tests.tiny_policies.groot import tiny_groot, tiny_groot_base
from tests.tiny_policies.pi05 import shrink_pi05, tiny_pi0, tiny_pi05, tiny_pi05_settings
from tests.tiny_policies.pocket import TINY_POCKET, tiny_pocket
from tests.tiny_policies.resnets import TINY_ACT, TINY_DIFFUSION, tiny_act, tiny_diffusion
from tests.tiny_policies.saving import edit_json, edit_tensors
from tests.tiny_policies.smolvla import tiny_backbone, tiny_smolvla, tiny_smolvla_settings

__all__ = [
    "BUILDERS",
    "CAMERAS",
    "FAMILIES",
    "INSTRUCTIONS",
    "TINY_ACT",
    "TINY_DIFFUSION",
    "TINY_POCKET",
    "edit_json",
    "edit_tensors",
    "fixed_noise",
    "lerobot_actions",
    "observation",
    "our_actions",
    "shrink_pi05",
    "tabletop_policy",
    "tiny_backbone",
    "tiny_dataset",
    "tiny_groot",
    "tiny_groot_base",
    "tiny_pi05",
    "tiny_pi05_settings",
    "tiny_pocket",
    "tiny_smolvla",
    "tiny_smolvla_settings",
]

BUILDERS = {"pocket": tiny_pocket, "smolvla": tiny_smolvla, "pi05": tiny_pi05, "groot": tiny_groot}
FAMILIES = tuple(BUILDERS)
"""The VLAs. Tests name the others where they apply: two have no flow, and π0 shares π0.5's code."""
BUILDERS |= {"act": tiny_act, "diffusion": tiny_diffusion, "pi0": tiny_pi0}


def tabletop_policy(family, folder, **options):
    """`options` are those of the family's builder, such as `seed`, then entries of its config."""
    return BUILDERS[family](folder, **{"state_dim": 4, "action_dim": 4, "chunk_size": 16} | options)
