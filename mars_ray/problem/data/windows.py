"""Splitting by time: the latest rows are withheld, in windows with the same gap and span as the test rows."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.partition import NEVER, SEALED_SHARE, VALIDATION_SHARE, Partition
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.read.dates import times

BLOCKS = 10  # of time in a window, for intervals where the windows are few
FEW_WINDOWS = 3
LARGE = 100_000  # rows, from which training is costly


@dataclass(frozen=True)
class Wanted:
    """What is asked of a split. Where a field is None, the rules choose."""

    folds: int | None
    share: float | None
    sealed_share: float | None
    node_seconds: float
    usual_folds: int  # where neither the user nor a horizon says how many
    known: Array | None = None  # marks the rows that may not be sealed


def by_time(dataset: Dataset, column: str, horizon: int | None, wanted: Wanted, stretch: int) -> Partition:
    """Withhold the latest rows. One time is never on both sides, and rows without a time are trained on.

    `stretch` lengthens the windows, for a metric that shorter ones leave undefined.
    """
    moments, later = _moments(dataset, column)
    distinct = np.unique(moments[~np.isnan(moments)])
    if len(distinct) < 2:
        raise ValueError(f"column {column!r} holds fewer than two different times")
    steps = np.searchsorted(distinct, np.nan_to_num(moments, nan=distinct[0]))
    gap, length = (0, horizon) if horizon else _test_gap_and_span(distinct, later)
    how = f"the latest by {column!r}"
    if length and not wanted.share:
        starts, sealed, gap, window = _windows(dataset, len(distinct), gap, length * stretch, wanted)
        how += f", predicted {window:,} time step{'s' * (window > 1)} at once"
        how += f" after a gap of {gap:,}" if gap else ""
        how += f", though the test rows span {length:,}" if window != length else ""
    else:
        (starts, sealed), gap = _starts_by_share(np.sort(steps), wanted), 0
    if len(starts) <= sealed or starts[0] < 1:
        raise ValueError(f"column {column!r} holds too few different times")
    eras = np.searchsorted(starts, steps, "right") - 1
    folds = np.where(steps >= starts[eras] + gap, eras, NEVER)
    ends = np.append(starts[1:], len(distinct))
    blocks = (steps - starts[eras] - gap) * BLOCKS // (ends - starts - gap)[eras]
    is_few = np.where(eras < len(starts) - sealed, len(starts) - sealed, sealed) < FEW_WINDOWS
    return Partition(folds, eras * BLOCKS + blocks * is_few, how, sealed, eras)


def _moments(dataset: Dataset, column: str) -> tuple[Array, Array]:
    """Return the times of the labelled rows, and of those test rows that have one."""
    cells = dataset.train.column(column).take(dataset.labelled)
    if dataset.test and column in dataset.test.fields:
        with suppress(ValueError):
            both = times(pa.concat_arrays([cells, dataset.test.column(column)]), column)
            later = both[len(cells) :]
            return both[: len(cells)], later[~np.isnan(later)]
    return times(cells, column), np.empty(0)


def _test_gap_and_span(distinct: Array, later: Array) -> tuple[int, int | None]:
    """Return the gap before the test rows and their span, counted in the training rows' time steps."""
    later = later[later >= distinct[-1]] if (later >= distinct[-1]).sum() > 0.9 * len(later) else later[:0]
    if not len(later):
        return 0, None
    intervals = np.diff(distinct)
    slack, wait = np.median(intervals) / 2, later.min() - distinct[-1]
    length = int((distinct >= distinct[-1] - np.ptp(later) - slack).sum())
    is_apart = wait > 1.5 * intervals.max()  # and not only by a weekend
    return int((distinct > distinct[-1] - wait + slack).sum()) - 1 if is_apart else 0, length


def _windows(
    dataset: Dataset, count: int, gap: int, length: int, wanted: Wanted
) -> tuple[Array, int, int, int]:
    """Return the steps at which windows start, how many are sealed, and a gap and length that the history allows."""
    seals = wanted.sealed_share != 0
    least = (wanted.folds or 1) + seals
    most = max(count // 2, min(least, count - 1))
    room = max(1, most // least)
    gap = min(gap, max(room - length, room // 2))
    length = min(length, room - gap)
    capacity, rows = most // (gap + length), len(dataset.labelled) * length / count
    # One window is one draw of the future, so take several where training is cheap or a window is small.
    if dataset.paths:
        ideal = 1
    elif len(dataset.labelled) >= LARGE:
        ideal = FEW_WINDOWS if rows < 1000 else 1
    else:
        ideal = min(20, max(5, math.ceil(20 / rows))) if rows < 1000 else FEW_WINDOWS
    fewest = FEW_WINDOWS if rows < 10 else 1
    folds = wanted.folds or min(
        ideal, max(fewest, int(wanted.node_seconds // 60)), capacity - seals * (capacity // 2)
    )
    sealed = min(ideal, max(fewest, int(wanted.node_seconds // 6)))
    if wanted.sealed_share is not None:
        sealed = math.ceil(wanted.sealed_share * count / (gap + length))
    sealed = min(sealed, max(0, capacity - folds))
    return count - (gap + length) * np.arange(min(capacity, folds + sealed), 0, -1), sealed, gap, length


def _starts_by_share(steps: Array, wanted: Wanted) -> tuple[Array, int]:
    """Where no horizon is known, cut by shares of rows. Returns the windows' starts, and how many are sealed."""
    folds, first = wanted.folds or wanted.usual_folds, steps[steps > 0][0]
    sealed_share = SEALED_SHARE if wanted.sealed_share is None else wanted.sealed_share
    seal = [max(first, steps[int(len(steps) * (1 - sealed_share))])] if sealed_share else []
    steps = steps[steps < seal[0]] if seal else steps
    held = min(0.5, (wanted.share or VALIDATION_SHARE) * folds)
    starts = steps[(len(steps) * (1 - held + held * np.arange(folds) / folds)).astype(int)]
    return np.unique([*np.maximum(starts, first), *seal]), len(seal)
