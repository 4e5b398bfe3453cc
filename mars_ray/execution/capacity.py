"""How much of a machine this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def capacity(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> tuple[int, int]:
    """The cores and bytes that this process may use: a container or a batch job has less than its machine."""
    cpus, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total
    for group in _groups(cgroups, membership):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                memory = min(memory, int((group / name).read_text()))
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                cpus = min(cpus, math.ceil(quota / period)) if quota > 0 else cpus
    return cpus, memory


def _groups(cgroups: Path, membership: Path) -> Iterator[Path]:
    """This process's control groups and those above them, in versions 1 and 2."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            yield from (cgroups / controller / each for each in (group, *group.parents))
