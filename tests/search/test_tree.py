"""The selection rules and the parallel rules, one by one."""

import math

import pytest

from mars_ray.search.reward import Reward
from mars_ray.search.tree import ROOT, Choice, Tree
from mars_ray.settings import SearchSettings

DRAFT = Choice(ROOT)


def new_tree(higher_is_better=True, baseline=None, **settings):
    search = SearchSettings(**{"n_s": 1000, "c": 0.25, **settings})
    return Tree(search, Reward(higher_is_better, search.w, 100, baseline))


def add(tree, parent, result=None, seconds=100):
    """Start an expansion, and end it with a score or "failed" if one is given."""
    expansion = max(tree.vertices) + 1
    tree.start(expansion, Choice(parent))
    if result == "failed":
        tree.fail(expansion)
    elif result is not None:
        tree.succeed(expansion, result, seconds)
    return expansion


def test_an_empty_tree_drafts():
    assert new_tree().select(True) == DRAFT


def test_a_valid_node_is_improved_until_it_has_n_i_children_counting_those_in_flight():
    tree = new_tree(n_i=3)
    draft = add(tree, ROOT, 0.5)
    for _ in range(3):
        assert tree.select(True) == Choice(draft)
        add(tree, draft)
    assert tree.select(True) == DRAFT
    assert tree.select(False) is None


def test_the_descent_stops_at_the_first_open_node_though_its_child_is_better():
    tree = new_tree()
    draft = add(tree, ROOT, 0.5)
    better = add(tree, draft, 0.9)
    assert tree.select(True) == Choice(draft)
    add(tree, draft, 0.6)
    assert tree.select(True) == Choice(better)


def test_uct_is_q_plus_the_bonus():
    tree = new_tree(c=0.5)
    draft = add(tree, ROOT, 0.0)
    add(tree, draft, 1.0)
    add(tree, draft)
    add(tree, ROOT, "failed")
    assert tree.uct(tree.root, tree.vertices[draft]) == pytest.approx(
        1 / 3 + 0.5 * math.sqrt(math.log(4) / 3)
    )


@pytest.mark.parametrize(("c", "explores"), [(0, False), (10, True)])
def test_c_trades_reward_against_few_visits(c, explores):
    tree = new_tree(c=c, n_i=5)
    good, poor = add(tree, ROOT, 0.9), add(tree, ROOT, 0.1)
    add(tree, good, 0.9)
    assert tree.select(True) == Choice(poor if explores else good)


def test_the_root_opens_after_n_s_valid_nodes_without_a_new_best_and_a_draft_restarts_the_count():
    tree = new_tree(n_s=2, n_i=9)
    draft = add(tree, ROOT, 0.5)
    add(tree, draft, 0.4)
    add(tree, draft, 0.6)  # a new best restarts the count
    add(tree, draft, 0.6)  # a tie does not
    add(tree, draft, "failed")  # and a failure is not counted
    assert tree.select(True) == Choice(draft)
    add(tree, draft, 0.1)
    assert tree.select(True) == DRAFT
    assert tree.select(False) == Choice(draft)
    add(tree, ROOT)
    assert tree.select(True) == Choice(draft)


def test_a_descent_that_ends_on_a_failed_chain_drafts_and_counts_as_a_visit_to_it():
    tree = new_tree(c=10, n_i=9)
    failed, valid = add(tree, ROOT, "failed"), add(tree, ROOT, 0.5)
    add(tree, valid, 0.6)
    assert tree.select(False) == Choice(valid)
    choice = tree.select(True)
    assert choice == Choice(ROOT, dead_end=failed)
    tree.start(9, choice)
    assert (tree.vertices[failed].visits, tree.q(tree.vertices[failed])) == (2, 0)
    assert tree.select(True) == Choice(valid)


def test_virtual_loss_sends_the_next_expansion_elsewhere_until_it_is_cancelled():
    tree = new_tree(c=0)
    first, second = add(tree, ROOT, 1.0), add(tree, ROOT, 0.9)
    add(tree, ROOT, 0.0)
    flying = add(tree, first)
    assert tree.select(True) == Choice(second)
    tree.cancel(flying)
    assert tree.select(True) == Choice(first)


def test_a_subtree_with_only_work_in_flight_is_passed_over():
    tree = new_tree(c=0, n_i=1)
    good, poor = add(tree, ROOT, 1.0), add(tree, ROOT, 0.0)
    add(tree, good)
    assert tree.select(True) == Choice(poor)


def test_greedy_improves_the_best_node_without_limit():
    tree = new_tree(higher_is_better=False, rule="greedy", n_s=1)
    add(tree, ROOT, "failed")
    assert (tree.select(True), tree.select(False)) == (DRAFT, None)
    best = add(tree, add(tree, ROOT, 5.0), 3.0)
    for _ in range(5):
        add(tree, best, 4.0)
        assert tree.select(True) == Choice(best)


@pytest.mark.parametrize(("w", "chosen"), [(-0.07, 3), (0, 2)])
def test_reward_favours_the_quick_but_the_answer_is_chosen_by_score(w, chosen):
    tree = new_tree(w=w)
    add(tree, ROOT, 0.0)
    slow = add(tree, ROOT, 1.0, seconds=100)
    add(tree, ROOT, 0.9, seconds=1)
    assert tree.select(True) == Choice(chosen)
    assert tree.best.id == slow


def test_equal_scores_earn_a_half_and_run_times_count_as_at_least_a_second():
    reward = Reward(True, -0.5, 100)
    reward.observe(7)
    assert reward.of(7, 0) == reward.of(7, 1) == pytest.approx(0.5 * 10)


def test_one_wild_score_does_not_squeeze_the_others():
    tree = new_tree(higher_is_better=False, baseline=10)
    drafts = [add(tree, ROOT, score) for score in (1e30, 6.0, 2.0)]
    assert [tree.q(tree.vertices[draft]) for draft in drafts] == pytest.approx([0, 0.5, 1])


def test_an_expansion_reports_once():
    tree = new_tree()
    draft = add(tree, ROOT, 0.5)
    for again in (tree.fail, tree.cancel, lambda expansion: tree.succeed(expansion, 1, 1)):
        with pytest.raises(ValueError, match="already reported"):
            again(draft)
    assert (tree.root.visits, tree.in_flight) == (1, 0)
