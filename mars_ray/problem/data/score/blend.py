"""Choosing the weights of a blend on some validation rows, to be judged on the others."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.interval import batches
from mars_ray.problem.data.score.submission import SubmissionFormat

MAX_CHOOSING_ROWS = 50_000
BLEND_STEPS = 12


def halves(units: Array | None, rows: int) -> tuple[Array, Array]:
    """Rows that choose a blend's weights, and rows that judge it. A unit is never in both."""
    chooses = batches(units, rows, 2) == 0
    choosing = np.flatnonzero(chooses)
    return choosing[:: len(choosing) // MAX_CHOOSING_ROWS + 1], np.flatnonzero(~chooses)


def select_weights(
    form: SubmissionFormat, members: Sequence[Array], gain: Callable[[Array], float]
) -> dict[int, float]:
    """Greedy ensemble selection with replacement (Caruana et al., 2004). Gives weights by position."""

    def worth(counts: Counter[int]) -> float:
        order = sorted(counts)
        value = gain(form.merge((members[index] for index in order), [counts[index] for index in order]))
        return value if np.isfinite(value) else -np.inf

    # Two voters cannot outvote each other, so a vote is also grown from everyone.
    starts = [Counter([0])] + ([] if form.numeric else [Counter(range(len(members)))])
    tried = []
    for counts in starts:
        tried.append((worth(counts), counts))
        for _ in range(BLEND_STEPS):
            steps = [counts + Counter([index]) for index in range(len(members))]
            tried.append(max(((worth(step), step) for step in steps), key=lambda pair: pair[0]))
            counts = tried[-1][1]
    best = max(tried, key=lambda pair: pair[0])[1]
    return {index: best[index] / best.total() for index in sorted(best)}
