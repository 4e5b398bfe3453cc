import random

import pytest

from mars_ray.search.reward import Reward
from mars_ray.search.schedule import Room, Scheduler, Timing
from mars_ray.search.tree import ROOT, Choice, Tree
from mars_ray.settings import SearchSettings

DAY = 86400


def new_scheduler(*timings, results=(), **settings):
    """`results` are the scores and run times of drafts 1, 2, ..."""
    tree = Tree(SearchSettings(**settings), Reward(True, 0, 3600))
    scheduler = Scheduler(tree)
    for timing in timings:
        scheduler.observe(timing)
    for draft, (score, seconds) in enumerate(results, 1):
        tree.start(draft, Choice(ROOT))
        tree.succeed(draft, score, seconds)
    return scheduler


def fill(scheduler, room):
    """Start all that may start, and return their parents."""
    parents = []
    while choice := scheduler.next(room):
        scheduler.tree.start(max(scheduler.tree.vertices) + 1, choice)
        parents.append(choice.parent)
    return parents


@pytest.mark.parametrize(
    ("slots", "node_budget", "drafts"), [(1, None, 2), (8, None, 8), (8, 10, 4), (8, 1, 1), (8, 900, 8)]
)
def test_with_nothing_open_drafts_are_limited_by_slots_and_a_third_of_the_budget(slots, node_budget, drafts):
    assert fill(new_scheduler(), Room(slots, DAY, 0, node_budget)) == [ROOT] * drafts


def test_once_every_draft_has_failed_another_starts_though_their_share_is_spent():
    scheduler = new_scheduler()
    for draft in range(len(fill(scheduler, Room(8, DAY, 0, 10)))):
        scheduler.tree.fail(draft + 1)
    assert fill(scheduler, Room(8, DAY, 4, 10)) == [ROOT]


@pytest.mark.parametrize(
    ("writing", "node_budget", "max_in_flight", "in_flight"),
    [
        (1, None, None, 9),
        (50, None, None, 14),
        (500, None, None, 32),
        (500, None, 3, 3),
        (500, None, 999, 55),
        (500, 100, None, 20),
        (500, 30, None, 9),
        (500, 100, 999, 55),
    ],
)
def test_the_number_in_flight_follows_the_times_up_to_a_cap(writing, node_budget, max_in_flight, in_flight):
    timing = Timing(False, writing, 100)
    scheduler = new_scheduler(timing, results=[(1, 100)], n_i=99, max_in_flight=max_in_flight)
    assert len(fill(scheduler, Room(8, DAY, 1, node_budget))) == in_flight


def test_only_recent_times_count():
    old, new = [Timing(False, 1, 1000)] * 100, [Timing(False, 1, 1)] * 100
    assert new_scheduler(*old, *new).wanted_in_flight(8) == new_scheduler(*new).wanted_in_flight(8)


@pytest.mark.parametrize(
    ("seconds", "choice"), [(200, Choice(1)), (105, Choice(2)), (25, Choice(3)), (12, None)]
)
def test_near_the_deadline_the_best_node_that_can_finish_is_improved(seconds, choice):
    timings = Timing(True, 70, 40), Timing(False, 10, 40)
    scheduler = new_scheduler(*timings, results=[(9, 100), (8, 20), (7, 5)])
    assert scheduler.next(Room(1, seconds, 3)) == choice


def test_a_slow_draft_does_not_end_the_search_while_an_improvement_may_fit():
    scheduler = new_scheduler(Timing(True, 360, 10), results=[(1, 10)])
    assert fill(scheduler, Room(1, 230, 1)) == [1, 1]


def test_a_drafts_time_is_remembered_through_many_improvements():
    timings = [Timing(True, 360, 10)] + [Timing(False, 50, 10)] * 100
    scheduler = new_scheduler(*timings, results=[(2, 10), (1, 10)], n_s=1)
    assert scheduler.next(Room(1, DAY, 2)) == Choice(ROOT)
    assert scheduler.next(Room(1, 200, 2)) == Choice(1)


def test_with_no_answer_drafts_start_until_the_deadline():
    assert new_scheduler(Timing(True, 360, 10)).next(Room(1, 5, 1)) == Choice(ROOT)
    assert new_scheduler().next(Room(1, 0, 0)) is None


@pytest.mark.parametrize("seed", range(60))
def test_the_node_budget_is_spent_exactly_and_the_search_is_never_stuck(seed):
    rng = random.Random(seed)
    rule, n_i, cap = rng.choice(["uct", "greedy"]), rng.randint(1, 3), rng.choice([None, 1, 99])
    scheduler = new_scheduler(rule=rule, n_i=n_i, n_s=rng.randint(1, 5), max_in_flight=cap)
    tree, budget, bugs, nodes = scheduler.tree, rng.choice([1, 2, 10, 50]), rng.choice([0, 0.5, 1]), 0
    while True:
        fill(scheduler, Room(rng.choice([1, 2, 8]), DAY, nodes, budget))
        assert nodes + tree.in_flight <= budget
        if not tree.in_flight:
            break
        vertex = rng.choice([v for v in tree.vertices.values() if v.parent and v.status == "in_flight"])
        if rng.random() < 0.1:
            tree.cancel(vertex.id)
            continue
        nodes += 1
        scheduler.observe(Timing(vertex.parent is tree.root, rng.uniform(0, 99), rng.choice([0, 99])))
        if rng.random() >= bugs:
            tree.succeed(vertex.id, rng.random(), rng.uniform(0, 99))
        elif nodes + tree.in_flight > budget or rng.random() < 0.5:  # otherwise it is repaired
            tree.fail(vertex.id)
    assert nodes == budget


@pytest.mark.parametrize(("turns", "seconds", "starts"), [(1, 500, False), (8, 500, True), (8, 200, False)])
def test_a_conversation_starts_later_than_its_usual_length_allows_since_it_is_cut_short(
    turns, seconds, starts
):
    scheduler = new_scheduler(Timing(False, 600, 60), Timing(True, 600, 60), results=[(1, 60)], turns=turns)
    assert bool(scheduler.next(Room(2, seconds, 1))) == starts
