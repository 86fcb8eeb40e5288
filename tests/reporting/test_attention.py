import pytest

from tests.reporting.synthetic import write_run
from vla_robust.records.runs import load_run
from vla_robust.reporting.figures.catalogue import build_charts
from vla_robust.reporting.summary import summarize


def summary_of(folder, traces, outcome=lambda row: {}, **settings):
    write_run(folder, outcome, methods=["probe"], traces=traces, **settings)
    return summarize([load_run(folder)])


def test_each_episode_counts_once_and_a_fault_from_its_onset_on(tmp_path):
    def traces(row):
        top = [0.9, 0.9, *([0.1, None, 0.3] if row["index"] else [0.4] * 20)]
        return {"attention/top": top, "attention/state": [each and 1 - each for each in top]}

    summary = summary_of(tmp_path / "run", traces, episodes=2)
    found = {(each["fault"], each["input"]): each for each in summary["attention"]}
    assert found["fog", "top"]["share"] == pytest.approx(0.3) and found["fog", "top"]["replans"] == 22
    assert found["clean", "state"]["share"] == pytest.approx(1 - (9.8 / 22 + 2.2 / 4) / 2)
    (chart,) = [chart for chart in build_charts(summary) if chart.name == "attention"]
    assert all(text in chart.render("svg")[0].decode() for text in (">top<", ">fog<", ">30<", ">70<"))


@pytest.mark.parametrize("opened", [[-1] * 4, [0.02, -0.02, 0.02, 0.02]])
def test_probes_go_by_the_grippers_switches_which_a_hold_does_not_make(tmp_path, opened):
    commands = [*opened, 1, 1, 1, None, 1, 1, *opened[:3]]
    follows = [None, 0, 0, 0.5, 0.5, 0.5, 1, None, 1, 0, 0, 1, 0]
    traces = {"phase/gripper_command": commands, "follows/wrist": follows}
    summary = summary_of(tmp_path / "run", lambda row: traces, faults=["clean"], episodes=1)
    assert [(each["phase"], each["replans"], each["share"]) for each in summary["paired_views"]] == [
        ("approach", 3, 0),
        ("grasp", 3, 0.5),
        ("transport", 2, 1),
        ("release", 3, pytest.approx(1 / 3)),
    ]
    (chart,) = [chart for chart in build_charts(summary) if chart.name == "paired_views"]
    assert b">transport<" in chart.render("svg")[0] and not summary["traces"]["values"]
