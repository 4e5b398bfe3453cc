"""Whether a column would give the labels away."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.read.cells import Array, all_match, codes, is_missing, numbers, to_numpy
from mars_ray.problem.data.read.dates import looks_like_dates

MAX_JUDGED_ROWS, LAGS = 20_000, 32


def judged(count: int) -> slice:
    """Evenly spaced rows, enough to judge a column by."""
    return slice(None, None, count // MAX_JUDGED_ROWS + 1)


def label_order(labels: pa.Array) -> Array:
    """The labels as numbers: their own, or one for each class."""
    values = numbers(labels)
    return codes(labels) if np.isnan(values).any() else values


def spells_out(cells: pa.Array, labels: pa.Array) -> bool:
    """Whether each cell holds its label as a word, as train/cat/1.jpg does, whichever the class."""
    pairs = zip(cells.to_pylist(), labels.to_pylist(), strict=True)
    hits = [f" {_spaced(label)} " in f" {_spaced(cell)} " for cell, label in pairs]
    classes = codes(labels)
    return bool((np.bincount(classes, hits) / np.bincount(classes)).mean() > 0.9)


def _spaced(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.lower())


def gives_away(cells: pa.Array, labels: pa.Array) -> bool:
    """Whether a column is the label again: equal to it, rescaled, or its classes under other names."""
    known = ~is_missing(cells)
    if known.sum() < 5:
        return False
    cells, labels = cells.filter(known), labels.filter(known)
    ours, theirs = codes(labels).astype(np.int64), codes(cells)
    if not ours.max() or not theirs.max():
        # A value that only the rows of one class have marks that class.
        return bool(not ours.max() and not known.all())
    if spells_out(cells, labels):
        return True
    x, y = numbers(cells), numbers(labels)
    if np.isfinite(x).all() and np.isfinite(y).all() and np.ptp(x) and np.ptp(y):
        return bool(abs(np.corrcoef(x, y)[0, 1]) > 0.999) or _determines(theirs, ours)
    return _determines(theirs, ours)


def _determines(values: Array, labels: Array) -> bool:
    """Whether the values repeat, and each goes with one label only. Both are numbered from 0."""
    pairs = len(np.unique(labels * (values.max() + 1) + values))
    return bool(pairs == values.max() + 1 <= len(values) / 4)


def follow_labels(ids: pa.Array, answers: Sequence[pa.Array]) -> bool:
    """Whether a row's id says something of its label, as where the rows were sorted by class and then numbered."""
    if looks_like_dates(ids):
        return False
    # A compound key such as 0013_02 may be a feature, so it takes more than a hint to lose it.
    is_counter = all_match(ids[:1000], r"^\D*\d+\D*$")
    samples = [judged(len(ids))]
    if len(ids) > MAX_JUDGED_ROWS:
        samples.append(slice(MAX_JUDGED_ROWS))
    for rows in samples:
        some = ids[rows]
        table = pa.table({"length": pc.utf8_length(some), "id": some})
        order = pc.sort_indices(table, [("length", "ascending"), ("id", "ascending")])
        limit = min(0.5, 4 / len(some) ** 0.5) if is_counter else 0.5
        for labels in (labels[rows] for labels in answers[:20]):
            near = _autocorrelations(ranks(label_order(labels))[to_numpy(order)])
            if abs(near).max() > limit or (is_counter and near.mean() * len(near) ** 0.5 > limit):
                return True
            shapes = pc.replace_substring_regex(some[:2000], r"\d+", "")
            if spells_out(some[:2000], labels[:2000]) or gives_away(shapes, labels[:2000]):
                return True
    return False


def _autocorrelations(values: Array) -> Array:
    centred = values - values.mean()
    lags = range(1, min(LAGS, len(values) // 4) + 1)
    return np.array([centred[lag:] @ centred[:-lag] / (centred @ centred or 1) for lag in lags])
