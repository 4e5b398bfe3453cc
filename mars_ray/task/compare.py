"""Comparing predictions on the validation rows: the interval of a difference, and blending."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from mars_ray.task.form import Form
from mars_ray.task.tables import Array, shuffled

MIN_UNITS = 10  # with fewer groups or blocks, resampling them says little
MAX_RESAMPLED_CELLS = 20_000
RESAMPLES = 400
MAX_CHOOSING_ROWS = 50_000
BLEND_STEPS = 12


def _units(units: Array | None, rows: int) -> Array:
    if units is not None:
        distinct, numbered = np.unique(units, return_inverse=True)
        if len(distinct) >= MIN_UNITS:
            return numbered
    return np.arange(rows)


def interval(
    form: Form, truth: Array, new: Array, old: Array, units: Array | None
) -> tuple[float, float] | None:
    """The 95% paired bootstrap interval of score(new) - score(old)."""
    units = _units(units, len(truth))
    random = np.random.default_rng(0)
    rows, shrink = np.arange(len(truth)), 1.0
    limit = max(2000, MAX_RESAMPLED_CELLS // truth.shape[1])
    if len(rows) > limit:
        # Resample a part. Over fewer units the spread is wider by a known factor, which is taken out again.
        # Over few large units, rows are thinned instead, and the interval errs on the wide side.
        count = units.max() + 1
        kept = max(min(count, 200), count * limit // len(rows))
        rows = np.flatnonzero(random.permutation(count)[units] < kept)
        rows, shrink = random.permutation(rows)[:limit], (kept / count) ** 0.5
    _, own = np.unique(units[rows], return_inverse=True)
    count = own.max() + 1
    draws = np.array(
        [np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)]
    )
    weights = np.vstack([np.ones(len(rows)), draws[:, own]])
    differences = form.measure(truth[rows], new[rows], weights) - form.measure(
        truth[rows], old[rows], weights
    )
    spread = differences[1:] - differences[0]
    spread = spread[np.isfinite(spread)]
    if len(spread) < RESAMPLES / 2:
        return None
    whole = (form.measure(truth, new) - form.measure(truth, old))[0]
    low, high = whole + shrink * np.quantile(spread, [0.025, 0.975])
    return float(low), float(high)


def halves(units: Array | None, rows: int) -> tuple[Array, Array]:
    """Rows that choose a blend's weights, and rows that judge it. A unit is never in both."""
    units = _units(units, rows)
    chooses = (np.argsort(np.argsort(shuffled(units.max() + 1, 0))) % 2 == 0)[units]
    choosing = np.flatnonzero(chooses)
    return choosing[:: len(choosing) // MAX_CHOOSING_ROWS + 1], np.flatnonzero(~chooses)


def select(form: Form, members: Sequence[Array], gain: Callable[[Array], float]) -> dict[int, float]:
    """Greedy ensemble selection with replacement (Caruana et al., 2004). Gives weights by position."""

    def worth(counts: Counter[int]) -> float:
        order = sorted(counts)
        value = gain(form.merge([members[index] for index in order], [counts[index] for index in order]))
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
