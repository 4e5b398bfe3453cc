"""The supervisor's answers to the calls that a job's seccomp filter holds, where Landlock cannot decide.

With no namespace, the gate gives a job its own shared memory and its own loopback ports.
"""

import errno
import fcntl
import os
import re
import select
import struct
from contextlib import ExitStack, suppress

from mars_ray.execution import seccomp, sockets
from mars_ray.execution.processes import SHM

RECEIVE, SEND, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
THREAD_NAME = re.compile(r"/proc/(self|\d+)/task/\d+/comm")
LONGEST_PATH = 4096


class Call:
    """A system call that waits for the supervisor's answer: a seccomp user notification."""

    def __init__(self, gate: int) -> None:
        fcntl.ioctl(gate, RECEIVE, notice := bytearray(80))
        self._gate = gate
        self.key, self.pid, number = struct.unpack_from("=QI4xi", notice)
        self.name = next(name for name in seccomp.NUMBERS if seccomp.number(name) == number)
        self.arguments: tuple[int, ...] = struct.unpack_from("=6Q", notice, 32)

    def read(self, index: int, size: int) -> bytes:
        """Return what an argument points to."""
        with suppress(OSError, OverflowError), open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, self.arguments[index])
        return b""

    def path(self, index: int) -> str:
        return os.fsdecode(self.read(index, LONGEST_PATH).partition(b"\0")[0])

    def resolved_path(self, index: int) -> str:
        """Return a path argument as the supervisor can open it, from the caller's working folder or its dirfd."""
        start = self.arguments[index - 1] & 0xFFFFFFFF if self.name.endswith("at") else seccomp.CURRENT_FOLDER
        base = "cwd" if start == seccomp.CURRENT_FOLDER else f"fd/{start}"
        return os.path.join(f"/proc/{self.pid}/{base}", self.path(index).rstrip("/"))

    def give(self, descriptor: int, flags: int) -> int:
        """Move an open file to the caller, and return its number there."""
        try:
            request = struct.pack("=Q4I", self.key, 0, descriptor, 0, flags & os.O_CLOEXEC)
            return int(fcntl.ioctl(self._gate, ADD_DESCRIPTOR, bytearray(request)))
        finally:
            os.close(descriptor)


class Gate:
    """Answers the held system calls of one job, from the seccomp listener's descriptor."""

    def __init__(self, descriptor: int, folder: str) -> None:
        self.descriptor, self._folder = descriptor, folder
        # The job's /dev/shm. These files are in no folder, so a container's 64 MB does not limit them.
        self._shared: dict[str, int] = {}

    def close(self) -> None:
        for descriptor in (self.descriptor, *self._shared.values()):
            os.close(descriptor)

    def answer(self) -> None:
        poll = select.poll()
        poll.register(self.descriptor, select.POLLIN)
        if not any(events & select.POLLIN for _, events in poll.poll(0)):  # the job has ended
            return
        with suppress(FileNotFoundError):  # the call was interrupted meanwhile
            call = Call(self.descriptor)
            try:
                result = self._carry_out(call)
                verdict = (0, 0, 1) if result is None else (result, 0, 0)
            except OSError as error:
                verdict = 0, -(error.errno or errno.EACCES), 0
            fcntl.ioctl(self.descriptor, SEND, struct.pack("=QqiI", call.key, *verdict))

    def _carry_out(self, call: Call) -> int | None:
        """Return a call's result or raise its OSError. None lets the kernel, and so Landlock, go on with it."""
        # In the calls that end in "at", each path follows the folder that it starts from.
        first, second = (1, 3) if call.name.endswith("at") else (0, 1)
        match call.name.removesuffix("at"):
            case "socket":
                family, kind, protocol = (argument & 0xFFFFFFFF for argument in call.arguments[:3])
                return call.give(sockets.on_loopback(family, kind, protocol), kind)
            case "connect":
                if not sockets.is_own(call.pid, call.read(1, min(call.arguments[2], 110)), self._folder):
                    raise OSError(errno.ECONNREFUSED, "")
                return None
            case "open":
                return self._open(call, call.path(first), call.arguments[2])
            case "link" if (old := call.path(first)) in self._shared:
                if os.path.dirname(new := call.path(second)) != SHM or new in self._shared:
                    raise OSError(errno.EEXIST if new in self._shared else errno.EXDEV, "")
                self._shared[new] = os.dup(self._shared[old])
                return 0
            case "unlink" if (path := call.path(first)) in self._shared:
                os.close(self._shared.pop(path))
                return 0
            case "rename":
                return self._rename(call, first, second)
            case "chmod" | "fchmod":
                by_number = f"/proc/{call.pid}/fd/{call.arguments[0] & 0xFFFFFFFF}"
                target = by_number if call.name == "fchmod" else call.resolved_path(first)
                self._chmod(target, call.arguments[first + 1])
                return 0
        return None

    def _open(self, call: Call, path: str, flags: int) -> int | None:
        # CUDA does not start unless it can open this. The name need not arrive.
        if THREAD_NAME.fullmatch(path):
            return call.give(os.open(os.devnull, os.O_RDWR), flags)
        if os.path.dirname(path) != SHM or flags & os.O_ACCMODE == os.O_WRONLY:
            return None
        if path in self._shared:
            if flags & os.O_CREAT and flags & os.O_EXCL:
                raise OSError(errno.EEXIST, "")
            how = flags & (os.O_ACCMODE | os.O_TRUNC)
            return call.give(os.open(f"/proc/self/fd/{self._shared[path]}", how), flags)
        if not flags & os.O_CREAT:
            raise OSError(errno.ENOENT, "")
        with open(os.memfd_create("shared"), "rb") as file:
            number = call.give(os.open(f"/proc/self/fd/{file.fileno()}", flags & os.O_ACCMODE), flags)
            self._shared[path] = os.dup(file.fileno())
        return number

    def _is_inside(self, descriptor: int) -> bool:
        return (os.readlink(f"/proc/self/fd/{descriptor}") + "/").startswith(self._folder + "/")

    def _chmod(self, path: str, mode: int) -> None:
        """Change the mode of one of the job's own files. For any other do nothing, since inputs are the user's."""
        # The job's own /dev/shm is not there for the supervisor.
        with ExitStack() as stack, suppress(FileNotFoundError):
            stack.callback(os.close, file := os.open(path, os.O_PATH))
            if self._is_inside(file):
                os.chmod(f"/proc/self/fd/{file}", mode & 0o777)

    def _rename(self, call: Call, *indexes: int) -> int | None:
        """Rename within the job's folder. Landlock 1 refuses that across folders, and Triton's cache needs it."""
        places = []
        with ExitStack() as stack:
            for index in indexes:
                parent, name = os.path.split(call.resolved_path(index))
                stack.callback(os.close, folder := os.open(parent, os.O_PATH | os.O_DIRECTORY))
                if not self._is_inside(folder):
                    return None
                places.append((folder, name))
            (old_folder, old), (new_folder, new) = places
            os.rename(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder)
        return 0
