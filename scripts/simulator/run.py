"""One search in virtual time. It drives Tree and Scheduler as the engine does."""

import heapq
import itertools
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from random import Random

from mars_ray.search.reward import Reward
from mars_ray.search.schedule import Room, Scheduler, Timing
from mars_ray.search.tree import ROOT, Tree
from mars_ray.settings import SearchSettings
from simulator.world import DRAFT_CALLS, Solution, World

HOUR = 3600


@dataclass(frozen=True)
class Setup:
    world: World
    slots: int = 1
    seconds: float = 24 * HOUR
    node_budget: int | None = None
    search: SearchSettings = field(default_factory=SearchSettings)
    tree: type[Tree] = Tree
    scheduler: type[Scheduler] = Scheduler
    limit: float = 4 * HOUR  # L


@dataclass(frozen=True)
class Step:
    seconds: float
    kind: str  # "model", or one of these in a slot: "check", "run", "repair"


class Run:
    def __init__(self, setup: Setup, seed: int) -> None:
        self.setup = setup
        self.tree = setup.tree(setup.search, Reward(True, setup.search.w, setup.limit, baseline=0))
        self.scheduler = setup.scheduler(self.tree)
        self.now, self.nodes, self.free = 0.0, 0, setup.slots
        self.bests = [(0.0, 0.0)]  # time and score; a score is 100 * (1 - loss)
        self.busy: list[tuple[float, float]] = []  # when solutions ran; checks do not count
        self.model_seconds = self.executed_seconds = 0.0
        self._solutions: dict[int, Solution] = {}
        # The k-th child of a solution is the same in every variant, which pairs the runs of a seed.
        self._keys, self._children = {ROOT: seed}, Counter[int]()
        self._order = itertools.count()
        self._events: list[tuple[float, int, bool, Iterator[Step]]] = []
        self._repairs: deque[tuple[Step, Iterator[Step]]] = deque()
        self._others: deque[tuple[Step, Iterator[Step]]] = deque()

    def finish(self, horizon: float | None = None) -> "Run":
        """Run to the end, or look no further than `horizon`."""
        end = horizon or self.setup.seconds
        self._expand()
        while self._events and self._events[0][0] <= end:
            self.now, _, in_slot, steps = heapq.heappop(self._events)
            self.free += in_slot
            self._advance(steps)
            if in_slot:
                self._expand()
            self._fill_slots()
        if self._events:
            self.now = end
        return self

    def best_at(self, time: float) -> float:
        return max(score for when, score in self.bests if when <= time)

    def busy_share(self, start: float, end: float) -> float:
        seconds = sum(max(0, min(b, end) - max(a, start)) for a, b in self.busy)
        return seconds / (self.setup.slots * (end - start))

    @property
    def unexecuted_share(self) -> float:
        """Model time whose solution never started, or was killed at the deadline."""
        return 1 - self.executed_seconds / self.model_seconds

    def _expand(self) -> None:
        setup = self.setup
        room = Room(setup.slots, setup.seconds - self.now, self.nodes, setup.node_budget)
        while choice := self.scheduler.next(room):
            expansion = len(self._keys)
            self._children[choice.parent] += 1
            self._keys[expansion] = hash((self._keys[choice.parent], self._children[choice.parent]))
            self.tree.start(expansion, choice)
            self._advance(self._expansion(expansion, choice.parent))

    def _expansion(self, expansion: int, parent: int) -> Iterator[Step]:
        setup, world, draft = self.setup, self.setup.world, parent == ROOT
        rng = Random(self._keys[expansion])
        solution = world.draft(rng) if draft else world.improve(self._solutions[parent], rng)
        chain = 0.0
        for attempt in range(setup.search.n_d + 1):
            modular = draft and not attempt and setup.search.modular
            writing, check = world.writing(DRAFT_CALLS if modular else 1, rng), world.check * modular
            if modular:
                yield Step(writing * (1 - 1 / DRAFT_CALLS), "model")
                yield Step(check, "check")
            yield Step(writing / DRAFT_CALLS if modular else writing, "model")
            buggy = world.is_buggy(draft, attempt, rng)
            seconds = min(solution.seconds * (rng.random() if buggy else 1), setup.limit)
            yield Step(seconds, "repair" if attempt else "run")
            self.nodes += 1
            self.executed_seconds += writing
            self.scheduler.observe(Timing(draft and not attempt, writing, seconds + check))
            if seconds == setup.limit:
                solution = replace(solution, seconds=solution.seconds / 2)
            elif not buggy:
                self._succeed(expansion, solution)
                return
            chain += seconds
            owed = self.nodes + self.tree.in_flight
            if chain >= 2 * setup.limit or owed > (setup.node_budget or owed):
                break
        self.tree.fail(expansion)

    def _succeed(self, expansion: int, solution: Solution) -> None:
        self._solutions[expansion], score = solution, 100 * (1 - solution.loss)
        self.tree.succeed(expansion, score, solution.seconds)
        if score > self.bests[-1][1]:
            self.bests.append((self.now, score))

    def _advance(self, steps: Iterator[Step]) -> None:
        if (step := next(steps, None)) is None:
            return
        if step.kind == "model":
            self.model_seconds += min(step.seconds, self.setup.seconds - self.now)
            heapq.heappush(self._events, (self.now + step.seconds, next(self._order), False, steps))
        else:
            (self._repairs if step.kind == "repair" else self._others).append((step, steps))

    def _fill_slots(self) -> None:
        while self.free and (queue := self._repairs or self._others):
            step, steps = queue.popleft()
            self.free -= 1
            if step.kind != "check":
                self.busy.append((self.now, self.now + step.seconds))
            heapq.heappush(self._events, (self.now + step.seconds, next(self._order), True, steps))
