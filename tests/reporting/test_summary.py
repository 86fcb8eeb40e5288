import random

import pytest

from tests.reporting.synthetic import measured, write_run
from vla_robust.errors import InputError
from vla_robust.records.runs import load_run
from vla_robust.reporting.summary import summarize


@pytest.fixture
def run(tmp_path):
    """Write and load a run; the arguments are those of `write_run`."""
    folders = (tmp_path / str(number) for number in range(9))
    return lambda *args, **kwargs: load_run(write_run(next(folders), *args, **kwargs))


def salt_helps(row):
    """Of 20 episodes under a fault, frozen solves 4 and salt solves 16."""
    return {"success": row["fault"] == "clean" or row["index"] < (16 if row["method"] == "salt" else 4)}


def find(entries, arm, fault):
    (entry,) = (entry for entry in entries if (entry["arm"], entry["fault"]) == (arm, fault))
    return entry


def labels(entries):
    return [entry["label"] for entry in entries]


def noted(summary, text):
    return any(text in note for note in summary["notes"])


def test_a_known_gain_is_reported_with_its_test_and_recovered_fraction(run):
    summary = summarize([run(salt_helps)])
    cell, gain = find(summary["cells"], "salt", "fog"), find(summary["gains"], "salt", "fog")
    assert (cell["episodes"], cell["success"], cell["progress"]) == (20, 0.8, 0.8)
    assert (cell["low"], cell["high"]) == pytest.approx((0.584, 0.919), abs=1e-3)
    assert [(task["task"], task["successes"]) for task in cell["tasks"]] == [("stack", 8), ("sweep", 8)]
    assert gain["success"]["difference"] == 0.6
    assert (gain["success"]["p"], gain["success"]["p_holm"]) == pytest.approx((2 / 2**12, 4 / 2**12))
    assert (gain["success"]["verdict"], gain["recovered"]) == ("better", pytest.approx(0.75))
    assert find(summary["costs"], "frozen", "fog")["success"]["difference"] == -0.8
    assert (summary["finished"], summary["notes"], summary["pooled"]) == (True, [], [])


def test_the_order_of_rows_changes_nothing(run):
    shuffled = run(salt_helps, faults=("clean", "fog", "blur"))
    summary = summarize([shuffled])
    random.Random(0).shuffle(shuffled.rows)
    assert summarize([shuffled]) == summary


def test_pooling_leaves_out_clean_and_counts_an_initial_state_once(run):
    (pooled,) = summarize([run(salt_helps, faults=("fog", "clean", "blur", "dark"))])["pooled"]
    assert (pooled["faults"], pooled["success"]["pairs"]) == (["fog", "blur", "dark"], 60)
    assert (pooled["success"]["p"], pooled["recovered"]) == pytest.approx((2 / 2**12, 0.75))


def test_a_loss_within_noise_has_no_recovered_fraction(run):
    one_lost = run(
        lambda row: {"success": (row["method"], row["fault"], row["index"]) != ("frozen", "fog", 0)}
    )
    assert find(summarize([one_lost])["gains"], "salt", "fog")["recovered"] is None


def test_the_baseline_can_be_chosen_and_a_wrong_one_is_refused(run):
    runs = [run(salt_helps)]
    assert find(summarize(runs, "salt")["gains"], "frozen", "fog")["success"]["verdict"] == "worse"
    with pytest.raises(InputError, match="Did you mean 'salt'"):
        summarize(runs, "SALT")


@pytest.mark.parametrize(
    ("policies", "methods", "expected"),
    [(["before", "after"], ["frozen"], ["before", "after"]), ("ba", "yx", ["b/y", "b/x", "a/y", "a/x"])],
)
def test_arms_are_named_by_what_varies_in_the_users_order(run, policies, methods, expected):
    summary = summarize([run(policies=policies, methods=methods, episodes=2)])
    assert (labels(summary["arms"]), summary["baseline"]) == (expected, expected[0])


def test_an_arm_that_stands_still_is_flagged_and_not_called_better(run):
    def outcome(row):
        moves = row["method"] == "frozen"
        values = measured(non_target_contact=0.2 * moves, translation=0.5 * moves)
        indicators = {"episode": values, "window": values}
        return {
            "success": False,
            "progress": 0.5 * moves,
            "indicators": indicators,
            "gripper_switches": moves * 2,
        }

    summary = summarize([run(outcome, methods=("frozen", "still"), episodes=60)])
    gain = find(summary["gains"], "still", "fog")
    found = {name: paired and paired["verdict"] for name, paired in gain["indicators"]["window"].items()}
    assert (found["non_target_contact"], found["translation"]) == ("withheld", "smaller")
    assert (found["drop"], found["rotation"], found["unsafe_success"]) == ("unclear", None, None)
    assert (gain["does_less"], gain["progress"]["verdict"]) == (True, "worse")
    assert noted(summary, "gripper of still never changed")
    assert not noted(summary, "gripper of frozen")


def test_commands_in_other_units_have_a_difference_but_no_interval(run):
    def outcome(row):
        values = measured(translation=20.0 if row["method"] == "frozen" else 5.0)
        return {"indicators": {"episode": values, "window": values}}

    size = summarize([run(outcome)])["gains"][0]["indicators"]["episode"]["translation"]
    assert [size[key] for key in ("difference", "low", "high", "verdict")] == [-15, None, None, "unclear"]


def test_an_indicator_is_corrected_for_all_those_shown_with_it(run):
    def outcome(row):
        dropped = (row["method"], row["fault"]) == ("salt", "fog") and row["index"] < 7
        return {"indicators": {"episode": measured(drop=float(dropped)), "window": measured()}}

    drop = find(summarize([run(outcome)])["gains"], "salt", "fog")["indicators"]["episode"]["drop"]
    # Two faults, two scopes and ten measured indicators.
    assert (drop["p"], drop["p_holm"], drop["verdict"]) == (2 / 2**7, 40 * 2 / 2**7, "unclear")


def test_episodes_that_ended_before_their_fault_are_counted_and_have_no_window(run):
    def outcome(row):
        if (row["method"], row["fault"]) != ("salt", "fog"):
            return {}
        if row["index"] < 5:
            return {
                "fault_began": False,
                "onset": None,
                "indicators": {"episode": measured(), "window": None},
            }
        return {"onset": 24, "indicators": {"episode": measured(), "window": measured(drop=1.0)}}

    summary = summarize([run(outcome)])
    cell, gain = find(summary["cells"], "salt", "fog"), find(summary["gains"], "salt", "fog")
    assert (cell["ended_before_fault"], cell["episodes"]) == (5, 20)
    assert cell["indicators"]["window"]["drop"] == {"mean": 1, "episodes": 15}
    assert cell["indicators"]["window"]["rotation"] == {"mean": None, "episodes": 0}
    assert (gain["success"]["pairs"], gain["indicators"]["window"]["drop"]["pairs"]) == (20, 15)
    assert noted(summary, "5 of 40 episodes ended before")


def test_a_window_is_compared_with_cleans_only_if_both_start_at_step_zero(run):
    single = run(
        lambda row: {"onset": 0} if row["fault"] == "dark" else {},
        methods=["frozen"],
        faults=("clean", "fog", "dark"),
    )
    late, early = (entry["indicators"] for entry in summarize([single])["costs"])
    assert late["window"]["drop"] is None
    assert late["episode"]["drop"]["pairs"] == early["window"]["drop"]["pairs"] == 20


def test_gaps_are_aligned_on_each_episodes_first_faulty_replan(run):
    def outcome(row):
        if row["fault"] == "clean":
            return {"gaps": [None, 1, 2, 3, 4]}
        if row["index"]:
            return {"onset": 17, "gaps": [None, 0, 0, 7, 1]}
        return {"onset": 8, "gaps": [None, 5, 1]}

    gaps = find(summarize([run(outcome, episodes=2)])["cells"], "salt", "fog")["gaps"]
    assert [tuple(point.values()) for point in gaps] == [
        (-2, 1, 0, 1),
        (-1, 1, 0, 2),
        (0, 2, 6, 2),
        (1, 2, 1, 3),
    ]


def test_an_unfinished_run_says_so_and_pairs_what_it_has(run):
    summary = summarize([run(lambda row: None if row["method"] == "salt" and row["index"] >= 15 else {})])
    assert not summary["finished"]
    assert noted(summary, "unfinished: 70 of 80")
    assert find(summary["gains"], "salt", "fog")["success"]["pairs"] == 15


def test_a_run_with_no_episode_is_refused(run):
    with pytest.raises(InputError, match="no finished episode"):
        summarize([run(lambda row: None)])


def test_two_runs_of_one_arm_each_equal_one_run_of_both(run):
    together = summarize([run(salt_helps)])
    apart = summarize([run(salt_helps, methods=["frozen"]), run(salt_helps, methods=["salt"])])
    assert apart | {"runs": None} == together | {"runs": None}


def test_episodes_in_two_runs_count_once_and_a_disagreement_is_noted(run):
    summary = summarize([run(episodes=10), run(lambda row: {"success": row["index"] != 0, "seconds": 3})])
    assert {(cell["episodes"], cell["success"]) for cell in summary["cells"]} == {(20, 1)}
    assert noted(summary, "repeats 40 episodes")
    assert noted(summary, "4 of the episodes that run 2 repeats ended differently")


def test_a_second_seed_adds_episodes_but_no_initial_states(run):
    summary = summarize([run(salt_helps), run(salt_helps, seed=1)])
    gain = find(summary["gains"], "salt", "fog")["success"]
    assert (gain["pairs"], gain["p"]) == (40, pytest.approx(2 / 2**12))
    assert noted(summary, "more than once")


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"state_hash": "moved"}, {"episode": 99}, {"schedule_key": "8"}]
)
def test_rows_that_differ_in_what_they_started_from_are_not_paired(run, change):
    summary = summarize([run(lambda row: change if (row["method"], row["index"]) == ("salt", 0) else {})])
    assert find(summary["gains"], "salt", "fog")["success"]["pairs"] == 19
    assert noted(summary, "have no partner")


def test_runs_with_different_onsets_are_never_paired_even_where_they_agree(run):
    later = run(
        lambda row: {"schedule_key": "24"} if (row["fault"], row["index"]) == ("fog", 3) else {},
        methods=["salt"],
    )
    summary = summarize([run(methods=["frozen"]), later])
    assert labels(summary["faults"]) == ["clean", "fog", "fog (run 2)"]
    assert [gain["fault"] for gain in summary["gains"]] == ["clean"]
    assert noted(summary, "fog has different onsets")


def test_one_fault_label_with_two_severities_is_two_faults(run):
    summary = summarize([run(), run(settings={"faults": {"fog": {"severity": 9}}})])
    assert labels(summary["faults"]) == ["clean", "fog", "fog (run 2)"]
    assert {cell["episodes"] for cell in summary["cells"]} == {20}


@pytest.mark.parametrize(
    "settings",
    [
        {"policies": {"tiny": {"hash": "retrained", "family": "builtin"}}},
        {"methods": {"salt": [{"rate": 0.1}]}},
        {"precision": "bf16-mixed"},
    ],
)
def test_one_arm_label_with_other_weights_or_settings_is_two_arms(run, settings):
    summary = summarize([run(methods=["salt"]), run(methods=["salt"], settings=settings)])
    assert labels(summary["arms"]) == ["tiny/salt", "tiny/salt (run 2)"]
    assert [gain["success"]["pairs"] for gain in summary["gains"]] == [20, 20]


def test_arms_that_execute_different_numbers_of_steps_are_not_paired(run):
    summary = summarize([run(methods=["frozen"]), run(methods=["salt"], executed_steps=4)])
    assert summary["gains"] == []
    assert noted(summary, "salt (E = 4) is not paired with frozen (E = 8)")


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"env": {"version": "2"}}, "env.version"),
        ({"env": {"config": {"max_steps": 50}}}, "env.max_steps"),
        ({"versions": {"mujoco": "3.4.0"}}, "MuJoCo's version"),
        ({"thresholds": {"force": 10}}, "thresholds.force"),
    ],
)
def test_runs_from_different_worlds_are_refused(run, change, name):
    with pytest.raises(InputError, match=f"{name} is .* cannot be compared"):
        summarize([run(), run(**change)])


def test_runs_of_different_tasks_are_joined(run):
    runs = [run(tasks=[task], env={"config": {"tasks": [task]}}) for task in ("stack", "pour")]
    assert {cell["episodes"] for cell in summarize(runs)["cells"]} == {40}


def test_an_unfinished_run_is_not_judged_by_the_episodes_that_ended_first(tmp_path):
    def summary_of(name, stored):
        run = write_run(tmp_path / name, lambda row: {} if stored(row) else None, methods=["frozen"])
        return summarize([load_run(run)])

    summary = summary_of(
        "some", lambda row: row["index"] != 7 if row["fault"] == "clean" else row["index"] > 0
    )
    assert [(cell["fault"], cell["episodes"]) for cell in summary["cells"]] == [("clean", 13)]
    assert noted(summary, "25 stored episodes are left out")
    grown = summary_of("grown", lambda row: row["index"] < 8)
    assert [cell["episodes"] for cell in grown["cells"]] == [8, 8] and not noted(grown, "left out")
    with pytest.raises(InputError, match="no fair rate"):
        summary_of("none", lambda row: row["index"] > 0)
