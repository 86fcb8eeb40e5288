"""The shipped recipes with training-time faults, run by the command."""

import pytest
import torch
from safetensors.torch import load_file

from tests.commands import run_command
from tests.tiny_policies import BUILDERS, FAMILIES, our_actions
from vla_robust.policies import load_policy
from vla_robust.policies.withholding import state_is_withheld
from vla_robust.training import run

RECIPES = ("finetune", "blackout", "delayed", "corruptions", "combined", "robust", "patch_defence")
SHORT = ("trainer.max_steps=2", "trainer.batch_size=8", "evaluate=false", "output=run")


@pytest.fixture(scope="module")
def start(request, tmp_path_factory):
    return BUILDERS[request.param](tmp_path_factory.mktemp(request.param) / "policy")


def fit(folder, policy, data, *arguments, status=0):
    return run_command(
        "fit", *arguments, f"policy={policy}", f"data={data}", *SHORT, cwd=folder, status=status
    )


@pytest.mark.parametrize(
    ("start", "recipe", "withhold"),
    [
        pytest.param(family, recipe, withhold, marks=() if withhold else pytest.mark.slow)
        for family in FAMILIES
        for recipe, withhold in (*((recipe, False) for recipe in RECIPES), ("combined", True))
    ],
    indirect=["start"],
    scope="module",
)
def test_a_recipe_trains_and_its_export_reloads_with_identical_actions(
    saved, tmp_path, monkeypatch, start, recipe, withhold
):
    trained, export = [], run.export_policy
    monkeypatch.setattr(run, "export_policy", lambda *given: (trained.append(given[0]), export(*given)))
    short = ["patch.iterations=2"] * (recipe == "patch_defence")
    fit(tmp_path, start, saved["video"], f"recipe={recipe}", f"withhold_state={withhold}", *short)
    reloaded = load_policy(tmp_path / "run/policy")
    assert torch.equal(our_actions(reloaded), our_actions(trained[0].eval()))
    assert state_is_withheld(reloaded) == withhold
    before, after = (load_file(folder / "model.safetensors") for folder in (start, tmp_path / "run/policy"))
    assert any(not torch.equal(before[name].float(), after[name]) for name in before.keys() & after.keys())


def test_a_state_stays_withheld_through_a_later_fit_which_says_so(saved, tmp_path):
    (later := tmp_path / "later").mkdir()
    fit(tmp_path, saved["pocket"], saved["image"], "recipe=finetune", "withhold_state=true")
    printed = fit(later, tmp_path / "run/policy", saved["image"], "recipe=combined").stdout
    assert state_is_withheld(load_policy(later / "run/policy"))
    for text in (
        "state is withheld",
        "20% of the samples lose",
        "8 to 40 frames late",
        "one of: motion_blur",
    ):
        assert text in printed


def test_another_training_fault_is_another_run(saved, tmp_path):
    fit(tmp_path, saved["pocket"], saved["image"], "recipe=blackout")
    for change in ("delayed.probability=0.1", "corruptions.probability=0.1", "withhold_state=true"):
        refusal = fit(tmp_path, saved["pocket"], saved["image"], "recipe=blackout", change, status=2).stderr
        assert "holds another run" in refusal


def test_an_edited_file_of_corruptions_is_another_run(saved, tmp_path):
    arguments = (
        tmp_path,
        saved["pocket"],
        saved["image"],
        "recipe=corruptions",
        "corruptions.faults=mine.yaml",
    )
    (tmp_path / "mine.yaml").write_text("{fault: fog, severity: 2}")
    fit(*arguments)
    fit(*arguments)
    (tmp_path / "mine.yaml").write_text("{fault: fog, severity: 3}")
    assert "corruptions.digest" in fit(*arguments, status=2).stderr
