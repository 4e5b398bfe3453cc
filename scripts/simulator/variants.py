"""Trees that the product does not offer, to compare it with."""

import math
from bisect import bisect_left, bisect_right

from mars_ray.search.reward import Reward, Sum
from mars_ray.search.tree import Tree, Vertex, _is_selectable
from mars_ray.settings import SearchSettings


class NoVirtualLoss(Tree):
    """Work in flight still counts toward n_i, but not in Q or the bonus."""

    def q(self, vertex: Vertex) -> float:
        return self.reward.total(vertex.efficiency, vertex.raw, vertex.clipped) / vertex.visits

    def uct(self, parent: Vertex, child: Vertex) -> float:
        return self.q(child) + self.settings.c * math.sqrt(math.log(parent.visits) / child.visits)

    def _best_draft(self, may_draft: bool) -> Vertex:
        offers = (draft for draft in self.root.children if _is_selectable(draft, may_draft))
        return max(offers, key=lambda draft: self.uct(self.root, draft))


class _Ranked(Reward):
    def total(self, efficiency: Sum, raw: Sum, clipped: Sum) -> Sum:
        return raw


class RankScaling(Tree):
    """G is a score's rank among the valid ones, scaled to 0..1. Every result moves every sum."""

    def __init__(self, settings: SearchSettings, reward: Reward) -> None:
        super().__init__(settings, _Ranked(reward.higher_is_better, reward.w, reward.limit))
        self._results: dict[int, tuple[float, float]] = {}

    def succeed(self, expansion: int, score: float, seconds: float) -> None:
        super().succeed(expansion, score, seconds)
        self._results[expansion] = self.reward.signed(score), self.reward.efficiency(seconds)
        scores = sorted(signed for signed, _ in self._results.values())
        for vertex in self.vertices.values():
            vertex.raw = 0.0
        # A child's result always follows its parent's.
        for id, (signed, efficiency) in reversed(self._results.items()):
            vertex = self.vertices[id]
            rank = (bisect_left(scores, signed) + bisect_right(scores, signed) - 1) / 2
            vertex.raw += efficiency * (rank / (len(scores) - 1) if len(scores) > 1 else 0.5)
            (vertex.parent or self.root).raw += vertex.raw
        for draft in self.root.children:
            self._mirror(draft)
