"""Choosing the members and the weights of a blend."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.interval import batches
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.score.withheld import Withheld
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.protocol import Blend, Fits, first_that_fit

MAX_CHOOSING_ROWS = 50_000
MAX_CANDIDATES, MAX_CELLS = 200, 5_000_000  # nodes to choose among, and their validation values together
BLEND_STEPS = 12
LEAST_GAIN = 2e-4  # of the best node's lead over the baseline, that a member must add to be worth shipping


def choose_blend(
    held: Withheld, facts: TaskFacts, count: int, read: Callable[[int], Array], fits: Fits
) -> Blend | None:
    """Return a blend, by positions, of some of `count` nodes, the first of which is the best. Raises BadSubmission.

    All the validation rows choose it. It is declined if one that half of them choose loses clearly on the rest.
    """
    sign = 1 if facts.higher_is_better else -1
    fitting = first_that_fit(min(count, MAX_CANDIDATES), fits)
    first, read = read(0), cache(read)
    best = held.score(first)
    penalty = LEAST_GAIN * abs(best - (facts.baseline or 0))

    def merged(weights: dict[int, float]) -> Array:
        return held.form.merge(map(read, weights), list(weights.values()))

    def chosen_on(rows: Array) -> dict[int, float]:
        rows, most = thinned(rows), max(len(fitting), min(MAX_CANDIDATES, MAX_CELLS // first.size))
        parts = [read(index)[rows] for index in range(min(count, most))]
        return select_weights(
            held.form, parts, lambda values: sign * held.raw_score(values, rows), fits, penalty
        )

    # A scorer script takes a process for each score, which is too slow to search with: its members weigh the same.
    equal = dict.fromkeys(fitting, 1 / len(fitting))
    weights = equal if held.answers else chosen_on(np.arange(len(held.rows)))
    if len(weights) < 2:
        return None
    score = held.score(merged(weights))
    if sign * (score - best) <= penalty:
        return None
    if held.answers:
        return Blend(weights, score, score, best)
    choosing, judging = halves(held.units, len(held.rows))
    of_half = merged(chosen_on(choosing))
    held_out, rival = (held.score(values[judging], judging) for values in (of_half, first))
    noise = 2**0.5 * (held.half_width(of_half, first) or 0)  # on half of the rows
    return None if sign * (rival - held_out) > noise else Blend(weights, score, held_out, rival)


def halves(units: Array | None, rows: int) -> tuple[Array, Array]:
    """Rows that choose a blend's weights, and rows that judge it. A unit is never in both."""
    chooses = batches(units, rows, 2) == 0
    return np.flatnonzero(chooses), np.flatnonzero(~chooses)


def thinned(rows: Array) -> Array:
    return rows[:: len(rows) // MAX_CHOOSING_ROWS + 1]


def select_weights(
    form: SubmissionFormat,
    members: Sequence[Array],
    gain: Callable[[Array], float],
    fits: Fits,
    penalty: float,
) -> dict[int, float]:
    """Greedy ensemble selection with replacement (Caruana et al., 2004). Gives weights by position.

    The first member is always in. Each other must add `penalty` to the gain.
    """

    def penalised(counts: Counter[int]) -> float:
        order = sorted(counts)
        value = gain(form.merge((members[index] for index in order), [counts[index] for index in order]))
        return value - penalty * len(order) if np.isfinite(value) else -np.inf

    # Two voters cannot outvote each other, so a vote is also grown from several.
    starts = [Counter([0])] + ([] if form.numeric else [Counter(first_that_fit(len(members), fits))])
    tried = []
    for counts in starts:
        tried.append((penalised(counts), counts))
        for _ in range(BLEND_STEPS):
            allowed = [index for index in range(len(members)) if index in counts or fits([*counts, index])]
            steps = [counts + Counter([index]) for index in allowed]
            tried.append(max(((penalised(step), step) for step in steps), key=lambda pair: pair[0]))
            counts = tried[-1][1]
    best = max(tried, key=lambda pair: pair[0])[1]
    return {index: best[index] / best.total() for index in sorted(best)}
