"""The limits on a running job's memory and disk."""

import os
import re
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from mars_ray.execution import processes
from mars_ray.execution.outputs import MAX_DEPTH, walk

GROWTH = 4e9  # bytes a second: about as fast as a process can touch new memory or fill the page cache
SHORTEST, LONGEST = 0.02, 0.5  # seconds between two measurements
FULL = 1 << 20  # a disk with less than this free is full
IDLE = 0.03  # of one core, which processes that only poll each other stay below

Limit = Literal["memory", "disk"]


class Watchdog:
    """Measures a job's memory and disk: more often near a limit, and for at most a twentieth of the time."""

    def __init__(
        self, supervisor: int, wrappers: int, folder: Path, seconds: float, memory: int | None, disk: int
    ) -> None:
        """`wrappers` of the sandbox's own processes stand between the supervisor and the job's first."""
        self.supervisor, self.folder, self.memory, self.disk = supervisor, folder, memory, disk
        self._wrappers, self._last_quarter = wrappers, time.monotonic() + 0.75 * seconds
        # The time and the job's CPU seconds, at the first and the latest measurement since `_last_quarter`.
        self._cpu_samples: list[tuple[float, float]] = []
        self.disk_was_full = False
        self.tree: list[int] = []  # the job's processes when last seen
        limits: list[Limit] = ["memory", "disk"] if memory else ["disk"]
        self._due = dict.fromkeys(limits, time.monotonic() + SHORTEST)

    def terminate(self) -> None:
        """Send SIGTERM to the job's first process."""
        for pid in processes.descendants(self.supervisor)[self._wrappers :][:1]:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGTERM)

    def has_hung(self) -> bool:
        """Whether the job had several processes, and they hardly computed in the last quarter of its time."""
        if len(self._cpu_samples) < 2 or len(self.tree) - self._wrappers < 2:
            return False
        (first, before), (last, after) = self._cpu_samples
        return last - first >= 1 and 0 <= after - before < IDLE * (last - first)

    def wait(self) -> float:
        """Return the seconds until the next measurement is due."""
        return max(0.0, min(self._due.values()) - time.monotonic())

    def broken_limit(self) -> Limit | None:
        for limit, due in self._due.items():
            if time.monotonic() < due:
                continue
            began = time.thread_time()
            left = self._memory_left() if limit == "memory" else self.disk_left()
            if left < 0:
                return limit
            pause = max(SHORTEST, min(LONGEST, left / GROWTH), 20 * (time.thread_time() - began))
            self._due[limit] = time.monotonic() + pause
        return None

    def _memory_left(self) -> int:
        assert self.memory
        # Resident sizes are cheap, but count a shared page once per process. Exact ones are taken twice,
        # because a child between vfork and exec shows all its parent's memory as its own.
        for exact in (False, True, True):
            if (left := self.memory - _memory(self.supervisor, exact)) >= 0:
                break
        return left

    def disk_left(self) -> int:
        self.disk_was_full |= shutil.disk_usage(self.folder.parent).free < FULL
        sizes = {}
        for name, found in walk(self.folder):
            if name.count("/") >= MAX_DEPTH:  # what lies deeper is not measured
                return -1
            sizes[found.st_ino] = max(found.st_size, found.st_blocks * 512)
        device = self.folder.parent.stat().st_dev
        if not (tree := processes.descendants(self.supervisor)):  # the job has ended
            return self.disk - sum(sizes.values())
        self.tree = tree
        if time.monotonic() > self._last_quarter:
            self._cpu_samples[1:] = [(time.monotonic(), sum(map(processes.cpu_seconds, tree)))]
        for pid in tree:
            for descriptor in processes.entries(pid, "fd"):
                with suppress(OSError):
                    found = os.stat(f"/proc/{pid}/fd/{descriptor}")
                    if found.st_nlink == 0 and found.st_dev == device:  # deleted, but still open
                        sizes[found.st_ino] = found.st_blocks * 512
        return self.disk - sum(sizes.values())


def _memory(supervisor: int, exact: bool) -> int:
    """Return a job's anonymous and shared memory, in bytes. Mapped files are left out: the kernel can drop them."""
    own, shared, tree = 0, 0, processes.descendants(supervisor)
    for pid in tree:
        text = processes.read(pid, "smaps_rollup") if exact else b""
        text = text if b"Pss_Anon" in text else processes.read(pid, "status")
        sizes = dict(re.findall(rb"^(?:Rss|Pss_|Vm)(Anon|Shmem|RSS):\s*(\d+)", text, re.MULTILINE))
        own += int(sizes.get(b"Anon", sizes.get(b"RSS", 0))) * 1024
        shared += int(sizes.get(b"Shmem", 0)) * 1024
    with suppress(OSError, IndexError):  # under bubblewrap, all that is in /dev/shm is the job's
        private = f"/proc/{tree[-1]}/root{processes.SHM}"
        if os.stat(private).st_dev != os.stat(processes.SHM).st_dev:
            shared = max(shared, shutil.disk_usage(private).used)
    held = {}  # under Landlock, the supervisor has the job's shared memory
    for descriptor in processes.entries(supervisor, "fd"):
        with suppress(OSError):
            found = os.stat(f"/proc/{supervisor}/fd/{descriptor}")
            held[found.st_ino] = found.st_blocks * 512
    return own + max(shared, sum(held.values()))
