"""System call filters, for what Landlock or a missing namespace does not cover."""

import ctypes
import errno
import os
import socket
import struct

from mars_ray.execution import kernel

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on those machines, in that order.
NUMBERS = {
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "removexattrat": (466, 466), "file_setattr": (469, 469),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "io_uring_setup": (425, 425), "openat2": (437, 437), "open": (2, None), "openat": (257, 56),
    "link": (86, None), "linkat": (265, 37), "unlink": (87, None), "unlinkat": (263, 35),
    "rename": (82, None), "renameat": (264, 38),
    "socket": (41, 198), "connect": (42, 203), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "truncate": (76, 45), "ioctl": (16, 29), "prlimit64": (302, 261), "seccomp": (317, 277),
}  # fmt: skip
METADATA = [name for name in NUMBERS if any(word in name for word in ("chmod", "chown", "time", "attr"))]
SET_FILE_FLAGS = (0x40086602, 0x401C5820)  # the ioctls behind chattr
FOPEN_TO_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC  # Python's open adds O_CLOEXEC, so it is never held
CURRENT_FOLDER = 2**32 - 100  # AT_FDCWD

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
ALLOW, HOLD, ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
DENY, MISSING = ERRNO | errno.EACCES, ERRNO | errno.ENOSYS
# shutil.copy, tarfile and many libraries set modes and times in passing, and would fail on an error.
IGNORE = ERRNO | 0

Program = list[tuple[int, int, int, int]]  # operation, skip if true, skip if false, operand
# A program for each call. The first that gives a verdict decides, and otherwise the call is allowed.
Rules = list[tuple[str, Program]]


def number(call: str) -> int | None:
    return NUMBERS[call][list(MACHINES).index(os.uname().machine)]


def protect_files(guard_truncate: bool) -> Rules:
    """Stop the changes to files, keys and processes that Landlock lets through."""
    rules = [(name, always(IGNORE)) for name in METADATA]
    rules += [(name, always(MISSING)) for name in ("add_key", "request_key", "keyctl")]
    rules += [("ioctl", when(1, SET_FILE_FLAGS, DENY)), ("prlimit64", when(0, (0,), ALLOW) + always(DENY))]
    if guard_truncate:  # O_RDONLY | O_TRUNC empties a file, and needs only the right to read
        rules += [("truncate", always(DENY)), ("openat2", always(MISSING))]
        mask = os.O_TRUNC | os.O_ACCMODE
        rules += [
            (name, when(at, (os.O_TRUNC, mask), DENY, mask)) for name, at in (("open", 1), ("openat", 2))
        ]
    return rules


def close_network(verdict: int, connect: int) -> Rules:
    """Give `verdict` to each new socket of the Internet's families, and `connect` to each connection."""
    sockets = when(0, (socket.AF_UNIX, socket.AF_NETLINK), ALLOW)
    sockets += when(0, (socket.AF_INET, socket.AF_INET6), verdict) + always(DENY)
    fast = socket.MSG_FASTOPEN  # connects with no call of connect
    sends = [
        (name, when(at, (fast,), DENY, fast)) for name, at in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
    ]
    return [("socket", sockets), ("connect", always(connect)), *sends]


def hold_shared_memory() -> Rules:
    """Hold the calls behind shm_open, sem_open and mkstemp. Ordinary reading and writing is not held."""
    opens = when(2, (os.O_RDWR,), HOLD, os.O_ACCMODE)
    opens += when(2, (os.O_NOFOLLOW,), HOLD, os.O_NOFOLLOW | os.O_DIRECTORY)
    rules = [("openat", opens), ("link", always(HOLD)), ("unlink", always(HOLD))]
    return rules + [(name, when(0, (CURRENT_FOLDER,), HOLD)) for name in ("linkat", "unlinkat")]


def hold_modes() -> Rules:
    """Hold the calls that change a file's mode, as a linker does to make its output executable."""
    return [(name, always(HOLD)) for name in ("chmod", "fchmod", "fchmodat")]


def install(rules: Rules, gated: bool = False) -> int:
    """Filter this process. If `gated`, return the gate on which the calls that it holds wait for an answer."""
    # The 32-bit conventions number their calls differently, and io_uring would work past the filter.
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, MACHINES[os.uname().machine]), *always(MISSING)]
    program += [(LOAD, 0, 0, 0), (IF_AT_LEAST, 0, 1, 1 << 30), *always(MISSING)]
    for name, rule in [("io_uring_setup", always(MISSING)), *rules]:
        if (call := number(name)) is not None:
            program += [(LOAD, 0, 0, 0), (IF_EQUAL, 0, len(rule), call), *rule]
    program += always(ALLOW)

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    set_filter, keep_speculation, new_listener = 1, 4, 8  # older kernels slow a filtered process otherwise
    kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)
    flags = keep_speculation | (new_listener if gated else 0)
    try:
        return kernel.syscall(number("seccomp") or 0, set_filter, flags, header)
    except OSError as error:
        if error.errno != errno.EINVAL or gated:
            raise
        return kernel.syscall(number("seccomp") or 0, set_filter, 0, header)  # gVisor knows neither flag


def always(verdict: int) -> Program:
    return [(RETURN, 0, 0, verdict)]


def when(index: int, values: tuple[int, ...], verdict: int, mask: int = 2**32 - 1) -> Program:
    """Give a verdict where the masked argument at `index` is one of `values`."""
    last = len(values) - 1
    tests = [(IF_EQUAL, last - place, int(place == last), value) for place, value in enumerate(values)]
    return [(LOAD, 0, 0, 16 + 8 * index), (AND, 0, 0, mask), *tests, *always(verdict)]
