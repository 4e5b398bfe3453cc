"""The search tree: selection by UCT with virtual loss, and back-propagation.

A vertex is an expansion: a draft or an improvement, with the chain of repairs that follows it. The nodes
of a chain have one child each and share one result, so descending through them would decide nothing.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mars_ray.search.reward import Reward
from mars_ray.settings import SearchSettings

ROOT = 0


@dataclass(frozen=True)
class Choice:
    parent: int  # the expansion whose valid node to improve, or ROOT to draft
    dead_end: int | None = None  # the failed chain where the descent ended
    partners: tuple[int, ...] = ()  # a merge's other parents


@dataclass(slots=True, eq=False)
class Vertex:
    id: int
    parent: "Vertex | None" = field(repr=False)
    children: list["Vertex"] = field(default_factory=list, repr=False)
    # Its other parents, and the nodes that a child of its own has set out to merge with it.
    partners: list["Vertex"] = field(default_factory=list, repr=False)
    status: Literal["in_flight", "valid", "failed"] = "in_flight"
    score: float = math.nan
    seconds: float = math.nan
    # The rest are sums over the subtree.
    visits: int = 0
    virtual: int = 0  # expansions in flight: visits of reward 0 until they report
    efficiency: float = 0.0  # these three are the sums of Reward.terms
    raw: float = 0.0
    clipped: float = 0.0
    open: int = 0  # valid nodes with fewer than n_i children
    failed: int = 0

    def path(self) -> Iterator["Vertex"]:
        """Yield this vertex, then each ancestor up to the root."""
        vertex: Vertex | None = self
        while vertex is not None:
            yield vertex
            vertex = vertex.parent

    def common_ancestor(self, other: "Vertex") -> "Vertex":
        line = set(self.path())
        return next(step for step in other.path() if step in line)


class Tree:
    def __init__(self, settings: SearchSettings, reward: Reward) -> None:
        self.settings, self.reward = settings, reward
        self.root = Vertex(ROOT, None)
        self.vertices = {ROOT: self.root}
        self.best: Vertex | None = None
        self.stalled = 0  # valid nodes and dropped expansions since the last new best, or the last draft
        self.drafts_in_flight = self.merges = 0
        self.ranking: list[Vertex] = []  # the valid ones, best first
        self.branch_ranking: list[Vertex] = []  # of those, the best of each draft's branch
        self._branch_best: dict[Vertex, Vertex] = {}
        # The root gains a child at every stall, so its children's sums are mirrored for numpy to rank.
        self._rows: dict[Vertex, int] = {}
        self._drafts: list[Vertex] = []
        self._table = np.zeros((6, 64))

    @property
    def in_flight(self) -> int:
        return self.root.virtual

    def q(self, vertex: Vertex) -> float:
        """The mean reward below a vertex, with work in flight counted as 0."""
        total = self.reward.total(vertex.efficiency, vertex.raw, vertex.clipped)
        return total / self._count(vertex)

    def rank(self, vertex: Vertex) -> int:
        """1 for the best valid node. Equal scores have equal ranks."""
        return 1 + bisect_left(self.ranking, self._order(vertex), key=self._order)

    def uct(self, parent: Vertex, child: Vertex) -> float:
        """Q + c * sqrt(ln N(parent) / N(child))."""
        bonus = math.sqrt(math.log(parent.visits + parent.virtual) / self._count(child))
        return self.q(child) + self.settings.c * bonus

    def is_open(self, vertex: Vertex) -> bool:
        roomy = self.settings.rule == "greedy" or len(vertex.children) < self.settings.n_i
        return vertex.status == "valid" and roomy

    def select(self, may_draft: bool) -> Choice | None:
        """Descend to the first node that is not fully expanded. None means: wait for a result."""
        draft = Choice(ROOT) if may_draft else None
        if self.settings.rule == "greedy":
            return Choice(self.best.id) if self.best else draft
        stalled = may_draft and self.stalled >= self.settings.n_s
        if stalled or not _is_selectable(self.root, may_draft):
            return draft
        vertex = self._best_draft(may_draft)
        while not self.is_open(vertex):
            if vertex.status == "failed":
                return Choice(ROOT, dead_end=vertex.id)
            parent = vertex
            children = [child for child in parent.children if _is_selectable(child, may_draft)]
            vertex = max(children, key=lambda child: self.uct(parent, child))
        return Choice(vertex.id)

    def start(self, expansion: int, choice: Choice) -> None:
        if choice.dead_end is not None:
            # Without this visit the chain's bonus would grow for ever, and every descent would end there.
            self._propagate(self.vertices[choice.dead_end], visits=1)
        parent = self.vertices[choice.parent]
        vertex = self.vertices[expansion] = Vertex(expansion, parent)
        if choice.partners:
            vertex.partners = [self.vertices[partner] for partner in choice.partners]
            parent.partners += vertex.partners
            self.merges += 1
        was_open = self.is_open(parent)
        parent.children.append(vertex)
        if parent is self.root:
            self.stalled = 0
            self.drafts_in_flight += 1
        self._propagate(vertex, virtual=1)
        if was_open and not self.is_open(parent):
            self._propagate(parent, open=-1)

    def succeed(self, expansion: int, score: float, seconds: float) -> None:
        vertex = self._finish(expansion)
        vertex.status, vertex.score, vertex.seconds = "valid", score, seconds
        self.stalled += 1
        if self.reward.observe(score):
            self.best, self.stalled = vertex, 0
        self._propagate(vertex, visits=1, virtual=-1, open=1, terms=self.reward.terms(score, seconds))
        insort(self.ranking, vertex, key=self._order)
        *_, draft, _ = vertex.path()
        old = self._branch_best.get(draft)
        if old is None or self._order(vertex) < self._order(old):
            if old:
                self.branch_ranking.remove(old)
            insort(self.branch_ranking, vertex, key=self._order)
            self._branch_best[draft] = vertex

    def fail(self, expansion: int) -> None:
        vertex = self._finish(expansion)
        vertex.status = "failed"
        self._propagate(vertex, visits=1, virtual=-1, failed=1)

    def cancel(self, expansion: int) -> None:
        """Forget an expansion that made no node.

        It counts as a stall, or a parent that the model cannot change would be selected for ever.
        """
        vertex = self._finish(expansion)
        if vertex.parent is not self.root:
            self.stalled += 1
        parent = vertex.parent or self.root
        self._propagate(vertex, virtual=-1)
        was_open = self.is_open(parent)
        parent.children.remove(vertex)
        del self.vertices[expansion]
        if self.is_open(parent) and not was_open:
            self._propagate(parent, open=1)

    def _order(self, vertex: Vertex) -> float:
        return -self.reward.signed(vertex.score)

    def _count(self, vertex: Vertex) -> float:
        return vertex.visits + self.settings.virtual_loss * vertex.virtual

    def _finish(self, expansion: int) -> Vertex:
        vertex = self.vertices[expansion]
        if vertex.status != "in_flight":
            raise ValueError(f"expansion {expansion} has already reported")
        if vertex.parent is self.root:
            self.drafts_in_flight -= 1
        return vertex

    def _propagate(
        self,
        start: Vertex,
        visits: int = 0,
        virtual: int = 0,
        open: int = 0,
        failed: int = 0,
        terms: tuple[float, float, float] = (0.0, 0.0, 0.0),
    ) -> None:
        efficiency, raw, clipped = terms
        for vertex in start.path():
            vertex.visits += visits
            vertex.virtual += virtual
            vertex.open += open
            vertex.failed += failed
            vertex.efficiency += efficiency
            vertex.raw += raw
            vertex.clipped += clipped
            if vertex.parent is self.root:
                self._mirror(vertex)

    def _mirror(self, draft: Vertex) -> None:
        if draft not in self._rows:
            self._rows[draft] = len(self._drafts)
            self._drafts.append(draft)
            if len(self._drafts) > self._table.shape[1]:
                self._table = np.hstack([self._table, np.zeros_like(self._table)])
        sums = self._count(draft), draft.efficiency, draft.raw, draft.clipped
        self._table[:, self._rows[draft]] = *sums, draft.open, draft.failed

    def _best_draft(self, may_draft: bool) -> Vertex:
        """`uct` and `_is_selectable`, for all of the root's children at once."""
        visits, efficiency, raw, clipped, open, failed = self._table[:, : len(self._drafts)]
        visits = np.maximum(visits, 1)  # a cancelled draft has none
        bonus = np.sqrt(math.log(self.root.visits + self.root.virtual) / visits)
        uct = self.reward.total(efficiency, raw, clipped) / visits + self.settings.c * bonus
        selectable = (open > 0) | (may_draft & (failed > 0))
        return self._drafts[int(np.argmax(np.where(selectable, uct, -np.inf)))]


def _is_selectable(vertex: Vertex, may_draft: bool) -> bool:
    """Whether a descent can end in this subtree: at an open node, or at a failed chain if a draft may start."""
    return vertex.open > 0 or (may_draft and vertex.failed > 0)
