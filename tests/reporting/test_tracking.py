import json
import struct
import subprocess
import sys

import pytest
import wandb
from lightning.pytorch.loggers import WandbLogger
from wandb.proto.wandb_internal_pb2 import Record

from tests.reporting.synthetic import write_run
from vla_robust.errors import InputError
from vla_robust.records.runs import load_run
from vla_robust.reporting.summary import summarize
from vla_robust.reporting.tracking import STEP, log_report, wandb_run


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    home = tmp_path_factory.mktemp("wandb")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("DATA", "CACHE", "CONFIG"):
            patch.setenv(f"WANDB_{name}_DIR", str(home))
        yield
        wandb.teardown()


def written(output, kind):
    """The records of one kind in every log that the client wrote, oldest first."""
    wandb.teardown()
    records = []
    for path in sorted(output.glob("wandb/offline-run-*/*.wandb")):
        # LevelDB's log format, after a 7-byte header: blocks of 32 KiB, which a record may span.
        data, at, pending = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if -at % 32768 < 7:
                at += -at % 32768
            _, length, part = struct.unpack_from("<IHB", data, at)
            pending += data[at + 7 : at + 7 + length]
            at += 7 + length
            if part in (1, 4):
                records.append(Record.FromString(pending))
                pending = b""
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_run_keeps_its_id_and_the_steps_that_it_repeats(tmp_path):
    with pytest.raises(RuntimeError, match="killed"), wandb_run(tmp_path, {"rate": 0.1}, "robust") as run:
        WandbLogger(experiment=run).log_metrics({"loss": 1.0}, step=20)
        raise RuntimeError("killed")
    with wandb_run(tmp_path, {"rate": 0.1}, "robust") as resumed:
        logger = WandbLogger(experiment=resumed)
        logger.log_metrics({"loss": 0.9}, step=15)
        logger.log_metrics({"loss": 0.8}, step=10)
    with wandb_run(tmp_path / "other", {}, "robust") as other:
        assert other.id != run.id
    starts = written(tmp_path, "run")
    assert {(start.run_id, start.project) for start in starts} == {(run.id, "robust")}
    assert values(starts[0].config.update)["rate"] == 0.1
    history = [values(record.item) for record in written(tmp_path, "history")]
    assert [(row[STEP], row["loss"]) for row in history] == [(20, 1.0), (15, 0.9), (10, 0.8)]
    assert ("*", STEP) in {(metric.glob_name, metric.step_metric) for metric in written(tmp_path, "metric")}
    assert [record.exit_code for record in written(tmp_path, "exit")] == [1, 0]


def test_the_reports_tables_reach_the_run(tmp_path):
    folder = write_run(
        tmp_path / "run",
        lambda row: {"success": row["fault"] == "clean" or row["method"] == "salt"},
        faults=("clean", "fog", "dark"),
    )
    with wandb_run(folder, {}, "robust") as run:
        log_report(run, summarize([load_run(folder)]))
    logged = {
        key: value for record in written(folder, "summary") for key, value in values(record.update).items()
    }
    assert (logged["success/frozen/fog"], logged["gain/salt/2 faults pooled"]) == (0, 1)
    paths = list(folder.glob("wandb/offline-run-*/files/media/table/report/*.table.json"))
    assert len(paths) == 8
    media = [
        path.name.partition("_")[0] for path in folder.glob("wandb/offline-run-*/files/media/*/figures/*")
    ]
    assert sorted(media) == ["gains", "gains", "success", "success"]
    assert "salt raises success" in logged["opening/helps"]
    (gains,) = (json.loads(path.read_text()) for path in paths if path.name.startswith("gains"))
    assert [line[gains["columns"].index("recovered")] for line in gains["data"]] == [None, 1, 1, 1]


def test_a_project_name_that_the_client_refuses_is_explained(tmp_path):
    with pytest.raises(InputError, match="project 'a/b'"), wandb_run(tmp_path, {}, "a/b"):
        pass


def test_a_missing_client_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=r"vla_robust\[wandb\]"), wandb_run(tmp_path, {}, "robust"):
        pass
    assert not list(tmp_path.iterdir())


def test_tracking_clips_and_runs_import_nothing_heavy():
    imports = "import sys, vla_robust.records.runs; from vla_robust.reporting import clips, tracking"
    imports += ", print_summary"
    heavy = "{'wandb', 'torch', 'av', 'matplotlib', 'scipy'} & set(sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", f"{imports}; print(*{heavy})"]).strip() == b""
