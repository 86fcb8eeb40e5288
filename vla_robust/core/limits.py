"""What this process may use of its machine."""

from pathlib import Path


def cgroup_limits(root: Path = Path("/")) -> tuple[float, float]:
    """The cores and bytes to which a container or a Slurm job is held, while the system reports them all."""
    cores = memory = float("inf")
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        for level in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            limit = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
            quota = _words(folder / "cpu.max") + _words(folder / "cpu.cfs_quota_us")
            quota += _words(folder / "cpu.cfs_period_us")
            if limit and limit[0].isdigit():
                memory = min(memory, int(limit[0]))
            if len(quota) == 2 and quota[0].isdigit():
                cores = min(cores, int(quota[0]) / int(quota[1]))
    return cores, memory


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
