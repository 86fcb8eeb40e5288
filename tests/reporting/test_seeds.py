"""Training seeds as a level of their own."""

import json
import math
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

from benchmarks import seeds as simulation
from tests.manual.pages import read
from tests.reporting.synthetic import write_run
from tests.tiny_policies import edit_json
from vla_robust.metrics.statistics import compare
from vla_robust.records.runs import load_run
from vla_robust.records.training import describe_training
from vla_robust.reporting import write_report
from vla_robust.reporting.opening import opening
from vla_robust.reporting.summary import summarize

SEEDS = ("ours-s0", "ours-s1", "ours-s2")


def trained(folder, outcome, policies=SEEDS, setup="x", seeds=(0, 1, 2), **settings):
    """The last of the `policies` are the `seeds` of one recipe."""
    write_run(
        folder, outcome, policies, **{"methods": ["frozen"], "faults": ["fog"], "episodes": 40} | settings
    )
    own = dict(zip(policies[-len(seeds) :], seeds, strict=True))

    def describe(manifest):
        manifest["training"] = {name: {"recipe": setup, "seed": own[name], "setup": setup} for name in own}
        for name in own:
            manifest["settings"]["policies"][name]["hash"] = f"{setup} {own[name]}"

    edit_json(folder / "manifest.json", describe)
    return load_run(folder)


def succeeding(counts):
    return lambda row: {"success": row["index"] < counts[row["policy"]] + 8 * (row["method"] == "salt")}


def test_the_interval_adds_students_over_the_seeds_to_that_of_the_episodes():
    rng, states, seeds = np.random.default_rng(0), np.tile(np.arange(80), 3), np.arange(3).repeat(80)
    first, second = np.tile(rng.random(80) < 0.2, 3), rng.random(240) < np.repeat([0.7, 0.8, 0.75], 80)
    fixed, recipe = (compare(first, second, states, seeds=each) for each in (None, seeds))
    student = stats.ttest_1samp((1.0 * second - first).reshape(3, -1).mean(axis=1), 0).confidence_interval()
    expected = math.hypot(fixed.difference - fixed.low, fixed.difference - student.low)
    assert recipe.difference - recipe.low == pytest.approx(expected)
    assert fixed.p < recipe.p < 0.05
    assert compare(first, second, states, seeds=seeds, alpha=recipe.p).low == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("seeds", [2, 3])
def test_seeds_that_differ_give_no_verdict_on_recipes_that_do_not(seeds):
    ours, ignoring_seeds = simulation.clear(simulation.EQUAL["Both 60%, seeds ± 15"], seeds, 100, 150)
    assert ours <= 0.05 < 0.3 < ignoring_seeds


def test_one_lucky_seed_is_no_better_recipe_and_each_seed_is_shown(tmp_path):
    counts = {"before": 10, **dict(zip(SEEDS, (40, 14, 12), strict=True))}
    summary = summarize([trained(tmp_path / "run", succeeding(counts), tuple(counts))])
    (gain,) = summary["gains"]
    assert (gain["arm"], gain["success"]["verdict"], summary["notes"]) == ("ours", "unclear", [])
    assert [seed["difference"] for seed in gain["seeds"]] == [0.75, 0.1, 0.05]
    assert [seed["success"] for seed in summary["cells"][1]["seeds"]] == [1, 0.35, 0.3]
    assert "training seeds (now 3)" in opening(summary)["unclear"]
    assert "between 3 training seeds. before is one checkpoint" in opening(summary)["scope"]


def test_a_method_is_paired_with_its_own_seeds_baseline(tmp_path):
    counts = {"before": 0, **dict(zip(SEEDS, (30, 4, 16), strict=True))}
    run = trained(tmp_path / "run", succeeding(counts), tuple(counts), methods=["frozen", "salt"])
    for entry in (summarize([run])["own_gains"][0], summarize([run], "ours/frozen")["gains"][-1]):
        assert (entry["arm"], entry["against"]) == ("ours/salt", "ours/frozen")
        assert [seed["difference"] for seed in entry["seeds"]] == [0.2] * 3
        assert (entry["success"]["lower"], entry["success"]["verdict"]) == (0, "better")


def test_separate_runs_are_pooled_by_recipe_although_each_seed_has_its_own_onsets(tmp_path):
    runs = [
        trained(
            tmp_path / f"{recipe}{seed}",
            lambda row, seed=seed: {"schedule_key": f"onset {seed}"},
            ["after"],
            recipe,
            [seed],
        )
        for recipe in ("finetune", "blackout")
        for seed in (0, 1)
    ]
    summary = summarize(runs, labels={"blackout": "Ours"})
    assert [(arm["label"], arm["seeds"]) for arm in summary["arms"]] == [
        ("finetune", ["0", "1"]),
        ("Ours", ["0", "1"]),
    ]
    assert ([gain["success"]["pairs"] for gain in summary["gains"]], summary["notes"]) == ([80], [])
    lone = summarize(runs[::2])
    assert [arm["label"] for arm in lone["arms"]] == ["finetune", "blackout"]
    assert "about that checkpoint only" in opening(lone)["scope"]


def test_one_label_makes_checkpoints_seeds_and_labels_of_their_own_keep_them_apart(tmp_path):
    plain = load_run(write_run(tmp_path / "plain", policies=("a", "b", "c"), methods=["frozen"], episodes=2))
    arms = summarize([plain], labels={"b": "Ours", "c": "Ours"})["arms"]
    assert [(arm["label"], arm["seeds"]) for arm in arms] == [("a", []), ("Ours", ["b", "c"])]
    run = trained(tmp_path / "run", lambda row: {})
    assert len(summarize([run], labels=dict(zip(SEEDS, "xyz", strict=True)))["arms"]) == 3


def test_default_labels_drop_a_folders_digest_where_that_leaves_them_distinct(tmp_path):
    policies = ("corruptions-942935/policy", "blackout-00aa11", "blackout-22bb33")
    run = load_run(write_run(tmp_path / "run", policies=policies, methods=["frozen"], episodes=1))
    summary = summarize([run], "corruptions-942935/policy")
    assert [arm["label"] for arm in summary["arms"]] == ["corruptions", *policies[1:]]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_manuals_latex_page_compiles(tmp_path):
    run = trained(tmp_path / "run", lambda row: {}, ("before", *SEEDS), episodes=2)
    write_report([run.folder], tmp_path / "outputs/paper")
    (tmp_path / "page.tex").write_text(read("docs/paper.md").split("```text")[1].partition("```")[0])
    printed = subprocess.check_output(
        ["pdflatex", "-halt-on-error", "page"], cwd=tmp_path, stdin=subprocess.DEVNULL
    )
    assert b"(1 page," in printed and b"Overfull" not in printed


def test_lerobots_checkpoints_are_seeds_if_only_their_seed_and_places_differ(tmp_path):
    def setup(name, seed, step="020000", rate=1e-4):
        folder = tmp_path / name / "checkpoints" / step / "pretrained_model"
        folder.mkdir(parents=True)
        config = {"seed": seed, "output_dir": name, "job_name": name, "policy": {"repo_id": name, "lr": rate}}
        (folder / "train_config.json").write_text(json.dumps(config))
        return describe_training(folder)["setup"]

    first = setup("a", 0)
    assert first == setup("b", 1)
    assert first not in (setup("c", 1, step="010000"), setup("d", 1, rate=1))
