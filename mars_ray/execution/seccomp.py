"""A system call filter for what Landlock does not cover."""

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
    "truncate": (76, 45), "ioctl": (16, 29), "socket": (41, 198), "connect": (42, 203),
    "prlimit64": (302, 261), "seccomp": (317, 277),
}  # fmt: skip
METADATA = [name for name in NUMBERS if any(word in name for word in ("chmod", "chown", "time", "attr"))]
SET_FILE_FLAGS = (0x40086602, 0x401C5820)  # the ioctls behind chattr
FOPEN_TO_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC  # Python's open adds O_CLOEXEC, so it is never held

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
ALLOW, NOTIFY, ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
DENY, MISSING = ERRNO | errno.EACCES, ERRNO | errno.ENOSYS
# shutil.copy, tarfile and many libraries set modes and times in passing, and would fail on an error.
IGNORE = ERRNO | 0

Program = list[tuple[int, int, int, int]]  # operation, skip if true, skip if false, operand


def number(call: str) -> int | None:
    return NUMBERS[call][list(MACHINES).index(os.uname().machine)]


def install(network: bool, guard_truncate: bool, hold_connect: bool, hold_fopen: bool) -> int | None:
    """Filter this process. A call that is held waits for an answer on the gate that is returned."""
    rules = {name: _always(IGNORE) for name in METADATA}
    # io_uring would open sockets and set attributes past this filter.
    rules |= {name: _always(MISSING) for name in ("io_uring_setup", "add_key", "request_key", "keyctl")}
    rules["ioctl"] = _by_argument(1, SET_FILE_FLAGS, DENY, ALLOW)
    rules["prlimit64"] = _by_argument(0, (0,), ALLOW, DENY)
    if not network:
        rules["socket"] = _by_argument(0, (socket.AF_UNIX, socket.AF_NETLINK), ALLOW, DENY)
    if hold_connect:
        rules["connect"] = _always(NOTIFY)
    if guard_truncate:  # O_RDONLY | O_TRUNC empties a file, and needs only the right to read
        rules |= {"truncate": _always(DENY), "openat2": _always(MISSING)}
        for name, flags in (("open", 1), ("openat", 2)):
            unwritable = (os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE)
            rules[name] = _by_argument(flags, unwritable, DENY, ALLOW, mask=os.O_TRUNC | os.O_ACCMODE)
    if hold_fopen:
        held = [(LOAD, 0, 0, 16 + 8 * 2), (IF_EQUAL, 0, 1, FOPEN_TO_WRITE), *_always(NOTIFY)]
        rules["openat"] = held + rules.get("openat", _always(ALLOW))

    # The 32-bit conventions number their calls differently, so they are refused.
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, MACHINES[os.uname().machine]), *_always(MISSING)]
    program += [(LOAD, 0, 0, 0), (IF_AT_LEAST, 0, 1, 1 << 30), *_always(MISSING)]
    for name, rule in rules.items():
        if (call := number(name)) is not None:
            program += [(IF_EQUAL, 0, len(rule), call), *rule]
    program += _always(ALLOW)

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    set_filter, keep_speculation, new_listener = 1, 4, 8  # older kernels slow a filtered process otherwise
    holds = hold_connect or hold_fopen
    flags = keep_speculation | (new_listener if holds else 0)
    gate = kernel.syscall(number("seccomp") or 0, set_filter, flags, header)
    return gate if holds else None


def _always(verdict: int) -> Program:
    return [(RETURN, 0, 0, verdict)]


def _by_argument(
    index: int, values: tuple[int, ...], match: int, other: int, mask: int = 2**32 - 1
) -> Program:
    tests = [(IF_EQUAL, len(values) - place, 0, value) for place, value in enumerate(values)]
    return [(LOAD, 0, 0, 16 + 8 * index), (AND, 0, 0, mask), *tests, *_always(other), *_always(match)]
