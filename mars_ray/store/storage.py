"""What the tree actor keeps: the journal, git, and each node's files."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from mars_ray.execution.outputs import remove
from mars_ray.solution.files import Files
from mars_ray.store.events import AnyEvent, Node
from mars_ray.store.folder import Follower, RunFolder, write_atomically
from mars_ray.store.journal import Writer
from mars_ray.store.solutions import Solutions
from mars_ray.store.state import State
from mars_ray.store.summary import write_result, write_tables

TABLES_SHARE = 0.02  # of the actor's time, at most, goes to rewriting the tables of a long run


@dataclass(frozen=True)
class Artifacts:
    """What a node is made of, and what it produced."""

    files: Files
    log: str
    predictions: bytes | None = None
    submission: bytes | None = None
    trained: Path | None = None  # a stage that holds the files that it wrote
    commands: str = ""  # that its author ran, with their output


class Storage(Protocol):
    def replay(self) -> tuple[State, set[str]]:
        """Return the state after every stored event, and those events' keys."""

    def append(self, event: AnyEvent) -> None:
        """Store an event durably, or not at all."""

    def save(self, node: Node, parents: Sequence[Node], artifacts: Artifacts, is_leader: bool) -> str:
        """Store a node's artifacts, and return its commit. Only a leader's trained files are kept."""

    def files(self, node: Node) -> Files: ...

    def log(self, node: Node) -> str: ...

    def write_views(self, state: State, final: bool = False) -> None:
        """Bring what is derived from the state up to date. Costly parts may lag, unless `final`."""

    def close(self) -> None: ...


class FolderStorage:
    """Storage in a run folder. Opening one waits until no other is open."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._journal = Writer(folder.journal)
        self._solutions = Solutions(folder.solutions)
        self._files = lru_cache(64)(self._solutions.files)
        self._tables_due = 0.0

    def replay(self) -> tuple[State, set[str]]:
        follower = Follower(self._folder)
        keys = {event.key for event in follower.read()}
        self._journal.cut(follower.reader.offset)
        self._solutions.tidy(len(follower.state.nodes))
        return follower.state, keys

    def append(self, event: AnyEvent) -> None:
        self._journal.append(event)

    def save(self, node: Node, parents: Sequence[Node], artifacts: Artifacts, is_leader: bool) -> str:
        folder, trained = self._folder, self._folder.trained(node.id)
        # A stage that is gone was moved by this same call, before the actor was restarted.
        was_moved = is_leader and artifacts.trained and not artifacts.trained.exists()
        if not was_moved:
            remove(trained)
        write_atomically(folder.log(node.id), artifacts.log.encode())
        for path, content in (
            (folder.predictions(node.id), artifacts.predictions),
            (folder.node_submission(node.id), artifacts.submission),
            (folder.commands(node.id), artifacts.commands.encode(errors="replace") or None),
        ):
            if content is None:
                path.unlink(missing_ok=True)  # left by a node that was killed before it took this id
            else:
                write_atomically(path, content)
        if is_leader and not trained.exists():
            if artifacts.trained:
                artifacts.trained.rename(trained)
            else:
                trained.mkdir()
        elif artifacts.trained:
            remove(artifacts.trained)
        return self._solutions.commit(node, artifacts.files, [parent.commit for parent in parents])

    def files(self, node: Node) -> Files:
        return self._files(node.commit)

    def log(self, node: Node) -> str:
        return self._folder.read_log(node.id)

    def write_views(self, state: State, final: bool = False) -> None:
        write_result(self._folder, state)
        began = time.monotonic()
        if final or began >= self._tables_due:
            write_tables(self._folder, state)
            self._tables_due = began + (time.monotonic() - began) / TABLES_SHARE

    def close(self) -> None:
        self._solutions.close()
        self._journal.close()
