"""The Landlock sandbox: a process gives up its own rights, with no namespace and no privilege."""

import os
import stat
import struct
from contextlib import suppress

from mars_ray.execution import kernel, seccomp
from mars_ray.execution.processes import SHM

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_FILE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5
MAKE_CHAR, MAKE_REG, MAKE_BLOCK = 1 << 6, 1 << 8, 1 << 11
REFER, TRUNCATE, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 16
SINCE = {REFER: 2, TRUNCATE: 3, RESOLVE_UNIX: 9}  # the version that added each later right
SCOPES_SINCE, SCOPE_SOCKETS_AND_SIGNALS = 6, 3

READ = EXECUTE | READ_FILE | READ_DIR
DEVICE = READ_FILE | WRITE_FILE | TRUNCATE
# Without a listing, a job cannot find the random names of the others' files in the machine's /dev/shm.
SHARED = DEVICE | MAKE_REG | REMOVE_FILE
OWN = ~(MAKE_CHAR | MAKE_BLOCK)


def version() -> int:
    """The kernel's Landlock version, or 0."""
    with suppress(OSError):
        return kernel.syscall(CREATE_RULESET, 0, 0, 1) if os.uname().machine in seccomp.MACHINES else 0
    return 0


def restrict(rules: dict[str, int], network: bool, cuda: bool, version: int, gated: bool) -> int:
    """Confine this process to the rights in `rules`. If `gated`, return the gate that the supervisor must answer."""
    handled = REFER - 1 | sum(right for right, since in SINCE.items() if version >= since)
    scopes = SCOPE_SOCKETS_AND_SIGNALS if version >= SCOPES_SINCE else 0
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = kernel.syscall(CREATE_RULESET, attributes, len(attributes), 0)
    # Each process that uses CUDA names a thread by writing in /proc, and no rule can name a future process.
    # Where all of /proc would let root change the kernel's settings, the supervisor steps in instead.
    guard_proc = os.access("/proc/sys/kernel/core_pattern", os.W_OK)
    if cuda and not guard_proc:
        rules = rules | {"/proc": READ | DEVICE}
    if network and not gated:  # such jobs can reach each other anyway
        rules = rules | {SHM: SHARED}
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
    calls = seccomp.protect_files(guard_truncate=not handled & TRUNCATE)
    if not gated:
        connect = seccomp.ALLOW if handled & RESOLVE_UNIX else seccomp.DENY
        return seccomp.install(calls if network else calls + seccomp.close_network(seccomp.DENY, connect))
    calls = seccomp.hold_modes() + calls + seccomp.hold_shared_memory()
    if not network:
        calls += seccomp.close_network(seccomp.HOLD, seccomp.HOLD)
    if cuda and guard_proc:
        calls.append(("openat", seccomp.when(2, (seccomp.FOPEN_TO_WRITE,), seccomp.HOLD)))
    if not handled & REFER:
        calls += [(name, seccomp.always(seccomp.HOLD)) for name in ("rename", "renameat")]
    return seccomp.install(calls, gated=True)
