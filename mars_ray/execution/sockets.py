"""Which sockets a job may have and reach, where it shares the machine's network namespace."""

import errno
import os
import socket
import struct
from contextlib import suppress

from mars_ray.execution import processes

LISTENING, CONNECTED = b"0A", b"03"  # states, as /proc lists them for TCP and for Unix sockets


def on_loopback(family: int, kind: int, protocol: int) -> int:
    """Return a new TCP socket that the kernel keeps on loopback, even if it listens on every address."""
    if kind & 0xF != socket.SOCK_STREAM or protocol not in (0, socket.IPPROTO_TCP):
        raise OSError(errno.EACCES, "")
    with socket.socket(family, kind, protocol) as new:
        new.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")  # only CAP_NET_RAW can undo this
        return new.detach()


def is_own(pid: int, address: bytes, folder: str) -> bool:
    """Whether the socket at an address belongs to the job that this supervisor runs."""
    family, name = struct.unpack("H", address[:2].ljust(2, b"\0"))[0], address[2:]
    if family in (socket.AF_INET, socket.AF_INET6):
        port = b":" + name[:2].hex().upper().encode()
        rows = _table(pid, "tcp") + _table(pid, "tcp6")
        return _are_held({row[9] for row in rows if row[3] == LISTENING and row[1].endswith(port)})
    if family != socket.AF_UNIX:
        return False
    if name.startswith(b"\0"):  # an abstract name, which has no path
        rows, listed = _table(pid, "unix"), name.replace(b"\0", b"@").split()
        return _are_held({row[6] for row in rows if row[7:] == listed and row[5] != CONNECTED})
    path = os.path.join(f"/proc/{pid}/cwd", os.fsdecode(name.partition(b"\0")[0]))
    with suppress(OSError):
        return os.path.realpath(path).startswith(folder + "/")
    return False


def _table(pid: int, name: str) -> list[list[bytes]]:
    return [line.split() for line in processes.read(pid, f"net/{name}").splitlines()[1:]]


def _are_held(inodes: set[bytes]) -> bool:
    """Whether there are such sockets, and the job's processes hold all of them."""
    wanted = {f"socket:[{int(inode)}]" for inode in inodes if int(inode)}
    for member in processes.descendants(os.getpid()) if wanted else ():
        for descriptor in processes.entries(member, "fd"):
            with suppress(OSError):
                wanted.discard(os.readlink(f"/proc/{member}/fd/{descriptor}"))
        if not wanted:
            return True
    return False
