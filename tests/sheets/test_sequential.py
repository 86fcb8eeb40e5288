"""Scoring a sheet before its end, and blind sheets."""

import json
import re
import shutil
from itertools import count

import pytest

from tests.commands import read_rows, run_command
from tests.released.test_released import ARCHIVES
from tests.sheets.filling import fill, load, plan, read, start
from vla_robust.errors import InputError
from vla_robust.metrics.sequential import detectable
from vla_robust.metrics.statistics import wilson
from vla_robust.reporting.summary import summarize
from vla_robust.sheets.blinding import coded_exports, draw_key

PLAN = "methods: [frozen, salt]\nfaults: [fog]\nplacements: 60\ntasks: {stack: [touch, top]}\n"
TWO_TASKS = PLAN.replace("}", ", push: [touch, top]}")


def first(trials, loser):
    """The first trials are done, and those of `loser` fail."""
    numbers, lost = count(), {"goal: touch": "0", "goal: top": "0"}
    return lambda row: None if next(numbers) >= trials else lost if row["method"] == loser else {}


def trials(folder, *more, status=0):
    given = f"plan={folder.with_suffix('.yaml')}", f"output={folder}", *more
    done = run_command("trials", *given, cwd=folder.parent, status=status)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("done", "loser", "said"),
    [
        (8, "frozen", "go on"),
        (20, "frozen", "stop: salt is better"),
        (20, "salt", "stop: frozen is better"),
        (110, None, "stop: no difference worth having"),
    ],
)
def test_the_command_ends_with_what_to_do_and_shows_no_fixed_sample_figure(tmp_path, done, loser, said):
    folder = start(tmp_path / "run", PLAN + "sequential: true")
    fill(folder, first(done, loser))
    assert trials(folder).splitlines()[-2] == said
    summary, page = json.loads((folder / "summary.json").read_text()), (folder / "report.html").read_text()
    assert summary["finished"] == (said != "go on") and said in page
    assert not re.search("Wilson|Tango|Gaffke", page + (folder / "tables/success.md").read_text())
    cell = max(summary["cells"], key=lambda cell: cell["success"])
    assert cell["low"] < wilson(done // 2, done // 2)[0]
    assert summary["gains"][0]["progress"]["low"] == pytest.approx(summary["sequential"][0]["low"])


def test_only_a_sheet_that_ran_to_its_planned_end_has_fixed_sample_figures(tmp_path):
    def anytime(name, text, done):
        fill(folder := start(tmp_path / name, text), first(done, "frozen"))
        return summarize([read(folder)])["anytime"]

    assert anytime("early", PLAN, 30) and anytime("sequential", PLAN + "sequential: yes", 120)
    assert not anytime("whole", PLAN, 120)


@pytest.mark.parametrize(
    ("text", "first_done", "anytime"),
    [(PLAN, 30, True), (PLAN, 12, False), (PLAN + "sequential: false", 30, False)],
)
def test_a_look_that_could_have_stopped_a_sheet_still_counts_at_its_end(tmp_path, text, first_done, anytime):
    folder = start(tmp_path / "run", text)
    for done in (first_done, 120):
        fill(folder, first(done, "frozen"))
        summary = summarize([read(folder)])
        assert bool(summary["sequential"]) == (text == PLAN)
    assert summary["anytime"] == anytime


def test_the_first_task_does_not_decide_for_all(tmp_path):
    def advice(name, text):
        fill(folder := start(tmp_path / name, text), first(43, "frozen"))
        (entry,) = summarize([read(folder)])["sequential"]
        return entry["verdict"], entry["pairs"], entry["waiting"]

    assert advice("by_task", TWO_TASKS) == ("go on", 0, 21)
    assert advice("in_turn", TWO_TASKS + "sequential: true") == ("better", 20, 1)


def test_the_planner_says_what_the_sheet_can_show(tmp_path):
    plan(tmp_path / "run", PLAN)
    assert f"80% chance to show a difference of {100 * detectable(60):.0f} points" in trials(tmp_path / "run")
    plan(tmp_path / "few", PLAN.replace("60", "4"))
    assert "no difference in success can be shown" in trials(tmp_path / "few")


def test_a_blind_sheet_names_no_arm_until_it_is_unblinded(tmp_path):
    folder = tmp_path / "run"
    plan(folder, PLAN + "blind: true")
    seen = trials(folder)
    codes = {
        arm["method"]: code for code, arm in json.loads((folder / "key.json").read_text())["codes"].items()
    }
    assert {row["method"] for row in load(folder)} == {"A", "B"}
    for done, said in ((6, "go on"), (20, f"stop: {codes['salt']} is better")):
        fill(folder, first(done, codes["frozen"]))
        seen += trials(folder)
        assert seen.splitlines()[-1] == said
    seen += run_command("report", f"runs=[{folder}]", cwd=tmp_path, status=2).stderr
    assert "is blind" in seen.splitlines()[-1]
    files = {path.name: path.read_text() for path in folder.glob("[!.]*")}
    assert files.keys() == {"sheet.csv", "commands.txt", "manifest.json", "key.json"}
    order = json.dumps(json.loads(files["manifest.json"])["trials"])
    assert not re.search("salt|frozen", seen + files["sheet.csv"] + files["commands.txt"] + order)
    (folder / "key.json").rename(tmp_path / "key.json")
    assert "key.json is missing" in trials(folder, status=2)
    (tmp_path / "key.json").rename(folder / "key.json")
    assert trials(folder, "unblind=true").splitlines()[-2] == "stop: salt is better"
    assert {(row["method"], row["success"]) for row in read_rows(folder)} == {
        ("salt", True),
        ("frozen", False),
    }


def test_a_blind_sheet_is_not_read_with_another_folders_key(tmp_path):
    for name in ("filled", "reweighted"):
        plan(tmp_path / name, PLAN + "blind: true")
        trials(tmp_path / name)
    fill(tmp_path / "filled", first(20, "A"))
    shutil.copy(tmp_path / "filled/sheet.csv", tmp_path / "reweighted")
    assert "only in the folder that wrote it" in trials(tmp_path / "reweighted", "unblind=true", status=2)


def test_trials_after_the_unblinding_are_not_called_blind(tmp_path):
    plan(folder := tmp_path / "run", PLAN + "blind: true")
    trials(folder)
    for done, said in ((4, "was blind: A"), (10, "was blind for only 4 of these 10 trials")):
        fill(folder, first(done, "A"))
        assert said in read(folder).manifest["reading"]["notes"][-1]


def test_a_trial_that_was_set_aside_is_not_the_next_for_ever(tmp_path):
    folder = start(tmp_path / "run", PLAN + "sequential: true")
    fill(folder, lambda row: None if row["trial"] == "T002" or row["trial"] > "T004" else {})
    assert re.findall(r"# (T\d+)", trials(folder)) == ["T005"]
    assert "# T002" in (folder / "commands.txt").read_text()


def test_the_key_does_not_follow_from_the_plan(tmp_path):
    settings = plan(tmp_path / "run", PLAN + "blind: true")
    assert {draw_key(settings)["A"]["method"] for _ in range(40)} == {"frozen", "salt"}


def test_a_coded_export_is_no_link_to_a_name_and_follows_the_plan(tmp_path):
    for name in ("salt", "retrained"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights").write_text(name)
        assert coded_exports(tmp_path / "run", {"A": str(tmp_path / name)}) == {
            "A": f"{tmp_path}/run/exports/A"
        }
        copy = (tmp_path / "run/exports/A/weights").resolve()
        assert copy.is_relative_to(tmp_path / "run") and copy.read_text() == name
    assert (tmp_path / "salt/weights").read_text() == "salt"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAN + "blind: maybe", "true or false"),
        (PLAN + "margin: 10", "from 0 to 0.5"),
        (PLAN.replace("frozen, ", "") + "sequential: true", "to compare"),
    ],
)
def test_a_bad_design_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        plan(tmp_path / "run", text)


def test_blind_commands_run_each_codes_export_and_differ_in_nothing_else(tmp_path):
    shutil.unpack_archive(ARCHIVES[0], tmp_path / "lab", filter="data")
    for method in ("frozen", "salt"):
        (shutil.copytree(tmp_path / "lab/exported", tmp_path / method) / "README.md").write_text(method)
    folder = tmp_path / "run"
    plan(folder, PLAN.replace("60", "1") + "blind: true\nexports: {frozen: frozen, salt: salt}")
    assert not re.search("salt|frozen", trials(folder) + str([*folder.rglob("*")]))
    commands = (folder / "commands.txt").read_text().splitlines()[1::2]
    assert len(set(commands)) == 2 and len({re.sub("exports/[AB]", "", each) for each in commands}) == 1
    for code, arm in json.loads((folder / "key.json").read_text())["codes"].items():
        assert (folder / "exports" / code / "README.md").read_text() == arm["method"]
