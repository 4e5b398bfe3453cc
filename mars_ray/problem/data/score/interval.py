"""Standard errors by the delete-a-group jackknife, which takes any metric and a few large units alike."""

from collections.abc import Callable

import numpy as np

from mars_ray.problem.data.read.cells import Array, random_keys
from mars_ray.problem.noise import Interval, half_width

MIN_UNITS = 3  # with fewer groups or windows, rows stand in for them


def batches(units: Array | None, rows: int, most: int) -> Array:
    """Deal the rows into at most so many batches, keeping each unit whole."""
    numbered = np.arange(rows) if units is None else np.unique(units, return_inverse=True)[1]
    numbered = numbered if numbered.max() + 1 >= MIN_UNITS else np.arange(rows)
    return np.asarray((np.argsort(np.argsort(random_keys(numbered.max() + 1, 0))) % most)[numbered])


def jackknife(statistic: Callable[[Array], Array], batch: Array) -> float | None:
    """Return the half-width of a 95% interval. `statistic` gives a value for each row of a mask of rows to keep."""
    count = int(batch.max()) + 1
    values = statistic(batch != np.arange(count)[:, None]) if count > 1 else np.empty(0)
    values = values[np.isfinite(values)]
    if len(values) < max(2, count / 2):
        return None
    return half_width(float(np.sqrt((len(values) - 1) * values.var())), len(values) - 1)


def around(score: float, half: float, perfect: float) -> Interval:
    """Return an interval that is symmetric in the log of the distance from a perfect score, as errors are."""
    distance = score - perfect
    spread = half / abs(distance)
    # Far into the tail, the exponential would outgrow any sense.
    near = np.exp(-spread)
    far = np.exp(spread) if spread < 1 else np.e * spread
    low, high = sorted(float(perfect + distance * factor) for factor in (near, far))
    return low, high
