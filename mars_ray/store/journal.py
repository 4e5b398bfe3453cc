"""The journal: an append-only file of events. A line counts once its line end is on disk."""

import fcntl
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from mars_ray.errors import InputError
from mars_ray.store.events import EVENTS, FORMAT, AnyEvent
from mars_ray.store.format_1 import Upgrader

CRC_SIZE = len(',"crc":"00000000"}\n')


def encode(event: AnyEvent) -> bytes:
    return _with_checksum(event.model_dump_json().encode().removesuffix(b"}"))


def _with_checksum(body: bytes) -> bytes:
    """End a line with its checksum. That catches damage which is still valid JSON, such as a changed digit."""
    return body + b',"crc":"%08x"}\n' % zlib.crc32(body)


class Reader:
    """Reads what was added since the last call, so it can follow a live run. Old formats are upgraded."""

    def __init__(self, path: Path) -> None:
        self.path, self.offset, self.line = path, 0, 0
        self.format = FORMAT
        self._upgrade = Upgrader()

    def read(self) -> Iterator[AnyEvent]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # torn by a kill, or still being written
                self.line += 1
                events = self._decode(line)
                self.offset += len(line)
                yield from events

    def damaged(self, what: str) -> InputError:
        return InputError(f"{self.path} is damaged at line {self.line}: {what}.")

    def _decode(self, line: bytes) -> list[AnyEvent]:
        try:
            if self.line == 1:
                self.format = json.loads(line)["format"]
        except (ValueError, KeyError, TypeError):
            raise self.damaged("it does not start a run") from None
        if self.format not in (1, FORMAT):
            raise InputError(
                f"{self.path} has format {self.format}; this release reads up to format {FORMAT}."
            )
        if _with_checksum(line[:-CRC_SIZE]) != line:
            raise self.damaged("its checksum does not match")
        try:
            if self.format == 1:
                return list(map(EVENTS.validate_python, self._upgrade(json.loads(line))))
            return [EVENTS.validate_json(line)]
        except ValidationError as error:
            raise self.damaged(error.errors()[0]["msg"]) from None
        except KeyError as error:
            raise self.damaged(f"it lacks {error}") from None


class Writer:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        # The tree actor of a killed run can outlive its driver by a moment: wait for it to go.
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def cut(self, size: int) -> None:
        """Drop a torn last line."""
        os.ftruncate(self._file, size)

    def append(self, event: AnyEvent) -> None:
        size, line = os.fstat(self._file).st_size, encode(event)
        try:
            while line:
                line = line[os.write(self._file, line) :]
            os.fsync(self._file)
        except OSError:
            self.cut(size)
            raise

    def close(self) -> None:
        os.close(self._file)
