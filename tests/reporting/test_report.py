import base64
import csv
import io
import json
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from tests.reporting.synthetic import measured, write_run
from vla_robust.errors import InputError
from vla_robust.reporting import print_summary, write_report

MARKUP = '<img src="x"> | [a](b) *c* $d_1$ & 5% \\end [/red] 雾'
FORMULA = "=1+1;-2"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def outcome(row):
    hurt = row["fault"] != "clean" and row["method"] == "frozen"
    values = measured(non_target_contact=0.6 * (row["fault"] == "clean" and row["method"] != "frozen"))
    return {
        "success": not hurt or row["index"] < 4,
        "gaps": [None, 0.1, 0.1 + hurt, 0.1],
        "indicators": {"episode": values, "window": values},
        "clip": f"{row['method'] == 'frozen'}.mp4" if row["index"] == 1 else None,
    }


def read_page(folder):
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def printed(summary):
    print_summary(summary, Console(file=(file := io.StringIO()), width=80))
    return file.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "run"
    write_run(folder, outcome, methods=("frozen", FORMULA), faults=("clean", "fog", MARKUP))
    (folder / "True.mp4").write_bytes(b"frozen's clip")
    assert write_report([folder], folder) == json.loads((folder / "summary.json").read_text())
    return folder


def test_the_summary_is_versioned_strict_json(folder):
    assert json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)["format"] == 1


def test_the_page_opens_with_the_gain_and_with_what_pooling_would_hide(folder):
    opening = "".join(read_page(folder).texts).split("Success")[0]
    assert "+80.0 points of success better" in opening
    assert "worse in places non-target contact (clean)" in opening


def test_the_page_needs_no_other_file_and_keeps_labels_as_text(folder):
    page = read_page(folder)
    links = [value for _, tag in page.tags for name, value in tag.items() if name in ("src", "href")]
    assert all(link.startswith("data:") for link in links)
    assert not re.search(r"url\(|@import", "".join(page.texts))
    assert [tag for tag, _ in page.tags if tag in ("img", "script")] == ["img"] * 4
    assert MARKUP in page.texts


def test_clips_are_embedded_and_a_lost_one_is_named(folder):
    page = read_page(folder)
    videos = [base64.b64decode(tag["src"].split(",")[1]) for name, tag in page.tags if name == "video"]
    assert videos == [b"frozen's clip"] * 3
    assert "False.mp4 is missing." in page.texts


def test_a_clip_outside_the_run_stays_out_of_the_page(tmp_path):
    (tmp_path / "private.mp4").write_bytes(b"private")
    write_report([write_run(tmp_path / "run", lambda row: {"clip": "../private.mp4"}, episodes=1)], tmp_path)
    assert "video" not in dict(read_page(tmp_path).tags)


def test_csv_keeps_numbers_and_defuses_formulas(folder):
    with (folder / "tables" / "gains.csv").open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    assert {record["arm"] for record in records} == {"'=1+1;'-2"}
    assert [record["fault"] for record in records] == ["clean", "fog", MARKUP, "2 faults pooled"]
    assert [float(record["difference"]) for record in records] == [0, 0.8, 0.8, 0.8]
    assert float(records[0]["low"]) < 0
    assert records[0]["recovered"] == ""


def test_markdown_renders_labels_as_they_were_written(folder):
    source = (folder / "tables" / "success.md").read_text(encoding="utf-8")
    texts = [text for text in Page(MarkdownIt().enable("table").render(source)).texts if text.strip()]
    assert texts[1:4] == ["Fault", "frozen", FORMULA]
    assert texts[-3:] == [MARKUP, "20.0 [8.1, 41.6] (n=20)", "100.0 [83.9, 100.0] (n=20)"]


def test_latex_escapes_labels_and_keeps_its_columns(folder):
    sources = {path.stem: path.read_text(encoding="utf-8") for path in (folder / "tables").glob("*.tex")}
    assert len(sources) == 8
    assert r"\textbar{} {[}a{]}(b) {*}c{*} \$d\_1\$ \& 5\% \textbackslash{}end" in sources["success"]
    assert "$-$80.0" in sources["costs"]
    for source in (block for text in sources.values() for block in text.split(r"\medskip")):
        columns = len(re.search(r"tabular}{(\w+)}", source)[1])
        lines = [line for line in source.splitlines() if line.endswith(r"\\")]
        assert {len(re.split(r"(?<!\\)&", line)) for line in lines} == {columns}


def test_the_terminal_keeps_every_figure_whole_at_80_columns(folder):
    text = printed(json.loads((folder / "summary.json").read_text()))
    assert max(map(len, text.splitlines())) <= 80
    assert len(re.findall(r"100\.0 \[83\.9, 100\.0\] +\+80\.0 \[\+\d+\.\d, \+91\.9\] +<0\.001", text)) == 2
    assert "[/red]" in text
    assert "…" not in text


def test_one_arm_is_compared_with_clean_and_old_tables_are_removed(tmp_path):
    write_report([write_run(tmp_path / "two", episodes=1)], tmp_path)
    summary = write_report([write_run(tmp_path / "one", outcome, methods=["frozen"])], tmp_path)
    assert re.search(r"fog +20 +20\.0 \[8\.1, 41\.6\] +-80\.0", printed(summary))
    assert "1 of 1 faults clearly lower success" in "".join(read_page(tmp_path).texts)
    assert not list((tmp_path / "tables").glob("gain*"))


@pytest.mark.parametrize("kept", [("frozen", "clean"), ("salt", "fog")])
def test_a_run_stopped_after_one_cell_is_shown_as_unfinished_everywhere(tmp_path, kept):
    run = write_run(tmp_path / "run", lambda row: {} if (row["method"], row["fault"]) == kept else None)
    assert "unfinished" in printed(write_report([run], run))
    for name in ("report.html", "tables/success.md", "tables/success.tex"):
        assert "unfinished" in (run / name).read_text(encoding="utf-8")


def test_the_same_run_gives_the_same_page(folder, tmp_path):
    write_report([folder], tmp_path)
    assert (tmp_path / "report.html").read_bytes() == (folder / "report.html").read_bytes()


def test_bad_arguments_are_explained(folder):
    with pytest.raises(InputError, match="list of folders"):
        write_report(str(folder), folder)
    with pytest.raises(InputError, match="Cannot write a report"):
        write_report([folder], folder / "manifest.json")


def read_table(folder, name):
    with (folder / "tables" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_what_an_environment_does_not_measure_is_missing_and_gets_no_verdict(tmp_path):
    def bare(row):
        return outcome(row) | {
            **dict.fromkeys(("progress", "state_hash", "gripper_switches", "clip")),
            "indicators": {scope: dict.fromkeys(measured()) for scope in ("episode", "window")},
            "motion": {"episode": None, "window": None},
        }

    run = write_run(tmp_path / "run", bare, faults=("clean", "fog", "rain"), env={"image_size": None})
    summary = write_report([run], run)
    for cell in summary["cells"]:
        assert (cell["progress"], cell["gripper_never_switched"]) == (None, None)
        assert {each["mean"] for scope in cell["indicators"].values() for each in scope.values()} == {None}
    for entry in (*summary["gains"], *summary["pooled"], *summary["costs"]):
        assert (entry["progress"], entry["does_less"]) == (None, None)
        assert not any(paired for scope in entry["indicators"].values() for paired in scope.values())
    assert (summary["pooled"][0]["success"]["verdict"], summary["notes"]) == ("better", [])
    assert {record["progress_difference"] for record in read_table(run, "gains")} == {""}
    page = "".join(read_page(run).texts)
    assert "progress n/a" in page and not re.search("None|nan|n/a%|No indicator is", page)
    assert "not measured in any pair" in page and "not measured in any pair" in printed(summary)


def test_the_manifest_says_which_methods_are_oracles_whatever_their_labels(tmp_path):
    methods = ("frozen", "not_an_oracle", "honest (oracle)", "my_oracle")
    run = write_run(tmp_path / "run", methods=methods, oracles=["my_oracle"], episodes=2)
    expected = dict.fromkeys(methods[:3], False) | {"my_oracle (oracle)": True}
    assert {arm["label"]: arm["oracle"] for arm in write_report([run], run)["arms"]} == expected
    for table in (run / "tables").glob("*.csv"):
        assert all(each["oracle"] == str(expected[each["arm"]]) for each in read_table(run, table.stem))
    assert "\nmy_oracle (oracle): an oracle is told" in "".join(read_page(run).texts)


def test_the_page_gives_the_size_of_each_camera(tmp_path):
    run = write_run(tmp_path / "run", episodes=1, env={"frame_sizes": {"wrist": [48, 96]}})
    write_report([run], run)
    assert "wrist 96×48 px, any other camera 64 px" in "".join(read_page(run).texts)
