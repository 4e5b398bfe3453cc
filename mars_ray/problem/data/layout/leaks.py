"""Whether a column would give the labels away."""

import re

import numpy as np
import pyarrow as pa

from mars_ray.problem.data.read.cells import Array, codes, is_missing, numbers

MAX_JUDGED_ROWS = 20_000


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
    pairs = len(np.unique(labels * (values.max() + 1) + values))
    return bool(pairs == values.max() + 1 <= len(values) / 4)
