"""A small process that runs one job at a time, and leaves none of its processes alive.

It adopts the job's orphans (it is a subreaper) and kills them all when the job's first process exits, when
time is up, or when its caller hangs up or dies. It is reused, so a job costs a fork, not a Python start.
It runs without site-packages: this file and those that it imports use the standard library alone.
"""

import json
import os
import resource
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from mars_ray.execution import kernel, landlock, processes, seccomp
from mars_ray.execution.gate import Gate

STOP = b"x"
READY = 3
# Tells a sandbox that failed to start from a job that failed.
LAUNCH = ("/bin/sh", "-c", f'printf . >&{READY} && exec "$@" {READY}>&-', "sh")


def main() -> None:
    # Ray kills an exiting worker's children and process group, so be neither.
    if os.fork():
        os._exit(0)
    os.setsid()
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.siginterrupt(signal.SIGCHLD, False)  # or a held call could go unanswered
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    caller = socket.socket(fileno=0)
    with suppress(ConnectionError):
        caller.sendall(b"%d\n" % os.getpid())
        while True:
            mark, streams, _, _ = socket.recv_fds(caller, 1, 2)
            if not mark:
                return
            if mark != STOP:  # which can arrive just after the job ended by itself
                request = json.loads(read_line(caller))
                caller.sendall(json.dumps(supervise(request, streams, caller, wakeup)).encode() + b"\n")


def read_line(channel: socket.socket) -> bytes:
    """Read one line and nothing after it."""
    line = b""
    while not line.endswith(b"\n"):
        if not (waiting := channel.recv(1 << 16, socket.MSG_PEEK)):
            raise ConnectionResetError("the other process has gone")
        line += channel.recv(waiting.find(b"\n") + 1 or len(waiting))
    return line


def supervise(request: dict[str, Any], streams: list[int], caller: socket.socket, wakeup: int) -> object:
    """Run one job, kill whatever it leaves running, and return the reply for the caller."""
    ours, theirs = socket.socketpair()
    deadline = time.monotonic() + request["seconds"]
    shared_before = processes.shared_files()
    if not (child := os.fork()):
        become_job(request, streams, theirs)
    for descriptor in (*streams, theirs.detach()):
        os.close(descriptor)
    started, status, end = None, None, "exited"
    gate: Gate | None = None
    watched = [ours.fileno(), caller.fileno(), wakeup]
    try:
        while status is None and end == "exited":
            ready = select.select(watched, [], [], max(0, deadline - time.monotonic()))[0]
            if ours.fileno() in ready:
                mark, passed, _, _ = socket.recv_fds(ours, 1, 1)
                if passed:
                    gate = Gate(passed[0], request["folder"])
                    watched.append(gate.descriptor)
                else:
                    watched.remove(ours.fileno())
                    started = time.monotonic() if mark else None
            elif wakeup in ready:
                os.read(wakeup, 4096)
                status = reap().get(child)
            elif caller.fileno() in ready:
                end = "stopped"  # at a limit that the caller watches, or because it has gone
            elif time.monotonic() >= deadline:
                end = "time"
            elif gate and gate.descriptor in ready:
                gate.answer()
        ended = time.time()
        seconds = None if started is None else time.monotonic() - started
    finally:
        kill_all(shared_before)
        if request["alias"]:  # TMPDIR's short name, which a killed caller cannot remove
            with suppress(OSError):
                os.unlink(request["alias"])
        ours.close()
        if gate:
            gate.close()
    code = -signal.SIGKILL if status is None else os.waitstatus_to_exitcode(status)
    return {"end": end, "exit_code": code if code >= 0 else 128 - code, "seconds": seconds, "ended": ended}


def become_job(request: dict[str, Any], streams: list[int], supervisor: socket.socket) -> NoReturn:
    """Confine this forked child, and replace it with the job's command."""
    try:
        signal.set_wakeup_fd(-1)
        for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), *streams, supervisor.fileno()]):
            os.dup2(source, target)
        os.setsid()
        os.chdir(request["folder"])
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # the machine's own limit is lower
            resource.setrlimit(resource.RLIMIT_FSIZE, (request["file_size"], request["file_size"]))
        # Should the machine run out of memory, the kernel picks a job and not the engine.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
        if request["landlock"]:
            gate = landlock.restrict(**request["landlock"])
            if request["landlock"]["gated"]:
                socket.send_fds(supervisor, [b"g"], [gate])
        elif request["network"] == "supervisor":
            kernel.leave_network()
        elif request["network"] == "filter":  # abstract Unix sockets would still lead out
            seccomp.install(seccomp.close_network(seccomp.DENY, seccomp.DENY))
        kernel.prctl(kernel.SET_PDEATHSIG, signal.SIGKILL)
        os.closerange(READY + 1, 1024)
        command = [*request["wrapper"], *LAUNCH, *request["command"]]
        os.execve(command[0], command, request["environment"])
    except BaseException as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(126)


def reap() -> dict[int, int]:
    statuses = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    return statuses


def kill_all(shared_before: dict[int, str]) -> None:
    tree = processes.descendants(os.getpid())
    # A killed job cannot remove its own files from /dev/shm, where they would hold memory for ever.
    new = {inode: path for inode, path in processes.shared_files().items() if inode not in shared_before}
    leftovers = [new[inode] for inode in new.keys() & processes.mapped_shared_files(tree)] if new else []
    with suppress(ChildProcessError):
        while True:
            processes.kill(tree)
            os.waitpid(-1, 0 if tree else os.WNOHANG)
            reap()
            tree = processes.descendants(os.getpid())
    for path in leftovers:
        with suppress(OSError):
            os.unlink(path)
