"""best/ and submission.csv: the answer so far, which is replaced whole or not at all."""

import ctypes
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mars_ray.store.events import Answered
from mars_ray.store.folder import RunFolder, write_atomically

RESERVED = ("input", "submission.csv", "reproduce.py", "members")  # the engine's own names in best/
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def new_stage(folder: RunFolder) -> Path:
    """An empty folder in which to assemble the next best/."""
    folder.staging.mkdir(exist_ok=True)
    stage = Path(tempfile.mkdtemp(dir=folder.staging))
    stage.chmod(folder.path.stat().st_mode)
    return stage


def write_files(root: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def install(
    folder: RunFolder, stage: Path, answer: Answered, submission: bytes | None, patch: bytes | None
) -> None:
    """The mark goes first and comes back last, so that a resume can tell whether all of this happened."""
    _mark(folder).unlink(missing_ok=True)
    for path, content in ((folder.submission, submission), (folder.patch, patch)):
        if content is not None:
            write_atomically(path, content)
    _swap(stage, folder.best)
    write_atomically(_mark(folder), _label(answer))
    shutil.rmtree(stage, ignore_errors=True)


def is_installed(folder: RunFolder, answer: Answered) -> bool:
    return folder.best.is_dir() and _mark(folder).exists() and _mark(folder).read_bytes() == _label(answer)


def _mark(folder: RunFolder) -> Path:
    return folder.path / ".answer"


def _label(answer: Answered) -> bytes:
    return json.dumps([answer.source, sorted(answer.weights.items())]).encode()


def _swap(stage: Path, best: Path) -> None:
    """Leaves the old best/ at `stage`."""
    if not best.exists():
        stage.rename(best)
    elif ctypes.CDLL(None).renameat2(AT_FDCWD, bytes(stage), AT_FDCWD, bytes(best), RENAME_EXCHANGE):
        # Network file systems cannot exchange two folders, so there best/ is absent for an instant.
        old = best.rename(stage.with_suffix(".old"))
        stage.rename(best)
        old.rename(stage)
