"""The policy: which operator to apply to which parents next, and whether to stop a running job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from mars_ray.search.merging import partner_for
from mars_ray.search.schedule import Room, Scheduler
from mars_ray.search.stopping import Sample, reason_to_stop
from mars_ray.search.tree import ROOT


@dataclass(frozen=True)
class Decision:
    operator: str  # a module of mars_ray.operators, or the dotted name of any other
    parents: tuple[int, ...] = ()  # valid expansions. The first carries back-propagation; none is the root.
    dead_end: int | None = None  # the failed chain where the descent ended


@dataclass(frozen=True)
class Running:
    """The latest report of a job that runs a solution."""

    expansion: int | None  # None where it makes no node
    seconds: float
    line: str  # the last that it printed
    limit: float  # on its seconds
    samples: Sequence[Sample]  # every report of its present command


class Policy(Protocol):
    """Decides what the search does next. It does no I/O, and is built anew from the scheduler after a restart."""

    def next(self, room: Room) -> Decision | None:
        """Return the expansion to start now, or None to wait. With none in flight, None ends the search."""

    def should_stop(self, job: Running) -> str | None:
        """Return why this job should be stopped, which prunes its node, or None to let it run."""


class MarsPolicy:
    """The paper's policy: draft at the root, improve anywhere else, and let every job run to its end."""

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


class ExtendedPolicy(MarsPolicy):
    """Also merges, by search.merge_share, and stops hopeless jobs, with search.prune. Without those, the paper's."""

    def next(self, room: Room) -> Decision | None:
        tree, decision = self.scheduler.tree, super().next(room)
        is_due = tree.merges + 1 <= tree.settings.merge_share * len(tree.ranking)
        if is_due and decision and decision.parents:
            first = tree.vertices[decision.parents[0]]
            if partner := partner_for(tree, first):
                return Decision("merge", (first.id, partner.id))
        return decision

    def should_stop(self, job: Running) -> str | None:
        return reason_to_stop(job.samples, job.limit) if self.scheduler.tree.settings.prune else None
