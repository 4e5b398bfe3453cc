"""Giving a run a hint. It is apart from api.py so that it starts without Ray."""

import time
from contextlib import suppress
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.loop import hints
from mars_ray.loop.tree_actor import open_tree
from mars_ray.redaction import Redactor
from mars_ray.report.next_steps import resume_command
from mars_ray.report.page import write_report
from mars_ray.store.events import Hinted
from mars_ray.store.folder import RunFolder
from mars_ray.store.migration import is_old

PATIENCE = 3  # seconds, for a live run to take a hint


def hint(run_dir: str | Path, text: str) -> str:
    """Give a live or a stopped run a hint, and return what will come of it, in words."""
    folder = RunFolder(Path(run_dir).expanduser())
    state = folder.load()
    text = Redactor(state.settings.llm.key_variable)(text.strip().encode(errors="replace").decode())
    earlier = [each.text for each in (*state.hints, *(each for _, each in hints.waiting(folder)))]
    if not text:
        raise InputError("The hint is empty.")
    if len(text) > hints.LONGEST or sum(map(len, [text, *earlier])) > hints.ROOM:
        raise InputError(
            f"Every prompt holds the hints, so one may have {hints.LONGEST:,} characters, and all {hints.ROOM:,}."
        )
    posted, deadline = hints.post(folder, Hinted(text=text)), time.monotonic() + PATIENCE
    while (is_live := folder.is_alive()) and posted.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    if not is_live and not is_old(folder):  # in a format-1 run, the hint waits for a resume to migrate it
        with suppress(InputError):  # a resume has just taken the lock, and will record the hint
            _record(folder)
            write_report(folder)
    said = f"Hint {len(earlier) + 1} reaches every later step, and opens one of its own"
    if is_live:
        said += " at once. If the search has no room left for one, a resume does."
    else:
        said += f" when the run goes on: {resume_command(state, str(folder.path))}"
    if state.settings.llm.is_offline:
        said += "\nThe offline author cannot read it. Resume with a language model."
    return said


def _record(folder: RunFolder) -> None:
    """Move the hints of a stopped run from its inbox to its journal."""
    with folder.owned():
        seconds = folder.load().seconds
        with open_tree(folder, lambda: seconds) as tree:
            for path, each in hints.waiting(folder):
                tree.record(each)
                path.unlink()
