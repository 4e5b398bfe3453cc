"""Selection and merges under search=extended."""

import random

import pytest
from search.test_schedule import fill

from mars_ray.config import settings_from
from mars_ray.search.merging import partner_for
from mars_ray.search.policy import ExtendedPolicy
from mars_ray.search.reward import Reward
from mars_ray.search.schedule import Room, Scheduler
from mars_ray.search.tree import ROOT, Choice, Tree


def new_tree(*more):
    search = settings_from(["search=extended", *more]).search
    return Tree(search, Reward(True, search.w, 3600, 0))


def grown(*nodes):
    """Each node is its parent and its score. They are numbered from 1."""
    tree = new_tree()
    for id, (parent, score) in enumerate(nodes, 1):
        tree.start(id, Choice(parent))
        tree.succeed(id, score, 10)
    return tree


def decisions(*more, scale=lambda score: score):
    """Those of a search on 4 slots, with random results."""
    tree, draw, made, running = new_tree(*more), random.Random(0), [], []
    policy, scores = ExtendedPolicy(Scheduler(tree)), {ROOT: 5}
    while len(made) < 150:
        while decision := policy.next(Room(4, 10**6, len(made))):
            made.append(decision)
            tree.start(len(made), Choice((*decision.parents, ROOT)[0], partners=decision.parents[1:]))
            running.append(len(made))
        id = running.pop(0)
        scores[id] = scores[tree.vertices[id].parent.id] + draw.gauss(0, 0.3)
        tree.succeed(id, scale(scores[id]), draw.choice([10, 100, 1000]))
    return made


@pytest.mark.parametrize(
    "change",
    ["w=0", "n_i=1", "n_s=1", "c=2", "virtual_loss=3", "merge_share=0", "drafts_per_slot=1", "rule=uct"],
)
def test_each_setting_changes_the_search(change):
    assert decisions() == decisions() != decisions(f"search.{change}")


def test_only_the_order_of_scores_counts():
    assert decisions() == decisions(scale=lambda score: score**9)


@pytest.mark.parametrize(
    ("slots", "nodes", "drafts"), [(1, None, 3), (8, None, 24), (64, None, 80), (8, 12, 4)]
)
def test_the_search_opens_with_more_drafts_than_slots(slots, nodes, drafts):
    assert fill(Scheduler(new_tree()), Room(slots, 10**6, 0, nodes)) == [ROOT] * drafts


def test_virtual_loss_spreads_work_in_flight():
    tree = grown((ROOT, 5), (ROOT, 4), (ROOT, 3))
    scheduler, parents = Scheduler(tree), []
    for id in range(4, 10):
        tree.start(id, choice := scheduler.ranked.select(64, may_draft=False))
        parents.append(choice.parent)
    assert parents[0] == 1 and parents.count(1) > parents.count(2) > 0


def test_merges_keep_to_their_share_and_no_pair_comes_twice():
    pairs = [frozenset(each.parents) for each in decisions() if each.operator == "merge"]
    assert 10 < len(pairs) == len(set(pairs)) <= 0.15 * 150 and {*map(len, pairs)} == {2}


def test_a_partner_has_gained_apart_or_comes_from_another_draft():
    def partner(*more):
        tree = grown((ROOT, 5), (1, 8), (2, 7), (1, 4), *more)
        return (found := partner_for(tree, tree.vertices[2])) and found.id

    assert partner() is None  # its parent, its child, and a sibling that lost
    assert partner((1, 6)) == partner((ROOT, 3)) == 5
    assert partner((ROOT, -1)) is None  # under the baseline
