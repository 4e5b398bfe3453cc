"""What holds after every step of any search, whatever order results arrive in."""

import random
from collections import Counter

import pytest

from mars_ray.search.reward import Reward
from mars_ray.search.tree import ROOT, Choice, Tree
from mars_ray.settings import SearchSettings

LIMIT = 600
SEEDS = range(40)


class Walk:
    """A random search, with a plain record of it to check the tree against."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.settings = SearchSettings(
            w=rng.choice([0, -0.07, -0.5]), c=rng.choice([0, 0.25, 2]), n_i=rng.randint(1, 3), n_s=4
        )
        self.sign = (1, -1)[seed % 2]
        # No clipping, clipping from early on, and clipping that starts late or never.
        self.baseline = (None, 0.0, 1.5 * self.sign)[seed % 3]
        self.tree = Tree(self.settings, Reward(self.sign > 0, self.settings.w, LIMIT, self.baseline))
        self.parents, self.results, self.flying, self.zeros = {}, {}, [], []

    def steps(self, count=100):
        for expansion in range(1, count):
            if self.flying and self.random.random() < 0.45:
                self.land()
            elif choice := self.tree.select(self.random.random() < 0.7):
                self.tree.start(expansion, choice)
                self.parents[expansion] = choice.parent
                self.flying.append(expansion)
                self.zeros += [choice.dead_end] if choice.dead_end else []
            yield
        while self.flying:
            self.land()
            yield

    def land(self):
        rng = self.random
        expansion = self.flying.pop(rng.randrange(len(self.flying)))
        if (fate := rng.random()) < 0.15:
            self.tree.cancel(expansion)
            del self.parents[expansion]
        elif fate < 0.35:
            self.tree.fail(expansion)
            self.zeros.append(expansion)
        else:
            score = -1e9 * self.sign if rng.random() < 0.05 else round(rng.gauss(0, 1), 1)
            self.results[expansion] = score, rng.choice([0.2, 30, LIMIT])
            self.tree.succeed(expansion, *self.results[expansion])

    def path(self, expansion):
        return [expansion, *self.path(self.parents[expansion])] if expansion != ROOT else [ROOT]

    def rewards(self):
        signed = {expansion: self.sign * score for expansion, (score, _) in self.results.items()}
        if self.baseline is not None and any(m > self.sign * self.baseline for m in signed.values()):
            signed = {expansion: max(m, self.sign * self.baseline) for expansion, m in signed.items()}
        worst, best = min(signed.values(), default=0), max(signed.values(), default=0)
        for expansion, value in signed.items():
            g = (value - worst) / (best - worst) if best > worst else 0.5
            yield expansion, g * (max(self.results[expansion][1], 1) / LIMIT) ** self.settings.w
        yield from ((expansion, 0) for expansion in self.zeros + self.flying)

    def brute_force_q(self):
        below = {}
        for expansion, reward in self.rewards():
            for ancestor in self.path(expansion):
                below.setdefault(ancestor, []).append(reward)
        return {expansion: sum(rewards) / len(rewards) for expansion, rewards in below.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_q_equals_a_brute_force_recomputation(seed):
    walk = Walk(seed)
    for _ in walk.steps():
        for expansion, q in walk.brute_force_q().items():
            assert abs(walk.tree.q(walk.tree.vertices[expansion]) - q) < 1e-9
    assert len(walk.results) > 10


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_results_in_another_order_give_the_same_q(seed):
    walk = Walk(seed)
    list(walk.steps())
    tree = Tree(walk.settings, Reward(walk.sign > 0, walk.settings.w, LIMIT, walk.baseline))
    ready = [ROOT]
    while ready:
        expansion = ready.pop(walk.random.randrange(len(ready)))
        if expansion in walk.results:
            tree.succeed(expansion, *walk.results[expansion])
        elif expansion != ROOT:
            tree.fail(expansion)
        for child in (child for child, parent in walk.parents.items() if parent == expansion):
            tree.start(child, Choice(expansion))
            ready.append(child)
    for expansion, vertex in walk.tree.vertices.items():
        # Visits to dead ends belong to the first search's selections, not to its results.
        total = tree.q(tree.vertices[expansion]) * tree.vertices[expansion].visits
        assert total == pytest.approx(walk.tree.q(vertex) * vertex.visits, abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_virtual_loss_outlives_its_expansion(seed):
    walk = Walk(seed)
    for _ in walk.steps():
        owed = Counter(ancestor for expansion in walk.flying for ancestor in walk.path(expansion))
        assert {v.id: v.virtual for v in walk.tree.vertices.values() if v.virtual} == owed
        assert walk.tree.drafts_in_flight == sum(walk.parents[e] == ROOT for e in walk.flying)
    assert walk.tree.in_flight == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_only_valid_nodes_get_children_and_at_most_n_i(seed):
    walk = Walk(seed)
    for _ in walk.steps():
        children = Counter(walk.parents.values())
        del children[ROOT]
        assert children.keys() <= walk.results.keys()
        assert max(children.values(), default=0) <= walk.settings.n_i
        room = any(children[expansion] < walk.settings.n_i for expansion in walk.results)
        assert (walk.tree.select(False) is not None) == room


@pytest.mark.parametrize("seed", range(12))
def test_the_roots_ranking_agrees_with_uct(seed):
    walk = Walk(seed)
    tree = walk.tree
    for _ in walk.steps(200):
        for may_draft in (True, False):
            choice = tree.select(may_draft)
            if choice and (end := choice.dead_end or choice.parent):
                offers = [v for v in tree.root.children if v.open or (may_draft and v.failed)]
                highest = max(tree.uct(tree.root, draft) for draft in offers)
                assert tree.uct(tree.root, tree.vertices[walk.path(end)[-2]]) == pytest.approx(highest)


def test_the_root_ranks_hundreds_of_drafts():
    tree = Tree(SearchSettings(n_s=1000), Reward(True, 0, LIMIT))
    for draft in range(1, 301):
        tree.start(draft, Choice(ROOT))
        tree.succeed(draft, draft, 1)
        assert tree.select(True) == Choice(draft)
