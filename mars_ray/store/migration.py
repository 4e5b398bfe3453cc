"""Bringing a run folder of an earlier format up to date, before anything is added to it."""

import json
from contextlib import closing, suppress

from mars_ray.store import best
from mars_ray.store.events import FORMAT
from mars_ray.store.folder import Follower, RunFolder, write_atomically
from mars_ray.store.journal import Writer, encode


def is_old(folder: RunFolder) -> bool:
    """Whether an earlier release wrote the journal."""
    return Follower(folder).reader.format != FORMAT


def migrate(folder: RunFolder) -> None:
    """Rewrite an old journal, and keep the original beside it. The caller owns the folder.

    The journal is replaced last, so after a kill this starts again. problem/ migrates the task folder first.
    """
    follower = Follower(folder)
    with closing(Writer(folder.journal)):  # waits for the tree actor of a run that was just killed
        lines = b"".join(map(encode, [follower.state.started, *follower.read()]))
        # Format 1 said which answer best/ held in a file beside it.
        mark, answer = folder.path / ".answer", follower.state.answered
        with suppress(FileNotFoundError):
            source, weights = json.loads(mark.read_bytes())
            if answer and folder.best.is_dir() and (source, dict(weights)) == (answer.source, answer.weights):
                best.label(folder.best, answer)
        write_atomically(folder.path / f"journal.format-{follower.reader.format}.jsonl", folder.journal)
        write_atomically(folder.journal, lines)
        mark.unlink(missing_ok=True)
