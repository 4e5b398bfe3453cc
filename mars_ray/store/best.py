"""best/: the answer so far, which is replaced whole or not at all."""

import ctypes
import shutil
from pathlib import Path

from mars_ray.store.events import Answered
from mars_ray.store.folder import RunFolder, write_atomically

LABEL = ".answer.json"  # in best/, so that one rename replaces the answer and the record of which it is
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def installed(folder: RunFolder) -> Answered | None:
    """Return the answer that best/ holds."""
    try:
        return Answered.model_validate_json((folder.best / LABEL).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def label(best: Path, answer: Answered) -> None:
    write_atomically(best / LABEL, answer.model_dump_json(exclude={"key", "time", "elapsed"}).encode())


def install(folder: RunFolder, stage: Path, answer: Answered) -> None:
    """Make `stage` the new best/."""
    label(stage, answer)
    _swap(stage, folder.best)
    shutil.rmtree(stage, ignore_errors=True)


def _swap(stage: Path, best: Path) -> None:
    """Exchange the two folders, leaving the old best/ at `stage`."""
    if not best.exists():
        stage.rename(best)
    elif ctypes.CDLL(None).renameat2(AT_FDCWD, bytes(stage), AT_FDCWD, bytes(best), RENAME_EXCHANGE):
        # Network file systems cannot exchange two folders, so there best/ is absent for an instant.
        old = best.rename(stage.with_suffix(".old"))
        stage.rename(best)
        old.rename(stage)
