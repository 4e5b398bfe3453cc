"""The seam between the engine and the sandbox: what to run, and what came of it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Job:
    files: Mapping[str, str | bytes]  # written into the job's own folder
    command: tuple[str, ...]  # run in that folder; `python` on its PATH is the solutions' interpreter
    seconds: float
    links: Mapping[str, Path] = field(default_factory=dict)  # name in the folder -> read-only file or folder
    symlinks: Mapping[str, str] = field(default_factory=dict)  # name in the folder -> another, or "."
    executable: frozenset[str] = frozenset()  # which of the files get the x bit
    threads: int = 1
    memory: int | None = None  # bytes
    disk: int | None = None  # bytes, in place of execution.disk
    gpu_ids: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them on this machine
    site: Path | None = None  # installed packages, read-only
    hub_cache: Path | None = None  # fetched Hugging Face models, read-only


def link_text(name: str, target: str) -> str:
    """The content of a relative symlink from one name in a folder to another. ValueError if it would leave."""
    if target.startswith("/") or ".." in target.split("/"):
        raise ValueError(f"the link {name!r} leads out of its folder, to {target!r}")
    return os.path.relpath(f"/{target}", os.path.dirname(f"/{name}"))


@dataclass(frozen=True)
class Progress:
    """How far a running job has come."""

    seconds: float  # since it started
    line: str  # the last line of stdout that is not blank, cut to 300 characters
    step: str = ""  # likewise, the last that starts with "progress "
    printed: int = 0  # bytes of output


@dataclass(frozen=True)
class Outcome:
    end: Literal["exited", "time", "memory", "disk", "stopped"]
    exit_code: int  # 128 + n after signal n
    log: str  # stdout and stderr; past execution.log, the head and the tail
    last_line: str  # the last line of stdout that is not blank
    started: float  # `ended` less the duration of the job's process, which a clock change cannot alter
    ended: float  # Unix seconds
    stdout: str = ""  # its last 64 kB
    hung: bool = False  # it timed out with several processes, all waiting


class SandboxError(Exception):
    """The machine failed, not the job: the sandbox did not start, or the disk is full."""
