"""Collects a running job's output."""

import re

MAX_STDOUT = 1 << 16  # bytes kept of stdout
STEP = re.compile(rb"^(progress [^\n]{,300})\n", re.MULTILINE)


class Log:
    """The head and the tail of a job's output, in bounded memory."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head, self._tail, self._stdout = bytearray(), bytearray(), b""
        self._cut = self.printed = 0
        self.step = ""  # the last progress line

    def add(self, data: bytes, is_stdout: bool) -> None:
        self.printed += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - self._half)
        self._cut += excess
        del self._tail[:excess]
        if is_stdout:
            recent = self._stdout + data
            if steps := STEP.findall(recent, max(0, len(self._stdout) - 400)):
                self.step = steps[-1].decode(errors="replace")
            end = len(recent.rstrip())
            self._stdout = recent[max(0, end - MAX_STDOUT) : end] + recent[end:][-MAX_STDOUT:]

    def text(self) -> str:
        gap = f"\n[... {self._cut:,} bytes left out ...]\n".encode() if self._cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def stdout(self) -> str:
        return self._stdout.rstrip().decode(errors="replace")

    def last_line(self) -> str:
        return (self._stdout.rstrip().splitlines() or [b""])[-1].decode(errors="replace").strip()
