"""A cache of what is derived from the user's files, built once on each machine and keyed by a digest."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def file_key(path: str) -> str:
    """Return a cache key that changes with a file's path, size or modification time."""
    status = os.stat(path)
    return digest(path, status.st_size, status.st_mtime_ns)


def once(target: Path, make: Callable[[Path], object]) -> Path:
    """Make a file or folder unless it exists. Nobody sees it half made, and only one process makes it."""
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    with open(f"{target}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            shutil.rmtree(partial, ignore_errors=True)
            make(partial)
            partial.rename(target)
    return target
