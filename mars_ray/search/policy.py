"""The policy: which operator to apply to which parents next, and whether to stop a running job."""

from dataclasses import dataclass
from typing import Protocol

from mars_ray.search.schedule import Room, Scheduler
from mars_ray.search.tree import ROOT


@dataclass(frozen=True)
class Decision:
    operator: str  # a module of mars_ray.operators, or the dotted name of any other
    parents: tuple[int, ...] = ()  # valid expansions. The first carries back-propagation; none is the root.
    dead_end: int | None = None  # the failed chain where the descent ended


@dataclass(frozen=True)
class Running:
    """The latest report of a job that measures a solution."""

    expansion: int
    seconds: float
    line: str  # the last that it printed


class Policy(Protocol):
    """Pure. It is built from the scheduler, which holds the tree, and is built anew after a restart."""

    def next(self, room: Room) -> Decision | None:
        """Return the expansion to start now, or None to wait. With none in flight, None ends the search."""

    def should_stop(self, job: Running) -> str | None:
        """Return why this job should be stopped, which prunes its node, or None to let it run."""


class MarsPolicy:
    """The paper's: draft at the root, improve anywhere else, and let every job run to its end."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    def next(self, room: Room) -> Decision | None:
        if (choice := self.scheduler.next(room)) is None:
            return None
        if choice.parent == ROOT:
            return Decision("draft", dead_end=choice.dead_end)
        return Decision("improve", (choice.parent,))

    def should_stop(self, job: Running) -> str | None:
        return None
