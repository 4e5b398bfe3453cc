"""A job's processes, read from /proc. The supervisor imports this, so psutil is not at hand."""

import os
import signal
from collections import defaultdict
from contextlib import suppress

SHM = "/dev/shm"
LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def read(pid: int | str, name: str) -> bytes:
    """Return the content of /proc/<pid>/<name>, or nothing if the process has gone."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def entries(pid: int, name: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(f"/proc/{pid}/{name}")
    return []


def descendants(root: int) -> list[int]:
    """Return the processes below `root`, parents first. All of /proc is read only if the kernel lists no children."""
    children = defaultdict(list)
    if not LISTS_CHILDREN:
        for name in filter(str.isdigit, os.listdir("/proc")):
            if fields := read(name, "stat").rpartition(b")")[2].split():
                children[int(fields[1])].append(int(name))
    tree = [root]
    for pid in tree:
        tree += children.pop(pid, [])
        for thread in entries(pid, "task") if LISTS_CHILDREN else ():
            tree += map(int, read(pid, f"task/{thread}/children").split())
    return list(dict.fromkeys(tree[1:]))


def cpu_seconds(pid: int) -> float:
    """The processor time of a process, and of the children that it has waited for."""
    return sum(map(int, read(pid, "stat").rpartition(b")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")


def kill(tree: list[int]) -> None:
    for pid in tree:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def shared_files() -> dict[int, str]:
    """The machine's shared memory files, by inode."""
    with suppress(OSError):
        return {entry.inode(): entry.path for entry in os.scandir(SHM)}
    return {}


def mapped_shared_files(tree: list[int]) -> set[int]:
    """The inodes of the shared memory files that these processes have mapped."""
    device = os.stat(SHM).st_dev
    name = b"%02x:%02x" % (os.major(device), os.minor(device))
    mappings = (line.split() for pid in tree for line in read(pid, "maps").splitlines())
    return {int(fields[4]) for fields in mappings if fields[3] == name}
