"""The caller's end of a supervisor: start a job, collect its output and watch its limits."""

import json
import math
import os
import select
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Literal

from mars_ray.execution import processes, supervisor
from mars_ray.execution.interpreter import ENGINE
from mars_ray.execution.job import Outcome, Progress, SandboxError
from mars_ray.execution.log import Log
from mars_ray.execution.watchdog import Limit, Watchdog

POLL = 0.1  # seconds; ray.cancel cannot interrupt a longer wait
PATIENCE = 30  # seconds for a supervisor to start, or for killed processes to go
GRACE = 60  # seconds for a job to save its work and end, within its time limit
PROGRESS_LINE = 300  # characters
# Stands in for the package, so that nothing but the supervisor's own files is imported.
START = """
import sys, types
sys.modules["mars_ray"] = types.ModuleType("mars_ray")
sys.modules["mars_ray"].__path__ = [sys.argv[1]]
from mars_ray.execution.supervisor import main
main()
"""


class Launcher:
    """Runs one job at a time."""

    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        weakref.finalize(self, self._channel.close)
        self._channel.settimeout(PATIENCE)
        with theirs:
            subprocess.run(
                [sys.executable, "-I", "-S", "-c", START, ENGINE],
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                cwd="/",
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self.pid = int(supervisor.read_line(self._channel))

    def is_alive(self) -> bool:
        poll = select.poll()
        poll.register(self._channel, select.POLLIN)
        return not poll.poll(0)

    def close(self) -> None:
        """Hang up, which kills the job, and wait until it has gone."""
        with self._channel, suppress(OSError):
            self._channel.settimeout(2)
            self._channel.shutdown(socket.SHUT_WR)
            self._channel.recv(4096)

    def run(
        self,
        request: dict[str, Any],
        watchdog: Watchdog,
        log: Log,
        keep_going: Callable[[Progress], bool] | None,
        asked_to_end: Callable[[], bool] | None,
    ) -> Outcome:
        with ExitStack() as stack:
            stdout, stderr = self._start(request, stack)
            poll = select.poll()
            for descriptor in (stdout, stderr, self._channel.fileno()):
                poll.register(descriptor, select.POLLIN)
            reason: Limit | Literal["stopped"] | None = None  # why the job is being killed
            began = reported = killed = time.monotonic()
            grace_ends = math.inf  # for a job that has been asked to end
            while True:
                wait = POLL if reason else min(watchdog.wait(), reported + POLL - time.monotonic())
                events = dict(poll.poll(1000 * max(0.0, wait)))
                streams = [stream for stream in (stdout, stderr) if stream in events]
                for stream in streams:
                    if data := os.read(stream, 1 << 16):
                        log.add(data, is_stdout=stream == stdout)
                    else:
                        poll.unregister(stream)
                if self._channel.fileno() in events:
                    break
                if reason:
                    if time.monotonic() > killed + PATIENCE:
                        raise SandboxError("the job's processes did not end when they were killed")
                    continue
                reason = watchdog.broken_limit()
                if not reason and time.monotonic() >= reported + POLL:
                    reported = time.monotonic()
                    progress = Progress(
                        reported - began, log.last_line()[:PROGRESS_LINE], log.step, log.printed
                    )
                    if (keep_going and not keep_going(progress)) or reported > grace_ends:
                        reason = "stopped"
                    elif asked_to_end and grace_ends == math.inf and asked_to_end():
                        grace_ends = reported + GRACE
                        watchdog.terminate()
                if reason:
                    killed = time.monotonic()
                    self._channel.sendall(supervisor.STOP)
            try:
                reply = json.loads(supervisor.read_line(self._channel))
            except ConnectionError:
                processes.kill(watchdog.tree)
                raise SandboxError("the job's supervisor was killed") from None
            for stream in (stdout, stderr):
                with suppress(BlockingIOError):
                    while data := os.read(stream, 1 << 16):
                        log.add(data, is_stdout=stream == stdout)
        end = reason or reply["end"]
        if end == "exited" and reply["seconds"] is None:
            raise SandboxError(f"the sandbox did not start: {log.text().strip()[-500:]}")
        if end == "exited" and watchdog.disk_left() < 0:
            end = "disk"
        if end in ("exited", "time") and grace_ends < math.inf:
            end = "stopped"
        started = reply["ended"] - (reply["seconds"] or 0.0)
        return Outcome(
            end=end,
            exit_code=reply["exit_code"],
            log=log.text(),
            last_line=log.last_line(),
            started=started,
            ended=reply["ended"],
            stdout=log.stdout(),
            hung=end == "time" and watchdog.has_hung(),
        )

    def _start(self, request: dict[str, Any], stack: ExitStack) -> list[int]:
        """Send a job to the supervisor, and return the pipes of its stdout and stderr."""
        readers, writers = [], []
        with ExitStack() as sent:
            for _ in ("stdout", "stderr"):
                reader, writer = os.pipe()
                stack.callback(os.close, reader)
                sent.callback(os.close, writer)
                os.set_blocking(reader, False)
                readers.append(reader)
                writers.append(writer)
            socket.send_fds(self._channel, [b"j"], writers)
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        return readers
