"""The Landlock sandbox: a process gives up its own rights, with no namespace and no privilege."""

import errno
import fcntl
import os
import select
import socket
import stat
import struct
from contextlib import suppress

from mars_ray.execution import kernel, processes, seccomp

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_FILE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5
MAKE_CHAR, MAKE_REG, MAKE_BLOCK = 1 << 6, 1 << 8, 1 << 11
REFER, TRUNCATE, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 16
SINCE = {REFER: 2, TRUNCATE: 3, RESOLVE_UNIX: 9}  # the version that added each later right
SCOPES_SINCE, SCOPE_SOCKETS_AND_SIGNALS = 6, 3

READ = EXECUTE | READ_FILE | READ_DIR
DEVICE = READ_FILE | WRITE_FILE | TRUNCATE
# /dev/shm is the machine's own. Without a listing, a job cannot find the random names of the others' files.
SHARED = DEVICE | MAKE_REG | REMOVE_FILE
OWN = ~(MAKE_CHAR | MAKE_BLOCK)

RECEIVE, SEND, CONTINUE = 0xC0502100, 0xC0182101, 1  # seccomp's notifications


def version() -> int:
    """The kernel's Landlock version, or 0."""
    with suppress(OSError):
        return kernel.syscall(CREATE_RULESET, 0, 0, 1) if os.uname().machine in seccomp.MACHINES else 0
    return 0


def restrict(rules: dict[str, int], network: bool, version: int) -> int | None:
    """Confine this process to the rights in `rules`. Returns a descriptor for `answer_connect`, if needed."""
    handled = REFER - 1 | sum(right for right, since in SINCE.items() if version >= since)
    scopes = SCOPE_SOCKETS_AND_SIGNALS if version >= SCOPES_SINCE else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = kernel.syscall(CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules.items():
        try:
            handle = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        if not stat.S_ISDIR(os.fstat(handle).st_mode):
            rights &= EXECUTE | DEVICE
        kernel.syscall(ADD_RULE, ruleset, 1, struct.pack("=Qi", rights & handled, handle), 0)
        os.close(handle)
    kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)
    kernel.drop_capabilities()
    kernel.syscall(RESTRICT_SELF, ruleset, 0)
    guard_connect = not handled & RESOLVE_UNIX and not network
    return seccomp.install(network, guard_truncate=not handled & TRUNCATE, guard_connect=guard_connect)


def answer_connect(gate: int, folder: str) -> None:
    """Let a job connect to its own Unix sockets only, on kernels whose Landlock cannot.

    Refusing Unix sockets altogether would break multiprocessing's managers and torch's data loaders.
    """
    poll = select.poll()
    poll.register(gate, select.POLLIN)
    if not any(events & select.POLLIN for _, events in poll.poll(0)):  # the job has ended
        return
    notice = bytearray(80)
    with suppress(FileNotFoundError, InterruptedError):  # the call was interrupted meanwhile
        fcntl.ioctl(gate, RECEIVE, notice)
        key, pid, address, size = struct.unpack_from("=QI28xQI", notice)
        verdict = (0, CONTINUE) if _is_own_socket(pid, address, size, folder) else (-errno.EACCES, 0)
        fcntl.ioctl(gate, SEND, struct.pack("=QqiI", key, 0, *verdict))


def _is_own_socket(pid: int, address: int, size: int, folder: str) -> bool:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            raw = os.pread(memory.fileno(), min(size, 110), address)
        family, name = struct.unpack_from("H", raw)[0], raw[2:]
        if family != socket.AF_UNIX:
            return False
        if not name.startswith(b"\0"):
            path = os.path.join(f"/proc/{pid}/cwd", os.fsdecode(name.partition(b"\0")[0]))
            return os.path.realpath(path).startswith(folder + "/")
    except (OSError, OverflowError, struct.error):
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
