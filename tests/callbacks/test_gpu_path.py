"""What makes a replan fast on a GPU: it never waits for the device, and its steps compile."""

import re
from copy import deepcopy
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.callbacks.episodes import EXECUTED, observations, play
from tests.commands import read_rows
from tests.tiny_policies import tabletop_policy
from vla_robust import run_benchmark
from vla_robust.callbacks import SALT
from vla_robust.control import Controller
from vla_robust.core.files import read_json
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError
from vla_robust.policies import load_policy

aten = torch.ops.aten


class Reads(TorchDispatchMode):
    """Logs "m" for a product of matrices, and "R" when the host reads something that the weights made."""

    def __init__(self, policy):
        super().__init__()
        self.log, self._on_device = "", {id(weight): weight for weight in policy.parameters()}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if any(id(leaf) in self._on_device for leaf in tree_leaves(arguments)):
            self._on_device |= {id(leaf): leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf)}
            operation = function.overloadpacket
            self.log += "m" * (operation in (aten.mm, aten.addmm, aten.bmm))
            self.log += "R" * (operation in (aten._local_scalar_dense, aten.equal, aten.nonzero))
        return result

    def watching(self, name):
        """These leave torch without passing its dispatcher."""
        real = getattr(torch.Tensor, name)

        def read(tensor, *arguments, **options):
            self.log += "R" * (id(tensor) in self._on_device)
            return real(tensor, *arguments, **options)

        return patch.object(torch.Tensor, name, read)


def shut_gate(calibration):
    gate = calibration.tensors["gate"] | {"threshold": torch.tensor(10.0)}
    return replace(calibration, tensors={"gate": gate})


@pytest.mark.parametrize(("settings", "reads"), [(None, "m+R"), ({}, "m+Rm+R"), ({"gate": False}, "m+RR")])
def test_a_replan_reads_nothing_back_until_its_work_is_queued(policy, calibration, settings, reads):
    """One read is of the actions, and SALT has one of its own: of its gate, or of its update's result."""
    methods = [] if settings is None else [SALT(steps=2, draws=2, **settings)]
    with Controller(policy, EXECUTED, methods, calibration=shut_gate(calibration)) as controller:
        controller.reset(0)
        first, second = observations(2)
        for _ in range(EXECUTED):
            controller.act(first)
        with Reads(policy) as seen, seen.watching("tolist"), seen.watching("numpy"):
            controller.act(second)
    assert re.fullmatch(reads, seen.log)


def counting(graphs, backend):
    def compile_graph(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    return compile_graph


def assert_compiles(policy, backend):
    """The frozen policy comes first, so that SALT's hooks meet a graph that was made without them."""
    compiled, graphs = deepcopy(policy), []
    compiled.compiler = counting(graphs, backend)

    def actions(policy, adapt):
        return play(policy, [SALT(gate=False, steps=2, draws=2)] * adapt, count=3, onset=1).actions

    frozen, adapted = actions(policy, False), actions(policy, True)
    tolerance = abs(adapted - frozen).max() / 50
    assert tolerance > 0
    for _ in range(2):
        np.testing.assert_allclose(actions(compiled, False), frozen, atol=tolerance, rtol=0)
        np.testing.assert_allclose(actions(compiled, True), adapted, atol=tolerance, rtol=0)
        # No break and no graph for each episode: frozen, with idle scales, with scales, and the loss.
        assert len(graphs) == 4
    assert all(weight.requires_grad for weight in compiled.adaptable_layers()[0].parameters())


def test_compiled_steps_follow_salts_scales(tmp_path):
    assert_compiles(load_policy(tabletop_policy("pocket", tmp_path / "policy", num_steps=2)), "eager")


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["smolvla", "pi05", "groot"], indirect=True)
def test_each_familys_steps_compile_whole(policy):
    assert_compiles(policy, "aot_eager")


def test_the_setting_compiles_and_names_the_run(tmp_path, monkeypatch):
    graphs, policy = [], tabletop_policy("pocket", tmp_path / "policy", num_steps=1)
    monkeypatch.setattr("vla_robust.evaluation.episodes.episode_runner.INDUCTOR", counting(graphs, "eager"))
    run = {"env": TabletopConfig(max_steps=5), "faults": ["clean"], "episodes": 1, "clips": 0}
    for name, count in ((False, 0), (True, 1)):
        run_benchmark(policy, **run, compile=name, output=tmp_path / str(name))
        assert len(graphs) == count
        assert read_json(tmp_path / str(name) / "manifest.json")["settings"]["compile"] == name
    assert read_rows(tmp_path / "True") == read_rows(tmp_path / "False")
    with pytest.raises(InputError, match="compile='yes'"):
        run_benchmark(policy, **run, compile="yes")
