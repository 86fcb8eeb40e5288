import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.commands import run_command
from tests.reporting.synthetic import write_run
from tests.sheets.filling import PLAN, fill, load, read, save, start
from vla_robust.errors import InputError
from vla_robust.metrics.statistics import compare
from vla_robust.records.runs import load_run
from vla_robust.reporting import write_report
from vla_robust.reporting.summary import summarize

PAIRS = "methods: [frozen, salt]\nplacements: 12\ntasks: {t: {a: 1, b: 3}}\n"
MARKS = {  # For each placement: sub-goal a, sub-goal b and contact. A dot is a blank.
    "frozen": "111 110 11. 101 101 001 001 000 101 011 00. 101",
    "salt": "110 110 100 110 110 110 11. 110 110 110 100 111",
}


def by_hand(row):
    marks = MARKS[row["method"]].split()[int(row["placement"]) - 1]
    return dict(zip(("goal: a", "goal: b", "contact"), (mark.strip(".") for mark in marks), strict=True))


def test_the_statistics_of_a_sheet_are_scipys(tmp_path):
    fill(folder := start(tmp_path / "a", PAIRS), by_hand)
    summary = summarize([read(folder)])
    for cell, successes in zip(summary["cells"], (3, 10), strict=True):
        assert (cell["successes"], cell["episodes"]) == (successes, 12)
        wilson = stats.binomtest(successes, 12).proportion_ci(method="wilson")
        assert (cell["low"], cell["high"]) == pytest.approx(wilson)
    (gain,) = summary["gains"]
    assert gain["success"]["difference"] == pytest.approx(7 / 12)
    assert gain["success"]["p"] == pytest.approx(stats.binomtest(8, 9).pvalue)
    quarters = np.array([[4, 4, 1, 4, 4, 4, 4, 4, 4, 4, 1, 4], [4, 4, 4, 1, 1, 0, 0, 0, 1, 3, 0, 1]])
    progress = compare(quarters[1] / 4, quarters[0] / 4)
    assert {key: gain["progress"][key] for key in vars(progress)} == pytest.approx(vars(progress))
    contact = gain["indicators"]["episode"]["non_target_contact"]
    assert (contact["pairs"], contact["p"]) == (9, pytest.approx(stats.binomtest(0, 6).pvalue))
    frozen = summary["cells"][0]["indicators"]["episode"]
    assert frozen["non_target_contact"] == {"mean": 0.8, "episodes": 10}
    # Its third success had no drop, but nobody recorded contacts.
    assert frozen["unsafe_success"] == {"mean": 0.5, "episodes": 2}
    assert [(entry["weight"], entry["met"]) for entry in summary["subgoals"][:2]] == [(0.25, 7), (0.75, 4)]


def test_trials_that_are_not_done_are_left_out_and_their_partners_are_unpaired(tmp_path):
    def marks(row):
        if (row["placement"], row["method"]) == ("2", "salt"):
            return {"done": "no"}
        return by_hand(row) if int(row["placement"]) <= 5 else None

    rows = fill(folder := start(tmp_path / "a", PAIRS), marks)
    save(folder, rows[:-1])
    summary = summarize([read(folder)])
    assert [cell["episodes"] for cell in summary["cells"]] == [5, 4]
    assert summary["gains"][0]["success"]["pairs"] == 4
    assert not summary["finished"]
    for said in ("9 of 24 trials are done", "(1 of salt)", "lost the rows of 1 ", "have no partner"):
        assert said in " ".join(summary["notes"])


@pytest.mark.parametrize("done", [1, 3, 24])
def test_the_report_shows_nothing_that_nobody_measured(tmp_path, done):
    folder = start(tmp_path / "a", PLAN.replace("fog", "fog, dark") + "policies: [p, q]")
    fill(folder, lambda row: {"contact": "", "drop": ""} if int(row["trial"][1:]) <= done else None)
    read(folder)
    for cell in write_report([folder], folder)["cells"]:
        assert cell["steps"] is cell["gripper_never_switched"] is None
        assert [value["mean"] for value in cell["indicators"]["episode"].values()] == [None] * 3
    for path in (folder / "report.html", *folder.glob("tables/*.md")):
        text = re.sub(r"<style>.*</style>", "", path.read_text(encoding="utf-8"), flags=re.S)
        assert not re.findall(r"(?i:simulat|mujoco|render|episode|onset|window|joint|steps)|None", text)


def test_users_text_stays_text(tmp_path):
    markup = "=<img src=x>"
    given = {"robot": markup, "methods": {markup: markup, "b": ""}, "tasks": {markup: [markup]}}
    folder = start(tmp_path / "a", json.dumps(given | {"placements": [markup]}))
    fill(folder, lambda row: {"notes": "<script>"})
    read(folder)
    write_report([folder], folder)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search('<img(?! src="data:image/svg)|<script', page)
    assert not any(re.search(r"(?m)(^|,)=", path.read_text()) for path in folder.glob("tables/*.csv"))


def test_sheets_are_pooled_but_paired_only_within_themselves(tmp_path):
    first, second = start(tmp_path / "a", PAIRS), start(tmp_path / "b", PAIRS)
    fill(first, by_hand)
    fill(second, lambda row: by_hand(row) if row["method"] == "salt" or row["placement"] == "4" else None)
    summary = summarize([read(first), read(second)])
    assert [cell["episodes"] for cell in summary["cells"]] == [13, 24]
    assert summary["gains"][0]["success"]["pairs"] == 13
    copy = shutil.copytree(first, tmp_path / "copy")
    assert summarize([read(first), read(copy)])["cells"][0]["episodes"] == 12
    fill(copy)
    fill(weighted := start(tmp_path / "c", PAIRS.replace("b: 3", "b: 2")))
    for other, message in (
        (read(copy), "is a copy"),
        (read(weighted), "Task 't'"),
        (load_run(write_run(tmp_path / "simulated")), "real trials and one simulated"),
    ):
        with pytest.raises(InputError, match=message):
            summarize([read(first), other])


def test_the_manuals_plan_goes_from_a_sheet_to_a_report_that_follows_corrections(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/trials.md").read_text(encoding="utf-8")
    (tmp_path / "plan.yaml").write_text(text := re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    command = re.search(r"python -m vla_robust\.(trials .*)", manual)[1].split()
    folder = tmp_path / "outputs/trials"

    def successes():
        return sum(cell["successes"] for cell in json.loads((folder / "summary.json").read_text())["cells"])

    assert "Wrote 80 trials" in run_command(*command, cwd=tmp_path).stdout
    assert "No trial is marked done" in run_command(*command, cwd=tmp_path).stdout
    blank, rows = load(folder), fill(folder)
    filled = (folder / "sheet.csv").read_bytes()
    assert "Progress of salt, lights_off" in run_command(*command, cwd=tmp_path).stdout
    assert successes() == 80
    (tmp_path / "plan.yaml").write_text(text + "seed: 1")
    assert "holds another run" in run_command(*command, cwd=tmp_path, status=2).stderr
    assert (folder / "sheet.csv").read_bytes() == filled

    rows[0]["goal: drawer closed"] = "no"
    save(folder, rows)
    with pytest.raises(InputError, match="has changed since it was read"):
        write_report([folder], folder)
    run_command("report", f"runs=[{folder}]", cwd=tmp_path)
    assert successes() == 79

    save(folder, blank)
    assert "filled sheet back" in run_command("trials", f"output={folder}", cwd=tmp_path, status=2).stderr
    (folder / "sheet.csv").unlink()
    assert "Put it back" in run_command("trials", f"output={folder}", cwd=tmp_path, status=2).stderr
    assert len(load_run(folder).rows) == 80


def test_a_later_format_is_refused(tmp_path):
    manifest = start(tmp_path / "a") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="has format 2"):
        read(manifest.parent)
