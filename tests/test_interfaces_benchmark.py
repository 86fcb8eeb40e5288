"""The benchmark of the commands runs. Nothing here asserts a speed."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_interfaces_benchmark_has_a_row_for_each_call_on_a_recording():
    parts = ["calibrate", "export", "step", "dry_run", "offline", "align"]
    command = [sys.executable, "-m", "benchmarks.interfaces", *parts, "--episodes", "5"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    rows = [line.split(" | ") for line in printed.splitlines() if "5 episodes at 640 × 480" in line]
    assert len(rows) == len(parts) and all(float(row[1]) > 0 and float(row[2]) > 0 for row in rows)
    assert "decoding 600 frames" in rows[1][4]  # An export reads all 5 × 60 steps of both cameras.
