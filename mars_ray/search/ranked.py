"""Selection for search=extended: UCT on ranks, in which a subtree is worth its best node.

The paper's rule values a subtree by its mean, and leaves a node once it has n_i children. With many slots,
that spends most of them far from the best node.
"""

import math
from itertools import islice

from mars_ray.search.tree import ROOT, Choice, Tree, Vertex

CANDIDATES = 24  # of each kind: the best nodes, and the best branches' best


class RankedUct:
    # The simulator's ablations override these.
    sharpness = 0.25  # G = rank ** -sharpness
    widening = 0.2  # a node may have n_i * (2 + slots ** widening) children
    fatigue = 0.15  # of a node's reward, lost for each n_i of its children
    patience = 0.4  # a draft follows n_s * slots ** patience results without a new best
    greed = 0.2  # in this last share of the budget nothing is drafted. Exploration fades until then.

    def __init__(self, tree: Tree) -> None:
        self.tree, self.settings = tree, tree.settings

    def select(self, slots: int, share_left: float, may_draft: bool) -> Choice | None:
        """Descend to the node to improve, or choose a draft. None means: wait for a result."""
        tree, early = self.tree, max(0, share_left - self.greed) / (1 - self.greed)
        rewards = self._rewards(self.settings.n_i * (2 + slots**self.widening))
        is_stalled = early and tree.stalled >= self.settings.n_s * slots**self.patience
        if not rewards or (is_stalled and may_draft):
            return Choice(ROOT) if may_draft else None
        below: dict[Vertex, dict[Vertex, float]] = {}  # by parent: the best reward under each child
        for vertex in sorted(rewards, key=lambda vertex: -rewards[vertex]):
            for step in vertex.path():
                if step.parent is None or step in below.setdefault(step.parent, {}):
                    break
                below[step.parent][step] = rewards[vertex]
        vertex, c = tree.root, self.settings.c * early
        while children := below.get(vertex):
            total = vertex.visits + vertex.virtual
            values = {
                child: self._uct(reward, child.visits, child.virtual, total, c)
                for child, reward in children.items()
            }
            if vertex in rewards:  # one more child of its own competes with going deeper
                running = sum(child.status == "in_flight" for child in vertex.children)
                values[vertex] = self._uct(
                    rewards[vertex], 1 + len(vertex.children) - running, running, total, c
                )
            if (chosen := max(values, key=values.__getitem__)) is vertex:
                break
            vertex = chosen
        return Choice(vertex.id)

    def _uct(self, reward: float, visits: int, virtual: int, total: int, c: float) -> float:
        """Q + c * sqrt(ln N(parent) / N), where each expansion in flight is search.virtual_loss visits of reward 0."""
        count = visits + self.settings.virtual_loss * virtual
        return reward * visits / count + c * math.sqrt(math.log(total) / count)

    def _rewards(self, width: float) -> dict[Vertex, float]:
        """Return R = G * (t / L) ** w for the leading nodes that have fewer children than `width`."""
        tree, rewards = self.tree, {}
        for ranking in (tree.ranking, tree.branch_ranking):
            for vertex in islice((each for each in ranking if len(each.children) < width), CANDIDATES):
                rewards[vertex] = (
                    tree.rank(vertex) ** -self.sharpness
                    * tree.reward.efficiency(vertex.seconds)
                    / tree.reward.efficiency(tree.ranking[0].seconds)
                    * (1 - self.fatigue) ** (len(vertex.children) / self.settings.n_i)
                )
        return rewards
