"""The figures, the opening sentences, and tables that compile and fit."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import pytest

from tests.reporting.synthetic import measured, write_run
from vla_robust.errors import InputError
from vla_robust.faults import make_faults
from vla_robust.records.runs import load_run
from vla_robust.reporting import write_report
from vla_robust.reporting.figures import chart
from vla_robust.reporting.figures.catalogue import build_charts
from vla_robust.reporting.figures.style import looks
from vla_robust.reporting.opening import opening
from vla_robust.reporting.summary import summarize

LABEL = r"_π0 $\x$ & <b>5%"
LONG = "blackout_scene+sensor_noise+motion_blur:3@closure+temporary:4"
FAULTS = {fault.label: fault.settings() for fault in make_faults(["clean", "fog:2/6", LONG])}
KINDS = ("alarms", "gains", "indicators", "severity", "success")


def outcome(row):
    most = {"clean": 20, "fog:2": 16, "fog:6": 2, LONG: 6}[row["fault"]]
    values = measured(drop=float(row["method"] == "salt"))
    success = row["index"] < most + {"frozen": 0, "salt": 12, "bid": 1}[row["method"]]
    return {"success": success, "indicators": {"episode": values, "window": values}}


def traces(row):
    opens = 9 if row["fault"] == "clean" else 2 + row["index"] % 2
    gate = {"gate_open": [int(replan >= opens) for replan in range(6)]} if row["method"] == "salt" else {}
    return {"latency": [0.03 if gate else 0.01] * 6} | gate


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder, methods = tmp_path_factory.mktemp("figures") / "run", ("frozen", "salt", "bid")
    write_run(folder, outcome, methods=methods, faults=FAULTS, traces=traces, settings={"faults": FAULTS})
    with matplotlib.rc_context({"font.size": 30}):
        return folder, write_report([folder], folder, labels={"salt": LABEL, "fog": "=Fog"})


def read(folder, name):
    with (folder / "figures" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_figure_is_a_column_wide_with_real_fonts_and_its_labels_as_text(reported):
    folder = reported[0] / "figures"
    files = sorted(path.name for path in folder.iterdir())
    assert files == [f"{kind}.{suffix}" for kind in KINDS for suffix in ("csv", "pdf", "svg")]
    for kind in KINDS:
        pdf = (folder / f"{kind}.pdf").read_bytes()
        assert b"/MediaBox [ 0 0 244.8 " in pdf and b"/Type3" not in pdf
        assert LABEL in ElementTree.parse(folder / f"{kind}.svg").getroot().itertext()


def test_nothing_is_drawn_outside_a_figure(reported):
    for each in build_charts(reported[1]):
        with chart._styled():
            figure = each.draw()
            drawn = figure.get_tightbbox()
        assert drawn.min.min() >= -0.01 and (drawn.max <= figure.get_size_inches() + 0.01).all(), (
            each.name,
            drawn,
            figure.get_size_inches(),
        )


def test_the_data_beside_a_figure_is_what_it_shows(reported):
    folder, summary = reported
    curve = [each for each in read(folder, "severity") if each["arm"] == "frozen"]
    assert [(each["severity"], each["success"]) for each in curve] == [
        ("0", "1.0"),
        ("2", "0.8"),
        ("6", "0.1"),
    ]
    assert curve[0]["sweep"] == "'=Fog"
    alarms = {each["replan"]: each["alarmed"] for each in read(folder, "alarms") if each["fault"] == LONG}
    assert [alarms[replan] for replan in ("-1", "0", "1")] == ["0.0", "0.5", "1.0"]
    gains = [entry["success"]["low"] for entry in (*summary["gains"], *summary["pooled"])]
    assert [float(each["low"]) for each in read(folder, "gains")] == gains


def test_a_method_keeps_its_look_and_no_two_variants_share_one_in_grey():
    def look(policies, methods):
        return looks([{"label": (p, m), "policy": p, "method": m} for p in policies for m in methods])

    many = look("abc", ["mine", "anchor", "frozen", "salt"])
    assert len({(each.marker, each.filled) for each in many.values()}) == len(many)
    for method in ("salt", "mine"):
        few = look("z", ["frozen", method])["z", method]
        assert few.colour == many["a", method].colour


def test_figures_of_an_earlier_report_go_and_the_users_stay(reported, tmp_path):
    folder = shutil.copytree(reported[0] / "figures", tmp_path / "figures")
    (folder / "gains_mine.pdf").touch()
    write_report([write_run(tmp_path / "run", methods=["frozen"], faults=["clean"], episodes=1)], tmp_path)
    assert {path.stem for path in folder.iterdir()} == {"success", "gains_mine"}


def test_the_report_opens_with_what_hurts_helps_costs_and_is_unclear(reported):
    said = opening(reported[1])
    assert said["hurts"].startswith("The most harm comes from =Fog:6: the success of frozen falls from 100")
    assert said["helps"].startswith(f"{LABEL} raises success over 3 faults from 40.0% to 86.7%")
    assert "is worse in drop" in said["costs"] and "3.0 times as long" in said["costs"]
    assert re.match(
        r"The gain of bid over 3 faults is \+5\.0 .* about \d+ episodes for each fault \(now 20\)",
        said["unclear"],
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"slat": "A"}, "Did you mean 'salt'"),
        ({"salt": " "}, "Give some text"),
        ({"salt": "bid"}, "two methods"),
    ],
)
def test_bad_labels_are_refused(reported, labels, message):
    with pytest.raises(InputError, match=message):
        summarize([load_run(reported[0])], labels=labels)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("options", ["", "twocolumn"])
def test_every_table_compiles_and_fits_the_page(reported, tmp_path, options):
    tables = "\n\n".join(rf"\input{{{path}}}" for path in sorted((reported[0] / "tables").glob("*.tex")))
    (tmp_path / "page.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{tables}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "page"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout[-2000:]
