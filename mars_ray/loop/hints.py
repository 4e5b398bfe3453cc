"""The user's hints: the inbox through which they reach a run, and those that a live run knows."""

import asyncio
import difflib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from mars_ray.prompts.rendering import clip
from mars_ray.store.events import AnyEvent, Hinted
from mars_ray.store.folder import RunFolder, write_atomically
from mars_ray.store.state import State

LOOK_EVERY = 0.5  # seconds
LONGEST, ROOM = 8000, 30_000  # characters of one hint and of all, since every prompt holds them


def post(folder: RunFolder, hint: Hinted) -> Path:
    """Leave a hint for the process that owns the run, which alone writes the journal."""
    path = folder.inbox / f"{time.time_ns()}-{hint.key}.json"
    write_atomically(path, hint.model_dump_json().encode())
    return path


def waiting(folder: RunFolder) -> Iterator[tuple[Path, Hinted]]:
    """Yield the hints in the inbox, oldest first. A file is deleted once the journal has its hint."""
    for path in sorted(folder.inbox.glob("[0-9]*.json")):
        try:
            yield path, Hinted.model_validate_json(path.read_bytes())
        except FileNotFoundError:  # the run has just taken it
            continue


def edit_of_description(state: State, description: str) -> Hinted | None:
    """Return a hint with what has changed in the task's description since the run last read it, if anything has."""
    assert state.task is not None
    known = next((hint.description for hint in state.hints[::-1] if hint.description), state.task.goal)
    if not description or description.split() == known.split():
        return None
    changes = list(difflib.unified_diff(known.splitlines(), description.splitlines(), lineterm="", n=1))[2:]
    text = "I have edited the task's description. Lines with + are new, and lines with - no longer hold.\n"
    return Hinted(text=text + clip("\n".join(changes), LONGEST), description=description)


class Hints:
    def __init__(self, state: State) -> None:
        self.texts = [hint.text for hint in state.hints]
        followed = {each.hint for each in state.expansions.values() if each.nodes}
        self.unfollowed = deque(number for number in range(1, len(self.texts) + 1) if number not in followed)
        self.on_new: Callable[[], object] = lambda: None
        self._keys = {hint.key for hint in state.hints}

    async def listen(self, folder: RunFolder, record: Callable[[AnyEvent], Awaitable[None]]) -> None:
        while True:
            for path, hint in waiting(folder):
                if hint.key not in self._keys:
                    await record(hint)
                    self.texts.append(hint.text)
                    self.unfollowed.append(len(self.texts))
                    self.on_new()
                path.unlink()
            await asyncio.sleep(LOOK_EVERY)
