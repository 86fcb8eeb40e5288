"""Runs the package's commands as a user would, and reads what they wrote."""

import io
import json
import runpy
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch


def command_line(name, *arguments):
    return [sys.executable, "-m", f"vla_robust.{name}", *map(str, arguments)]


def run_command(name, *arguments, cwd, status=0):
    """`python -m`, in this process: a new one would spend ten seconds on imports."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = patch.object(sys, "argv", [name, *map(str, arguments)])
    with argv, chdir(cwd), redirect_stdout(out), redirect_stderr(err):
        try:
            runpy.run_module(f"vla_robust.{name}", run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            code = stop.code or 0
    assert code == status, out.getvalue() + err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def read_rows(folder):
    """The rows in a fixed order, without what may differ between equal runs."""
    rows = [json.loads(line) for line in Path(folder, "episodes.jsonl").read_text().splitlines()]
    rows.sort(key=lambda row: [row[name] for name in ("policy", "method", "fault", "task", "episode")])
    return [{name: value for name, value in row.items() if name not in ("seconds", "clip")} for row in rows]


def snapshot(folder):
    """Every file but the lock, and the logs that W&B's service writes when it gets round to it."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.read_bytes() for path in files if path.suffix != ".log"}
