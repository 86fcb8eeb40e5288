"""Runs the package's commands as a user would, and reads what they wrote."""

import json
import subprocess
import sys
from pathlib import Path


def command_line(name, *arguments):
    return [sys.executable, "-m", f"vla_robust.{name}", *map(str, arguments)]


def run_command(name, *arguments, cwd, status=0):
    done = subprocess.run(command_line(name, *arguments), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def read_rows(folder):
    """The rows in a fixed order, without what may differ between equal runs."""
    rows = [json.loads(line) for line in Path(folder, "episodes.jsonl").read_text().splitlines()]
    rows.sort(key=lambda row: [row[name] for name in ("policy", "method", "fault", "task", "episode")])
    return [{name: value for name, value in row.items() if name not in ("seconds", "clip")} for row in rows]


def snapshot(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"
    }
