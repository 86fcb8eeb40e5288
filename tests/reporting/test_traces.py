import codecs
import csv
import json
import re

import pytest

from tests.reporting.synthetic import write_run
from tests.reporting.test_report import MARKUP, printed, read_page
from vla_robust.errors import InputError
from vla_robust.records.runs import load_run
from vla_robust.reporting import write_report
from vla_robust.reporting.summary import summarize

SALT = {"methods": {"salt": [{"callback": "SALT"}]}}
GATE = {
    "threshold": 2.5,
    "episodes": 20,
    "false_alarms": 5,
    "false_alarm_rate": 0.25,
    "false_alarm_interval": [0.11, 0.47],
}
# The replan at which each episode's gate opens. Episodes have six replans, and faults begin at replan 2.
OPENS = {"clean": [4, *[None] * 7], "fog": [1, 2, 2, 2, 3, 5, None, None], "dark": [2] * 8}


def calibrated(weights="w", episodes=20, **figures):
    origin = {"weights": weights, "episodes": episodes}
    return {"tiny": {"format": 1, "origin": origin, "figures": figures or {"gate": GATE}}}


def gated(row, slowness=1):
    """A replan takes 10 ms when frozen, 20 with the gate shut, and 50 with an update. The first takes 9 s."""
    if row["method"] == "frozen":
        return {"latency": [9, *[0.01 * slowness] * 5]}
    opens = OPENS[row["fault"]][row["index"]] or 6
    flags = [float(replan >= opens) for replan in range(6)]
    return {
        "latency": [9, *[slowness * (0.05 if flag else 0.02) for flag in flags[1:]]],
        "gate_open": flags,
        "updated": flags,
        "gate_score": [1 + 3 * flags[i] if 0 < i <= opens else None for i in range(6)],
        "gate_threshold": [2.5 if 0 < i <= opens else None for i in range(6)],
        "loss": [row["index"] + 10 * i if flags[i] else None for i in range(6)],
    }


def last_ends_early(row):
    return {"fault_began": False, "onset": 64} if (row["fault"], row["index"]) == ("fog", 7) else {}


@pytest.fixture
def folder(tmp_path):
    """Write a run; the arguments are those of `write_run`."""
    folders = (tmp_path / str(number) for number in range(9))
    defaults = {"traces": gated, "episodes": 8, "settings": SALT, "calibrations": calibrated()}
    return lambda outcome=last_ends_early, **given: write_run(next(folders), outcome, **defaults | given)


def summary_of(*folders):
    return summarize([load_run(folder) for folder in folders])


def find(entries, **wanted):
    (entry,) = (entry for entry in entries if wanted.items() <= entry.items())
    return entry


def has(entry, **expected):
    return {key: entry[key] for key in expected} == pytest.approx(expected)


def test_false_alarms_on_clean_episodes_stand_beside_the_calibrations(folder):
    (alarms,) = summary_of(folder())["traces"]["false_alarms"]
    assert has(alarms, arm="salt", threshold=2.5, episodes=8, alarms=1, rate=1 / 8)
    assert (alarms["low"], alarms["high"]) == pytest.approx((0.0224, 0.4709), abs=1e-4)
    assert has(alarms, held_out_episodes=20, held_out_rate=0.25, held_out_low=0.11, held_out_high=0.47)


def test_with_no_clean_episode_the_false_alarm_rate_is_missing(folder):
    (alarms,) = summary_of(folder(faults=["fog"]))["traces"]["false_alarms"]
    assert has(alarms, episodes=0, rate=None, held_out_rate=0.25)


def test_each_episode_has_one_gate_timing_and_faults_are_pooled(folder):
    fog, dark, pooled = summary_of(folder(faults=("clean", "fog", "dark")))["traces"]["gate_timing"]
    assert has(fog, early=1 / 8, at_onset=3 / 8, later=2 / 8, never=1 / 8, ended_before_fault=1 / 8)
    assert has(fog, later_delay=(1 + 3) / 2, delay=(1 + 3) / 5)
    assert has(dark, at_onset=1, later_delay=None, delay=0)
    assert pooled["faults"] == ["fog", "dark"]
    assert has(pooled, episodes=16, at_onset=11 / 16, delay=4 / 13)


def test_a_gate_that_opens_in_an_episode_that_never_met_its_fault_is_early(folder):
    run = folder(lambda row: {"fault_began": False, "onset": None}, faults=["dark"])
    (timing,) = summary_of(run)["traces"]["gate_timing"]
    assert has(timing, early=1, ended_before_fault=0, delay=None)


def test_updates_are_shares_of_the_replans_on_each_side_of_the_onset(folder):
    clean, fog = summary_of(folder())["traces"]["updates"]
    assert has(clean, replans=48, updated=2 / 48, after=None, rolled_back=0)
    # Seven episodes have two replans before the onset and four after. The eighth has six before.
    assert has(fog, updated=21 / 48, before=1 / 20, after=20 / 28)


def test_rolled_back_updates_of_any_method_are_called_out(folder):
    def traces(row):
        failed = [None, 1, 1] if row["index"] < 2 else [None] * 3
        return {"latency": [9, 1, 1], "actmad_updated": [0, 0, 0], "actmad_rolled_back": failed}

    summary = summary_of(folder(traces=traces, methods=["salt"], faults=("fog", "dark")))
    assert "8 updates of tiny/salt, in 4 episodes, were not finite" in printed(summary)
    assert has(summary["latency"][0], update_replans=4, quiet_replans=12)


def test_curves_and_values_are_aligned_on_each_episodes_own_onset(folder):
    def traces(row):
        return {"loss": [None] * row["index"] + [100, row["index"], None]}

    run = folder(lambda row: {"onset": 8 * row["index"] + 8}, traces=traces, faults=["fog"], episodes=5)
    found = summary_of(run)["traces"]
    before, at = find(found["curves"], arm="salt")["points"]
    assert has(before, replan=-1, median=100)
    assert has(at, replan=0, episodes=5, low=1, median=2, high=3)
    assert has(find(found["values"], arm="salt"), before_replans=5, before_mean=100, after_median=2)


def test_latency_leaves_out_the_first_replan_and_tells_updates_apart(folder):
    latency = summary_of(folder())["latency"]
    salt = find(latency, arm="salt", fault="fog")
    assert has(salt, quiet_replans=19, quiet_p95=0.02, update_replans=21, update_median=0.05)
    assert has(salt, mean=(19 * 0.02 + 21 * 0.05) / 40, multiple=(19 * 2 + 21 * 5) / 40)
    assert has(find(latency, arm="frozen", fault="fog"), multiple=1, update_median=None)
    assert [point["replan"] for point in salt["points"]] == [-1, 0, 1, 2, 3]


def test_the_high_percentile_is_the_95th(folder):
    run = folder(traces=lambda row: {"latency": [500, *range(101)]}, episodes=1)
    assert has(summary_of(run)["latency"][0], quiet_median=50, quiet_p95=95)


def test_latency_is_a_multiple_only_of_the_baseline_in_the_same_run(folder):
    first = folder(methods=["frozen"])
    slower = folder(traces=lambda row: gated(row, slowness=3))
    assert has(find(summary_of(first, slower)["latency"], arm="salt", fault="fog"), multiple=143 / 40)
    alone = folder(methods=["salt"])
    assert has(find(summary_of(first, alone)["latency"], arm="salt", fault="fog"), multiple=None)


def test_the_diagnostic_is_a_signed_rank_test_on_initial_states(folder):
    def traces(row):
        after = [1.1, 1.8, 2.7, 3.6, 4.5, 5.4][row["index"]]
        return {"distance_before": [None, row["index"] + 1], "distance_after": [None, after]}

    runs = [folder(traces=traces, methods=["salt"], faults=["fog"], episodes=6, seed=s) for s in (0, 1)]
    # Only the smallest of six differences is a rise: 2 of the 64 signings are as extreme on each side.
    for count in (1, 2):
        found = summary_of(*runs[:count])["traces"]
        assert has(found["diagnostic"][0], episodes=6 * count, before=3.5, after=3.15, fell=5 / 6, p=4 / 64)
        assert found["values"] == []


def test_an_update_that_changes_nothing_has_a_p_value_of_one(folder):
    run = folder(traces=lambda row: {"distance_before": [1], "distance_after": [1]})
    assert has(summary_of(run)["traces"]["diagnostic"][0], fell=0, p=1)


def test_stale_orphaned_and_torn_lines_change_nothing(folder):
    run = folder()
    summary, path = summary_of(run), run / "traces.jsonl"
    lines = path.read_text().splitlines()
    stale = json.loads(lines[-1]) | {"traces": {"gate_open": [1]}}
    lines = [json.dumps(stale), *reversed(lines), json.dumps(stale | {"episode": 99}), lines[0][:40]]
    path.write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    assert summary_of(run) == summary


@pytest.mark.parametrize("traces", [{"a": [1], "b": [1, 2]}, {"a": ["high"]}, {"a": 1}, {"a": [{}]}])
def test_damaged_traces_are_named_with_their_line(folder, traces):
    with pytest.raises(InputError, match=r"traces\.jsonl, line 1, is damaged"):
        summary_of(folder(traces=lambda row: traces))


def test_episodes_without_traces_are_left_out_and_noted(folder):
    partial = folder(traces=lambda row: gated(row) if row["index"] < 4 else None)
    summary = summary_of(partial)
    assert has(summary["traces"]["gate_timing"][0], episodes=4, never=0, at_onset=3 / 4)
    assert any("16 of 32 episodes have no traces" in note for note in summary["notes"])
    whole = folder()
    assert summary_of(partial, whole)["traces"] == summary_of(whole)["traces"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"calibrations": calibrated(gate=GATE | {"threshold": 3})}, "calibration"),
        ({"calibrations": calibrated(weights="other")}, "calibration"),
        ({"calibration": "digest of a file"}, "calibration"),
        ({"weak_policy": "later"}, "weak_policy"),
    ],
)
def test_a_method_with_another_calibration_or_weak_policy_is_another_arm(folder, change, named):
    summary = summary_of(folder(weak_policy="early"), folder(**{"weak_policy": "early"} | change))
    assert [arm["label"] for arm in summary["arms"]] == ["frozen", "salt", "salt (run 2)"]
    assert any(f"salt has other settings ({named})" in note for note in summary["notes"])


def test_what_only_another_method_needed_splits_no_arm(folder):
    more = calibrated(episodes=40, gate=GATE, activations={"frames": 500})
    summary = summary_of(folder(), folder(calibrations=more, weak_policy="early", seed=1))
    assert [arm["label"] for arm in summary["arms"]] == ["frozen", "salt"]


def test_an_oracle_keeps_its_mark_when_only_the_policies_vary(folder):
    run = folder(policies="ab", methods=["salt (oracle)"], traces=None, episodes=1)
    assert write_report([run], run)["baseline"] == "a/salt (oracle)"
    assert "no robot could run" in "".join(read_page(run).texts)


def test_the_page_and_the_tables_show_traces_and_keep_a_users_name_as_text(folder):
    run = folder(traces=lambda row: gated(row) | {MARKUP: [-1.5] * 6})
    assert write_report([run], run) == json.loads(
        (run / "summary.json").read_text(), parse_constant=pytest.fail
    )
    page = read_page(run)
    assert [tag["alt"] for name, tag in page.tags if name == "img" and "around" in tag["alt"]] == [
        f"{name} around the onset of fog" for name in ("gate_score", "updated", "loss", "latency", MARKUP)
    ]
    assert {MARKUP, "-1.50", "12.5 [2.2, 47.1] (n=8)", "25.0 [11.0, 47.0] (n=20)"} <= {*page.texts}
    assert "oracle" not in "".join(page.texts)
    timing = (run / "tables" / "gate_timing.md").read_text()
    assert "| salt | fog | 8 | 12.5 | 37.5 | 25.0 | 12.5 | 12.5 | 2.00 | 0.800 |" in timing


def test_latency_alone_leaves_a_frozen_runs_page_as_it_is(folder):
    run = folder(methods=["frozen"], calibrations=None)
    assert write_report([run], run)["latency"]
    page = (run / "report.html").read_bytes()
    (run / "traces.jsonl").unlink()
    assert not write_report([run], run)["latency"]
    assert (run / "report.html").read_bytes() == page


def test_the_table_of_methods_averages_only_an_arm_that_has_every_fault(folder):
    solved = {"frozen": [8, 2, 4], "salt": [7, 6, 6], "once": [8, 3, None]}
    faults = ["clean", "fog", "a;=b"]

    def outcome(row):
        count = solved[row["method"]][faults.index(row["fault"])]
        return None if count is None else {"success": row["index"] < count}

    run = folder(outcome, methods=list(solved), faults=["fog", "clean", "a;=b"], traces=None)
    write_report([run], run)
    header, _, frozen, salt, once = (run / "tables" / "methods.md").read_text().splitlines()[2:]
    assert header == "| Policy/method | clean | fog | a;=b | Average | Pairs | Gain | p | p (Holm) |"
    assert frozen == "| frozen | 100.0 | 25.0 | 50.0 | 37.5 | n/a | n/a | n/a | n/a |"
    # Two states gain twice and two once. Against an unseen loss of two, p is 2 / (2² × 1.5²).
    assert re.fullmatch(r"\| salt \| 87.5 \| 75.0 \| 75.0 \| 75.0 \| 16 \| \+37.5 \[.*\] \| 0.222 .*", salt)
    assert once == "| once | 100.0 | 37.5 | n/a | n/a | n/a | n/a | n/a | n/a |"
    with (run / "tables" / "methods.csv").open(newline="") as file:
        assert [line["success/a;'=b"] for line in csv.DictReader(file)] == ["0.5", "0.75", ""]
