"""The few Linux calls that Python's standard library lacks."""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import suppress

SET_PDEATHSIG, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 36, 38
CAP_DAC_OVERRIDE = 1 << 1
NEW_MOUNTS, NEW_USER, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
SET_INTERFACE_FLAGS, UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def syscall(number: int, *arguments: int | bytes) -> int:
    return _call("syscall", number, *arguments)


def prctl(option: int, value: int) -> None:
    _call("prctl", option, value, 0, 0, 0)


def drop_capabilities() -> None:
    """Root keeps one, so that it still reads an input that another user owns. Landlock overrules it."""
    with open("/proc/self/status", "rb") as status:
        effective = next(line for line in status if line.startswith(b"CapEff"))
    kept = int(effective.split()[1], 16) & CAP_DAC_OVERRIDE
    _call("capset", struct.pack("Ii", 0x20080522, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0))


def leave_network() -> None:
    """Move this process to a new network namespace, which has only loopback."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", NEW_NETWORK)
    except PermissionError:
        _call("unshare", NEW_USER | NEW_NETWORK)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with suppress(FileNotFoundError), open(f"/proc/self/{name}", "r+b", buffering=0) as file:
                file.write(text.encode())  # gVisor has no setgroups
    with suppress(OSError), socket.socket() as any_socket:  # on gVisor it is up already
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
