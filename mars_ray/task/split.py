"""Choosing the validation rows."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.settings import Split
from mars_ray.task.combine import canonical
from mars_ray.task.dataset import Dataset
from mars_ray.task.dialect import MISSING, NUMBER
from mars_ray.task.files import PART_WORDS
from mars_ray.task.recipe import FLAG_NAMES, FOLD_NAMES
from mars_ray.task.tables import Array, codes, fold, is_missing, mask, numbers, shuffled

NEVER = -1  # the fold of a row that is always trained on
DATE = (
    r"^((19|20)\d\d[-/.](0?[1-9]|1[0-2])\b|\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}"
    r"|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
)
TIME_BLOCKS = 20


@dataclass(frozen=True)
class Partition:
    """Each array has one entry per labelled row."""

    folds: Array  # the fold that scores the row, or NEVER
    units: Array | None  # rows of one unit are not independent: a group, or a block of time
    forward: bool  # a fold trains on earlier folds only
    how: str
    is_supplied: bool = False

    @property
    def count(self) -> int:
        return int(self.folds.max()) + 1

    def training(self, number: int) -> Array:
        return np.asarray(self.folds < number if self.forward else self.folds != number)


def looks_like_dates(cells: pa.Array) -> bool:
    """Judged on the first cells."""
    known = set(map(str.strip, cells[:50].to_pylist())).difference(MISSING)
    return bool(known) and all(re.match(DATE, cell) and not re.match(NUMBER, cell) for cell in known)


def times(cells: pa.Array, column: str) -> Array:
    """Numbers in the order of time, NaN where a cell is empty. ValueError if these are not times."""
    missing = is_missing(cells)
    values = numbers(cells)
    if not np.isnan(values[~missing]).any():
        return values
    encoded = pc.if_else(pa.array(missing), None, cells).dictionary_encode()
    try:
        moments = mask(encoded.dictionary.cast(pa.timestamp("us")).cast(pa.int64()))
    except pa.ArrowInvalid:
        moments = _written_dates(encoded.dictionary.to_pylist(), column)
    return np.where(missing, np.nan, moments[mask(encoded.indices.fill_null(0))])


def _written_dates(cells: list[str], column: str) -> Array:
    import warnings

    import pandas as pd  # late: only dates that are not ISO 8601 need it
    from pandas.tseries.api import guess_datetime_format

    readings = []
    with warnings.catch_warnings(action="ignore"):
        orders = [False] if re.match(r"\d{4}", cells[0]) else [False, True]
        forms = {guess_datetime_format(cells[0], dayfirst=order) for order in orders}
        if short := re.fullmatch(r"\d\d?([-/.])\d\d?\1\d\d( \d\d?:\d\d)?(:\d\d)?", cells[0]):
            clock = " %H:%M" * bool(short[2]) + ":%S" * bool(short[3])
            forms = {short[1].join(parts) + clock for parts in (("%d", "%m", "%y"), ("%m", "%d", "%y"))}
        for form in sorted(filter(None, forms)) or ["ISO8601"]:
            parsed = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
            if not parsed.isna().any():
                readings.append(np.asarray(parsed.as_unit("us").asi8))
    if not readings:
        raise ValueError(
            f"column {column!r} does not hold numbers or dates in one format, such as 2024-01-31"
        )
    if len(readings) > 1 and (np.argsort(readings[0]) != np.argsort(readings[1])).any():
        raise InputError(
            f"in column {column!r}, {cells[0]!r} could be day first or month first: write dates as 2024-01-31"
        )
    return readings[0]


def supplied(dataset: Dataset) -> Partition | None:
    """The user's own validation rows or folds."""
    if not (column := dataset.recipe.fold_column):
        return None
    encoded = dataset.train.column(column).take(dataset.labelled).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    if fold(column) in FOLD_NAMES:
        names = sorted(set(values) - {"", "-1"}, key=lambda value: (len(value), value))
        numbered = [names.index(value) if value in names else NEVER for value in values]
    elif fold(column) in FLAG_NAMES:
        numbered = [0 if canonical(value) == "1" else NEVER for value in values]
    else:
        numbered = [NEVER if PART_WORDS[value.lower()] == "train" else 0 for value in values]
    if len(set(numbered)) < 2:
        return None
    how = (
        f"as column {column!r} gives them" if max(numbered) else "the validation set that came with the data"
    )
    return Partition(np.array(numbered)[mask(encoded.indices)], None, False, how, True)


def partition(
    dataset: Dataset,
    split: Split,
    column: str | None,
    strata: Array | None,
    share: float,
    folds: int,
    seed: int,
) -> Partition:
    """ValueError where the data cannot be split that way."""
    keys = shuffled(len(dataset.labelled), seed)
    if split in ("random", "stratified") or column is None:
        stratify = split == "stratified" and strata is not None and np.bincount(strata).max() > 1
        how = "drawn at random, stratified by the target" if stratify else "drawn at random"
        return Partition(_by_row(strata if stratify else None, keys, share, folds), None, False, how)
    cells = dataset.train.column(column).take(dataset.labelled)
    if split == "time":
        return _by_time(times(cells, column), column, share, folds)
    groups = codes(cells)
    if not groups.max():
        raise ValueError(f"column {column!r} holds one value, so it cannot keep groups apart")
    return Partition(_by_group(groups, seed, share, folds), groups, False, f"whole groups of {column!r}")


def _by_row(strata: Array | None, keys: Array, share: float, folds: int) -> Array:
    """Deal out the shuffled rows class by class. A class's only row is always trained on."""
    strata = np.zeros(len(keys), int) if strata is None else strata
    counts = np.bincount(strata)
    order = np.argsort(keys)
    order = order[np.argsort(strata.astype(np.uint16)[order], kind="stable")]
    order = order[counts[strata[order]] > 1]
    place = np.arange(len(order))
    result = np.full(len(keys), NEVER)
    if folds > 1:
        result[order] = place % folds
        return result
    result[order[np.floor((place + 1) * share) > np.floor(place * share)]] = 0
    if len(counts) <= 20:  # metrics such as AUC need every class
        for missed in np.flatnonzero((counts > 1) & (np.bincount(strata, result == 0) == 0)):
            result[order[strata[order] == missed][0]] = 0
    return result


def _by_group(groups: Array, seed: int, share: float, folds: int) -> Array:
    sizes = np.bincount(groups)
    order = np.argsort(shuffled(len(sizes), seed))
    result = np.full(len(sizes), NEVER)
    if folds > 1:
        by_size = order[np.argsort(-sizes[order], kind="stable")]
        turn = np.arange(len(sizes)) % (2 * folds)
        result[by_size] = np.minimum(turn, 2 * folds - 1 - turn)  # back and forth, to even the folds out
    else:
        order = order[sizes[order] <= max(len(groups) / 2, sizes.min())]
        taken = 1 + abs(sizes[order].cumsum() - share * len(groups)).argmin()
        result[order[: min(taken, len(sizes) - 1)]] = 0
    return np.asarray(result[groups])


def _by_time(moments: Array, column: str, share: float, folds: int) -> Partition:
    """The latest rows. One moment is never on both sides, and rows without a time are trained on."""
    known = np.sort(moments[~np.isnan(moments)])
    if not len(known) or known[0] == known[-1]:
        raise ValueError(f"column {column!r} holds fewer than two different times")
    held = min(0.5, share * folds)
    starts = known[(len(known) * (1 - held + held * np.arange(folds) / folds)).astype(int)]
    starts = np.unique(np.maximum(starts, known[known > known[0]][0]))
    moments = np.nan_to_num(moments, nan=known[0])
    scored = known[known >= starts[0]]
    edges = scored[len(scored) * np.arange(TIME_BLOCKS) // TIME_BLOCKS]
    blocks = np.searchsorted(edges, moments, "right")
    return Partition(np.searchsorted(starts, moments, "right") - 1, blocks, True, f"the latest by {column!r}")
