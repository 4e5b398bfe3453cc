"""Runs a command as another kind of machine would: `python imitation.py TRAIT,TRAIT COMMAND...`.

The limits are real: seccomp filters, namespaces, mounts and lost capabilities, which the command inherits.
It needs root on x86-64, and gcc for an old Landlock. No code of mars_ray is used.
"""

import ctypes
import errno
import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile

MACHINES = {
    # Docker, Kubernetes and RunPod, on Ubuntu 22.04's kernel and on a recent one.
    "docker": "no-namespaces,docker-root,small-shm,landlock-1",
    "new-docker": "no-namespaces,docker-root,small-shm",
    # MLE-bench's default. A masked /proc makes the kernel refuse a new one, as sysbox does.
    "sysbox": "masked-proc,docker-root,listener,landlock-1",
    "gvisor": "no-landlock,no-seccomp-flags,no-bubblewrap-network,docker-root",
    "hpc": "no-landlock,no-network-namespaces,docker-root",
    "bare": "no-namespaces,docker-root,listener,small-shm,landlock-1",
    "closed": "no-namespaces,docker-root,no-landlock",
}
MOUNT, CLONE, CLONE3, UNSHARE, SECCOMP, ACCT, LANDLOCK = 165, 56, 435, 272, 317, 163, 444
NEW_MOUNTS, NEW_NETWORK, NEW_ANYTHING = 0x20000, 0x40000000, 0x7E020000
DOCKER_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}
# A trait's calls: the number, which argument must have one of which bits, and the error.
FAILING = {
    "no-namespaces": [
        (CLONE, 0, NEW_ANYTHING, errno.EPERM),
        (UNSHARE, 0, NEW_ANYTHING, errno.EPERM),
        (CLONE3, None, 0, errno.ENOSYS),
        (MOUNT, None, 0, errno.EPERM),
    ],
    "no-network-namespaces": [(CLONE, 0, NEW_NETWORK, errno.ENOSPC), (UNSHARE, 0, NEW_NETWORK, errno.ENOSPC)],
    "no-bubblewrap-network": [(CLONE, 0, NEW_NETWORK, errno.EEXIST)],
    "no-landlock": [(LANDLOCK, None, 0, errno.ENOSYS)],
    "no-seccomp-flags": [(SECCOMP, 1, 4 | 8, errno.EINVAL)],
}
# A kernel honours every earlier version of Landlock, so it is enough to report one.
OLD_LANDLOCK = """
#include <errno.h>
long syscall(long n, long a, long b, long c, long d, long e, long f) {
    if (n == 444 && c == 1) return VERSION;
    register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;
    asm volatile("syscall" : "+a"(n) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return n < 0 && n > -4096 ? (errno = -n, -1) : n;
}
"""
libc = ctypes.CDLL(None, use_errno=True)


def on(machine):
    """A command prefix. It skips the test where the imitation cannot be set up."""
    import pytest

    if os.geteuid() or os.uname().machine != "x86_64" or not all(map(shutil.which, ("gcc", "bwrap"))):
        pytest.skip("imitating a machine needs root on x86-64, gcc and bubblewrap")
    if libc.syscall(LANDLOCK, 0, 0, 1) < 1 or subprocess.call(["unshare", "--mount", "--net", "true"]):
        pytest.skip("imitating a machine needs Landlock and namespaces")
    return [sys.executable, "-I", "-S", __file__, MACHINES.get(machine, machine)]


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def add_filter(call, argument, bits, verdict, flags=0):
    test = [] if argument is None else [(0x20, 0, 0, 16 + 8 * argument), (0x45, 0, 1, bits)]
    steps = [
        (0x20, 0, 0, 0),
        (0x15, 0, len(test) + 1, call),
        *test,
        (6, 0, 0, verdict),
        (6, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    return checked(libc.syscall(SECCOMP, 1, flags, struct.pack("HP", len(steps), ctypes.addressof(code))))


def main(traits, command, folder):
    checked(libc.unshare(NEW_MOUNTS))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    if "small-shm" in traits:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "shm", "/dev/shm"], check=True)
    if "masked-proc" in traits:
        subprocess.run(["mount", "--bind", os.devnull, "/proc/cmdline"], check=True)
    if "listener" in traits:  # this process keeps it, while the command runs as its child
        add_filter(ACCT, None, 0, 0x7FC00000, flags=8)
    for trait in traits:
        for call, argument, bits, error in FAILING.get(trait, ()):
            add_filter(call, argument, bits, 0x50000 | error)
        if trait.startswith("landlock-"):
            os.chmod(folder, 0o755)
            build = [
                "gcc",
                "-shared",
                "-fPIC",
                f"-DVERSION={trait[9:]}",
                "-xc",
                "-",
                "-o",
                f"{folder}/old.so",
            ]
            subprocess.run(build, input=OLD_LANDLOCK, text=True, check=True)
            os.environ["LD_PRELOAD"] = f"{folder}/old.so"
    for capability in set(range(41)) - DOCKER_CAPABILITIES if "docker-root" in traits else ():
        libc.prctl(24, capability, 0, 0, 0)  # from the bounding set
    with subprocess.Popen(command) as child:
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    return child.returncode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(sys.argv[1].split(","), sys.argv[2:], folder))
