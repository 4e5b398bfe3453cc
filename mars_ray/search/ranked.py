"""Selection for search=extended: UCT on ranks, in which a subtree is worth its best node.

The paper's rule values a subtree by its mean, and leaves a node once it has n_i children. With many slots,
that spends most of them far from the best node.
"""

import math
from itertools import islice

from mars_ray.search.tree import ROOT, Choice, Tree, Vertex

# These were fitted in simulation.
CANDIDATES = 24  # of each kind: the best nodes, and the best branches' best
SHARPNESS = 0.25  # G = rank ** -SHARPNESS
FATIGUE = 0.15  # of a node's reward, lost for each n_i of its children
WIDTH = 3  # a node may have this many times n_i children
PATIENCE = 0.4  # a draft follows n_s * slots ** PATIENCE results without a new best


class RankedUct:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.settings = tree, tree.settings

    def select(self, slots: int, may_draft: bool) -> Choice | None:
        """Descend to the node to improve, or choose a draft. None means: wait for a result."""
        tree, rewards = self.tree, self._rewards()
        if not rewards or (may_draft and tree.stalled >= self.settings.n_s * slots**PATIENCE):
            return Choice(ROOT) if may_draft else None
        below: dict[Vertex, dict[Vertex, float]] = {}  # by parent: the best reward under each child
        for vertex in sorted(rewards, key=lambda vertex: -rewards[vertex]):
            for step in vertex.path():
                if step.parent is None or step in below.setdefault(step.parent, {}):
                    break
                below[step.parent][step] = rewards[vertex]
        vertex = tree.root
        while children := below.get(vertex):
            total = vertex.visits + vertex.virtual
            values = {
                child: self._uct(reward, child.visits, child.virtual, total)
                for child, reward in children.items()
            }
            if vertex in rewards:  # one more child of its own competes with going deeper
                running = sum(child.status == "in_flight" for child in vertex.children)
                visits = 1 + len(vertex.children) - running
                values[vertex] = self._uct(rewards[vertex], visits, running, total)
            if (chosen := max(values, key=values.__getitem__)) is vertex:
                break
            vertex = chosen
        return Choice(vertex.id)

    def _uct(self, reward: float, visits: int, virtual: int, total: int) -> float:
        """Q + c * sqrt(ln N(parent) / N), where each expansion in flight is search.virtual_loss visits of reward 0."""
        count = visits + self.settings.virtual_loss * virtual
        return reward * visits / count + self.settings.c * math.sqrt(math.log(total) / count)

    def _rewards(self) -> dict[Vertex, float]:
        """Return R = G * (t / L) ** w for the leading nodes that may have more children."""
        tree, rewards, width = self.tree, {}, WIDTH * self.settings.n_i
        for ranking in (tree.ranking, tree.branch_ranking):
            for vertex in islice((each for each in ranking if len(each.children) < width), CANDIDATES):
                rewards[vertex] = (
                    tree.rank(vertex) ** -SHARPNESS
                    * tree.reward.efficiency(vertex.seconds)
                    / tree.reward.efficiency(tree.ranking[0].seconds)
                    * (1 - FATIGUE) ** (len(vertex.children) / self.settings.n_i)
                )
        return rewards
