"""The supervisor's answers to the calls that a job's seccomp filter holds, where Landlock cannot decide."""

import errno
import fcntl
import os
import re
import select
import socket
import struct
from contextlib import suppress

from mars_ray.execution import processes, seccomp

RECEIVE, SEND, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
Verdict = tuple[int, int, int]  # the call's result, its error, and whether it goes ahead instead
CONTINUE, REFUSE = (0, 0, 1), (0, -errno.EACCES, 0)
THREAD_NAME = re.compile(rb"/proc/(self|\d+)/task/\d+/comm\0")


def answer(gate: int, folder: str) -> None:
    poll = select.poll()
    poll.register(gate, select.POLLIN)
    if not any(events & select.POLLIN for _, events in poll.poll(0)):  # the job has ended
        return
    notice = bytearray(80)
    with suppress(FileNotFoundError):  # the call was interrupted meanwhile
        fcntl.ioctl(gate, RECEIVE, notice)
        key, pid, call, address, size = struct.unpack_from("=QI4xi20xQI", notice)
        if call == seccomp.number("connect"):
            verdict = CONTINUE if _is_own_socket(pid, _read(pid, address, min(size, 110)), folder) else REFUSE
        else:
            verdict = _open_null(gate, key) if THREAD_NAME.match(_read(pid, address, 64)) else CONTINUE
        fcntl.ioctl(gate, SEND, struct.pack("=QqiI", key, *verdict))


def _read(pid: int, address: int, size: int) -> bytes:
    with suppress(OSError, OverflowError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
    return b""


def _open_null(gate: int, key: int) -> Verdict:
    """CUDA does not start unless it can open the file that names a thread. The name need not arrive."""
    with suppress(OSError), open(os.devnull, "wb") as null:
        request = bytearray(struct.pack("=Q4I", key, 0, null.fileno(), 0, 0))
        return fcntl.ioctl(gate, ADD_DESCRIPTOR, request), 0, 0
    return CONTINUE


def _is_own_socket(pid: int, address: bytes, folder: str) -> bool:
    """Refusing Unix sockets altogether would break multiprocessing's managers and torch's data loaders."""
    family, name = address[:2], address[2:]
    if family != struct.pack("H", socket.AF_UNIX):
        return False
    if not name.startswith(b"\0"):
        path = os.path.join(f"/proc/{pid}/cwd", os.fsdecode(name.partition(b"\0")[0]))
        with suppress(OSError):
            return os.path.realpath(path).startswith(folder + "/")
        return False
    # An abstract name has no path: it is the job's when one of the job's processes holds that socket.
    sockets = [line.split(maxsplit=7) for line in processes.read(pid, "net/unix").splitlines()]
    wanted = {f"socket:[{int(row[6])}]" for row in sockets if row[7:] == [name.replace(b"\0", b"@")]}
    for member in processes.descendants(os.getpid()):
        for descriptor in processes.entries(member, "fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{member}/fd/{descriptor}") in wanted:
                    return True
    return False
