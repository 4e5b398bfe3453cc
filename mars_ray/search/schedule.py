"""The scheduling rule: whether to start another expansion now, and where."""

import math
from collections import deque
from dataclasses import dataclass
from statistics import fmean

from mars_ray.search.ranked import RankedUct
from mars_ray.search.tree import ROOT, Choice, Tree

IN_FLIGHT_PER_SLOT = 4  # beyond this, a slow model turns the search into blind, costly sampling
ROUNDS = 5  # a node budget is spent in about this many rounds or more, so that results can guide it
FEW_NODES, LONG_CALL = 20, 120  # with a budget this small, a wasted node costs more than these seconds
EXTRA_DRAFTS = 16  # beyond the slots; more would only repeat the same families
STEP_SHARE = 1 / 3  # of the search's remaining time, after which a conversation must end
WINDOW = 32  # the search drifts toward faster solutions, so only recent times count


@dataclass(frozen=True)
class Room:
    """What the search has to work with at this moment."""

    slots: int
    seconds: float  # until executions must have ended
    nodes: int  # executed so far
    node_budget: int | None = None


@dataclass(frozen=True)
class Timing:
    """What one node cost, without queueing."""

    draft: bool
    writing: float  # seconds away from a slot: model calls and scoring
    running: float  # seconds in one


class Scheduler:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.ranked = tree, RankedUct(tree)
        self.timings: deque[Timing] = deque(maxlen=WINDOW)
        # A draft takes several calls and anything else one, so neither's time predicts the other's.
        self._writing = {draft: deque[float](maxlen=WINDOW) for draft in (True, False)}

    def observe(self, timing: Timing) -> None:
        self.timings.append(timing)
        self._writing[timing.draft].append(timing.writing)

    def next(self, room: Room) -> Choice | None:
        """The next expansion, or None to wait. With nothing in flight, None means that the search is over."""
        in_flight = self.tree.in_flight
        # Each expansion in flight is owed one node.
        if room.node_budget is not None and room.nodes + in_flight >= room.node_budget:
            return None
        if room.seconds <= 0 or in_flight >= self.wanted_in_flight(room.slots, room.node_budget):
            return None
        may_draft = self._may_draft(room)
        if self.tree.settings.rule == "ranked":
            choice = self.ranked.select(room.slots, may_draft or not in_flight)
        else:
            choice = self.tree.select(may_draft or not in_flight)
        if choice is None or self._fits(choice, room):
            return choice
        return self._quick_choice(room, may_draft)

    def wanted_in_flight(self, slots: int, node_budget: int | None = None) -> int:
        """Return how many expansions to keep in flight.

        That is one for each slot, plus those being written meanwhile (Little's law), plus a margin for chance.
        """
        cap = IN_FLIGHT_PER_SLOT * slots
        if node_budget is not None:
            cap = min(cap, max(slots + 1, node_budget // ROUNDS))
        if self.tree.settings.drafts_per_slot > 1 and self.tree.best is None:
            return min(self.tree.settings.max_in_flight or cap, self._most_drafts(slots))
        # Before any timing is known, writing is taken to last as long as running.
        ratio = fmean([t.writing for t in self.timings] or [1]) / max(self._mean_running(unknown=1), 0.01)
        writing = slots * ratio
        return min(self.tree.settings.max_in_flight or cap, slots + math.ceil(writing + math.sqrt(writing)))

    def patience(self, run_time: float, node_budget: int | None) -> float:
        """How long an improvement may wait for a sibling's plan. A twin would waste `run_time`, and a node."""
        if node_budget is not None and node_budget <= FEW_NODES:
            return max(run_time / 2, LONG_CALL)
        return run_time / 2 if self._mean_writing(draft=False) < run_time / 3 else 0

    def _may_draft(self, room: Room) -> bool:
        share_spent = room.node_budget is not None and 3 * len(self.tree.root.children) >= room.node_budget
        return self.tree.drafts_in_flight < self._most_drafts(room.slots) and not share_spent

    def _most_drafts(self, slots: int) -> int:
        """How many drafts may be in flight. Slots idle while the first are written, so more than one each can pay."""
        return max(2, min(self.tree.settings.drafts_per_slot * slots, slots + EXTRA_DRAFTS))

    def _fits(self, choice: Choice, room: Room) -> bool:
        return self._run_time(choice) <= self._time_to_run(choice.parent == ROOT, room)

    def _run_time(self, choice: Choice) -> float:
        return self._mean_running() if choice.parent == ROOT else self.tree.vertices[choice.parent].seconds

    def _time_to_run(self, draft: bool, room: Room) -> float:
        """The time left once an expansion started now is written and has a slot."""
        ahead = max(0, self.tree.in_flight + 1 - room.slots)
        queueing = ahead * self._mean_running() / room.slots
        writing = self._mean_writing(draft)
        # A conversation is cut short, but for its last reply of about four.
        if self.tree.settings.runs_commands:
            writing = min(writing, STEP_SHARE * room.seconds + writing / 4)
        return room.seconds - max(writing, queueing)

    def _quick_choice(self, room: Room, may_draft: bool) -> Choice | None:
        """Near the deadline: the best open node that is quick enough, or else a draft."""
        tree, seconds = self.tree, self._time_to_run(False, room)
        quick = [v for v in tree.vertices.values() if v.seconds <= seconds and tree.is_open(v)]
        if quick:
            return Choice(max(quick, key=lambda vertex: tree.reward.signed(vertex.score)).id)
        # With no answer yet, a draft that may not finish is better than none.
        worth_it = self._fits(Choice(ROOT), room) or tree.best is None
        return Choice(ROOT) if worth_it and (may_draft or not tree.in_flight) else None

    def _mean_writing(self, draft: bool) -> float:
        return fmean(self._writing[draft] or [0])

    def _mean_running(self, unknown: float = 0) -> float:
        return fmean([timing.running for timing in self.timings] or [unknown])
