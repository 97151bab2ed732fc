"""The cores and the memory that this process may use, within the limits of its control groups (as in Docker)."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROC = Path("/proc")
# Reading the limits takes longer than a job this small.
UNCHECKED_BYTES = 32 << 20


class TooLargeError(MemoryError, ValueError):
    """A result that cannot fit in memory. It is both a `MemoryError` and a `ValueError`."""


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _field(path: Path, key: str) -> float:
    """The number after `key` in a file of "key value" lines, or NaN."""
    rows = (line.split() for line in _read(path).splitlines())
    return next((float(row[1]) for row in rows if row[:1] == [key]), math.nan)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, in the v1 or the v2 layout."""
    for line in _read(PROC / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


@cache
def _cpu_quota() -> float:
    quotas = [math.inf]
    for group in _cgroups("cpu"):
        fields = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        quota, _, period = " ".join(fields.split()).partition(" ")
        if quota.isdigit():
            quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas)


def usable_cores() -> int:
    """The cores in this process's affinity mask, within its control group's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cores, _cpu_quota()))


def _headrooms() -> Iterator[float]:
    """The bytes left under each limit: the system's, each control group's and the process's. NaN if unknown."""
    yield 1024 * (_field(PROC / "meminfo", "MemAvailable:") + _field(PROC / "meminfo", "SwapFree:"))
    for group in _cgroups("memory"):
        for cap, usage in (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")):
            if (limit := _read(group / cap).strip()).isdigit():
                cached = (_field(group / "memory.stat", key) for key in ("inactive_file", "active_file"))
                reclaimable = sum(size for size in cached if not math.isnan(size))
                yield int(limit) - int(_read(group / usage) or 0) + reclaimable
    if os.name == "posix":
        import resource

        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        for kind, key in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
            if (soft := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield soft - 1024 * _field(PROC / "self/status", key)


def available_memory() -> float:
    """Bytes of host memory that this process can still take; infinite where the system does not say."""
    return max(0, min((room for room in _headrooms() if not math.isnan(room)), default=math.inf))


def require_memory(n_bytes: int, what: str, advice: str, available: float | None = None) -> None:
    """Raise a `TooLargeError` if `what` needs more than `available` bytes (by default, the host's free memory)."""
    if n_bytes <= UNCHECKED_BYTES:
        return
    available = available_memory() if available is None else available
    if n_bytes > available:
        raise TooLargeError(
            f"{what} needs {n_bytes / 1e9:,.2f} GB of memory and {available / 1e9:,.2f} GB is free. {advice}"
        )
