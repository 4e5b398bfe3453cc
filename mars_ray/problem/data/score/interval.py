"""The interval of a difference between two scores on the same validation rows."""

import numpy as np

from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.submission import SubmissionFormat

MIN_UNITS = 10  # with fewer groups or blocks, resampling them says little
MAX_RESAMPLED_CELLS = 20_000
RESAMPLES = 400


def independent_units(units: Array | None, rows: int) -> Array:
    if units is not None:
        distinct, numbered = np.unique(units, return_inverse=True)
        if len(distinct) >= MIN_UNITS:
            return numbered
    return np.arange(rows)


def bootstrap_interval(
    form: SubmissionFormat,
    truth: Array,
    new: Array,
    old: Array,
    units: Array | None,
    folds: Array | None = None,
) -> tuple[float, float] | None:
    """The 95% paired bootstrap interval of score(new) - score(old)."""
    units = independent_units(units, len(truth))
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
    ours, theirs = (
        form.measure(truth[rows], v[rows], weights, None if folds is None else folds[rows])
        for v in (new, old)
    )
    differences = ours - theirs
    spread = differences[1:] - differences[0]
    spread = spread[np.isfinite(spread)]
    if len(spread) < RESAMPLES / 2:
        return None
    new_score, old_score = (form.measure(truth, values, folds=folds)[0] for values in (new, old))
    ends = new_score - old_score + shrink * np.quantile(spread, [0.025, 0.975])
    # Where few rows differ an end is exactly zero, and rounding must not put it beyond noise.
    low, high = np.where(abs(ends) < 1e-12 * abs(old_score), 0, ends)
    return float(low), float(high)
