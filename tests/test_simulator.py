"""The simulator, and through it the scheduling rule. All times here are virtual."""

from dataclasses import replace
from random import Random
from statistics import fmean

import pytest
from simulator import studies
from simulator.extended import EXTENDED
from simulator.run import HOUR, Run, Setup
from simulator.variants import NoVirtualLoss, RankScaling
from simulator.world import LANDSCAPES, ROUGH, World

from mars_ray.search.reward import Reward
from mars_ray.search.tree import ROOT, Choice
from mars_ray.settings import SearchSettings


def test_a_seed_fixes_the_run():
    first, again, other = (Run(Setup(World(), 2, 6 * HOUR), seed).finish() for seed in (1, 1, 2))
    assert first.bests == again.bests != other.bests


@pytest.mark.parametrize("seed", range(3))
def test_the_extended_search_merges_and_prunes_within_its_slots(seed):
    run = Run(Setup(replace(ROUGH["deep"], folds=5), 3, node_budget=150, search=EXTENDED), seed).finish()
    nodes = run.state.nodes.values()
    assert len(nodes) == 150 and any(node.action == "merge" for node in nodes)
    assert {run.state.expansions[node.expansion].action for node in nodes if node.pruned} - {"merge"} == {
        "improve"
    }
    assert max(sum(start <= time < end for start, end in run.busy) for time, _ in run.busy) == 3


def test_one_expansion_at_a_time_takes_the_sum_of_its_steps():
    world = World(run=400, call=10, spread=0, bugs=False)
    run = Run(Setup(world, node_budget=3, search=SearchSettings(max_in_flight=1)), 0).finish()
    assert run.now == pytest.approx((70 + world.check + 400) + 2 * (10 + 400))
    assert run.busy_share(0, run.now) == pytest.approx(1200 / run.now)
    assert run.unexecuted_share == pytest.approx(0)


@pytest.mark.parametrize("seed", range(10))
def test_slots_the_node_budget_and_the_time_limit_hold(seed):
    run = Run(Setup(LANDSCAPES["costly"], 3, node_budget=60, limit=600), seed).finish()
    assert (len(run.state.nodes), run.stop.reason) == (60, "nodes")
    assert max(end - start for start, end in run.busy) == pytest.approx(600)
    assert max(sum(start <= time < end for start, end in run.busy) for time, _ in run.busy) == 3


@pytest.mark.parametrize("world", LANDSCAPES.values(), ids=LANDSCAPES)
def test_a_drafts_children_match_the_published_figures(world):
    rng = Random(0)
    pairs = [(draft := world.draft(rng), world.improve(draft, rng)) for _ in range(5000)]
    assert fmean(child.loss < parent.loss for parent, child in pairs) == pytest.approx(0.54, abs=0.02)
    assert fmean(child.seconds / parent.seconds for parent, child in pairs) == pytest.approx(1.2, abs=0.04)


@pytest.mark.parametrize(
    ("slots", "call", "seconds", "target"),
    [(1, 1, 2, 0.95), (8, 1, 2, 0.95), (32, 1, 10, 0.9), (4, 10, 2, 0.9)],
)
@pytest.mark.parametrize("world", [World(), World(spread=0.03, bugs=False)], ids=["calibrated", "even"])
def test_slots_stay_busy_to_the_end_and_little_is_written_in_vain(world, slots, call, seconds, target):
    search = studies.LIFTED if call > seconds else SearchSettings()
    setup = Setup(replace(world, call=call, run=seconds), slots, 400, search=search, limit=60)
    runs = [Run(setup, seed).finish() for seed in range(8 if slots == 1 else 1)]
    assert fmean(map(studies.steady, runs)) >= target
    assert fmean(run.busy_share(360, 400) for run in runs) >= 0.8
    assert fmean(run.unexecuted_share for run in runs) < 0.1


def three_drafts(kind):
    tree = kind(SearchSettings(w=0, c=0), Reward(True, 0, 100))
    for draft, score in enumerate([10, 9, 0], 1):
        tree.start(draft, Choice(ROOT))
        tree.succeed(draft, score, 1)
    tree.start(4, Choice(1))
    return tree


def test_without_virtual_loss_work_in_flight_diverts_nothing():
    assert three_drafts(NoVirtualLoss).select(True) == Choice(1)


def test_rank_scaling_follows_every_result():
    tree = three_drafts(RankScaling)
    tree.succeed(4, 5, 1)
    assert [tree.q(draft) for draft in tree.root.children] == pytest.approx([(1 + 1 / 3) / 2, 2 / 3, 0])


def test_a_variant_that_changes_nothing_differs_by_nothing():
    variants = {"same": studies.changed(), "own tree": studies.independent, "other": studies.changed(n_i=1)}
    _, same, alone, other = studies.compare("", Setup(World(), 1, 6 * HOUR), variants, range(4))
    assert same[1:] == alone[1:] == ["+0.00 ± 0.00"] * 3 != other[1:]
