"""Runs `evaluate`, and prints the resident memory of its main process and the others along the run.

    python benchmarks/memory.py episodes=600 workers=2 output=outputs/memory
    python benchmarks/memory.py env=libero policy=libero_object episodes=20 output=outputs/memory-libero

The arguments are those of `python -m vla_robust.evaluate`, and must name an `output`. Each line gives the
peak of a tenth of the run. Linux only.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

LINES, PERIOD = 10, 1.0


class Sample(NamedTuple):
    episodes: int
    main: float
    workers: dict[int, float]


def megabytes(pid):
    """Zero for a process that has ended."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0.0
    return sum(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmRSS"))


def descendants(pid):
    """The workers and their simulators."""
    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


class Rows:
    """Counts the stored rows, and reads each only once."""

    def __init__(self, output):
        self._output, self._offsets, self._count = output, {}, 0

    def count(self):
        for path in [*self._output.glob("episodes.jsonl"), *self._output.glob("*/episodes.jsonl")]:
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                self._count += file.read().count(b"\n")
                self._offsets[path] = file.tell()
        return self._count


def show(samples):
    """Samples before the first row are of the start, and those after the last are of the report."""
    total = samples[-1].episodes if samples else 0
    running = [sample for sample in samples if 0 < sample.episodes < total]
    parts = {}
    for sample in running:
        parts.setdefault(sample.episodes * LINES // total, []).append(sample)
    lines = [(f"to {part[-1].episodes}", part) for part in parts.values()]
    lines.append(("report", [sample for sample in samples if sample.episodes == total]))
    print(f"\nPeak resident MB\n{'episodes':>10}{'main':>8}{'largest other':>16}{'all':>8}")
    for name, part in lines if total else ():
        main = max(sample.main for sample in part)
        worker = max(max(sample.workers.values(), default=0) for sample in part)
        whole = max(sample.main + sum(sample.workers.values()) for sample in part)
        print(f"{name:>10}{main:8.0f}{worker:16.0f}{whole:8.0f}")
    started = {pid for sample in samples for pid in sample.workers}
    print(f"{total} episodes, {len(started)} other processes")


def main():
    outputs = [word.partition("=")[2] for word in sys.argv[1:] if word.startswith("output=")]
    if not outputs:
        sys.exit(__doc__)
    rows, samples = Rows(Path(outputs[-1]).expanduser()), []
    stored = rows.count()
    run = subprocess.Popen([sys.executable, "-m", "vla_robust.evaluate", *sys.argv[1:]])
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: run.send_signal(number))
    while run.poll() is None:
        workers = {pid: size for pid in descendants(run.pid) if (size := megabytes(pid)) > 100}
        samples.append(Sample(rows.count() - stored, megabytes(run.pid), workers))
        time.sleep(PERIOD)
    show([*samples, Sample(rows.count() - stored, 0.0, {})])
    sys.exit(run.returncode)


if __name__ == "__main__":
    main()
