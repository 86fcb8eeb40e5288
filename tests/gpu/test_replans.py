import warnings
from copy import deepcopy

import pytest
import torch

from tests.callbacks.episodes import observations, play
from vla_robust.callbacks import SALT
from vla_robust.control import Controller
from vla_robust.policies import load_policy

pytestmark = pytest.mark.cuda


@pytest.mark.slow
@pytest.mark.parametrize("autocast", [False, True])
def test_cuda_graphs_follow_salts_scales(device, autocast):
    eager = load_policy("tabletop", device=device)
    compiled = deepcopy(eager)
    compiled.compiler = "inductor"
    frozen, adapted = (play(eager, stack, autocast=autocast).actions for stack in ([], [SALT(gate=False)]))
    for _ in range(3):  # A graph is warmed up, then recorded, then replayed.
        found = play(compiled, [SALT(gate=False)], autocast=autocast).actions
        assert abs(found - adapted).mean() < abs(found - frozen).mean() / 2


def test_cuda_itself_counts_two_waits_in_an_update(device):
    if device == "cpu":
        pytest.skip("The host does not wait for itself.")
    policy = load_policy("tabletop", device=device)
    with Controller(policy, 1, [SALT(gate=False)]) as controller:
        controller.reset(0)
        *earlier, last = observations(3)
        for observation in earlier:
            controller.act(observation)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            controller.act(last)
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(each.message) for each in caught) == 2
