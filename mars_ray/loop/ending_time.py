"""How long the ending will take: the time that the search leaves for it, and which blends fit in that."""

import heapq
from collections.abc import Collection

from mars_ray.loop.run import Run
from mars_ray.problem.protocol import Member, first_that_fit
from mars_ray.store.events import Node

MARGIN = 1.3  # on a measured time, beyond what the added rows explain
OVERHEAD = 2.0  # seconds, for starting the reruns and writing the result
# Of budget.time, for the ending of a blend of two and of more. The second member gains the most.
PAIR_SHARE, BLEND_SHARE = 0.4, 0.25
# The slot time for explaining the answer: a share of the run's, and its bounds in seconds.
EXPLAINING_SHARE, LEAST_EXPLAINING, MOST_EXPLAINING = 0.05, 5, 300


def reserve(run: Run, leaders: list[Node]) -> float:
    """Return the seconds that the search must leave for the ending."""
    if not leaders:
        return 0

    def fits(places: Collection[int]) -> bool:
        share = PAIR_SHARE if len(places) == 2 else BLEND_SHARE
        return blend_fits(run, [leaders[n] for n in places], share * run.settings.budget.time)

    return OVERHEAD + _seconds(run, [leaders[n] for n in first_that_fit(len(leaders), fits)])


def blend_fits(run: Run, nodes: list[Node], seconds: float) -> bool:
    """Whether a blend may be shipped, and its ending fits in this time or adds little to its first node's."""
    if len(nodes) > run.settings.ending.blend or not _keeps_limits(run, nodes):
        return False
    # A node with no measured costs has no model to ship, so its blend could not predict new data.
    if nodes[0].numbers and not all(node.numbers for node in nodes):
        return False
    return _seconds(run, nodes) <= max(seconds, 1.05 * _seconds(run, nodes[:1]))


def explaining_limit(run: Run) -> float:
    seconds = min(EXPLAINING_SHARE * run.settings.budget.time, MOST_EXPLAINING)
    return seconds if run.settings.ending.explain else 0


def as_member(run: Run, node: Node) -> Member:
    """Describe a node to the problem, without its code."""
    predictions, trained = run.folder.predictions(node.id), run.folder.trained(node.id)
    return Member({}, 1, node.seconds, node.runs, node.numbers, predictions, trained)


def _keeps_limits(run: Run, nodes: list[Node]) -> bool:
    """Whether these nodes together stay within task.at_most, once they are rerun on more rows."""
    growth = max(1, run.problem.rerun_factor * run.problem.facts.folds) if run.settings.ending.rerun else 1
    return all(
        growth * sum(node.numbers.get(name, 0) for node in nodes) <= most
        for name, most in (run.settings.task.at_most or {}).items()
    )


def _seconds(run: Run, nodes: list[Node]) -> float:
    """Estimate an ending with these nodes, from what each took in the search."""
    members = [as_member(run, node) for node in nodes]
    jobs = [seconds for member in members for seconds in run.problem.ending_seconds(member)]
    if explaining := min(explaining_limit(run), run.problem.explaining_seconds(members[0])):
        jobs.append(explaining)
    slots = [0.0] * max(1, run.executor.slots.count)
    for seconds in sorted(jobs, reverse=True):  # each goes to the slot that is free first
        heapq.heapreplace(slots, slots[0] + seconds)
    # Blending a node's predictions, and merging its rerun's, each cost about as much as scoring it did.
    scoring = sum(node.scoring_seconds for node in nodes)
    blending = scoring if len(nodes) > 1 else 0
    running = run.executor.input_seconds + max(slots) + scoring if jobs else 0
    return MARGIN * (blending + running)
