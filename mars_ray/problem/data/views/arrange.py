"""Which rows each view holds, and in what order."""

import numpy as np

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.leaks import label_order
from mars_ray.problem.data.read.cells import Array, codes, random_keys, row_codes
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.views.order import RowOrder, window_order
from mars_ray.problem.facts import Series, TaskFacts

TRIAL_ABOVE = 3000
TRIAL_TRAIN, TRIAL_TEST, TRIAL_GROUPS = 1000, 200, 5


def row_order(dataset: Dataset, facts: TaskFacts) -> RowOrder:
    """Return the order in which solutions get the withheld rows."""
    column, series = facts.split_column, facts.layout and facts.layout.series
    if facts.split == "time" and column:
        return window_order(dataset, column, series.columns if series else [])
    return RowOrder(groups=[column] if facts.split == "group" and column in dataset.schema.features else [])


def mixed_rows(dataset: Dataset, held: Array, beside: Array, order: RowOrder, salt: int) -> Array:
    """Withheld rows mixed with the test rows `beside` them, so that a row's place gives nothing away."""
    rows = np.concatenate([held, beside])
    keys = random_keys(len(rows), salt)
    if order.groups and not order.time:
        groups = codes(dataset.column(order.groups[0]).take(rows))
        # Order within a group may be a sequence, which is kept unless it is the order of the labels.
        if not _sorted_within(dataset, held, groups[: len(held)]):
            keys = np.arange(len(rows))
        return np.asarray(rows[np.lexsort((keys, random_keys(groups.max() + 1, salt)[groups]))])
    return order.sort(dataset, rows[np.argsort(keys)])


def first_unit(dataset: Dataset, rows: Array, split_column: str | None) -> Array:
    """Return the smallest batch that new data could be: the first row, or all the rows of its time or group."""
    if not split_column:
        return rows[:1]
    return np.asarray(rows[codes(dataset.any_column(split_column).take(rows)) == 0])


def _sorted_within(dataset: Dataset, rows: Array, groups: Array) -> bool:
    order = np.argsort(groups, kind="stable")
    steps = np.diff(label_order(dataset.targets[dataset.schema.targets[0]].take(rows[order])))
    steps = np.sign(steps[(np.diff(groups[order]) == 0) & (steps != 0)])
    return bool(len(steps) and abs(steps.mean()) > 0.9)


def trial_rows(
    dataset: Dataset,
    train: Array,
    test: Array,
    classes: Array | None,
    split: str | None,
    column: str | None,
    series: Series | None = None,
) -> tuple[Array, Array]:
    """Return a few training and test rows: whole series, groups or times, or a draw. Each class keeps some."""
    units = np.arange(len(dataset.ids))
    if column:
        names = series.columns if series else [column]
        cells = list(map(dataset.any_column, names))
        own = row_codes(cells, len(cells[0]) if cells else len(units))
        units = np.concatenate([own, units[len(own) :]])
    if column and split == "time" and not series:
        order = np.argsort(-times(dataset.train.column(column), column)[train], kind="stable")
    else:
        is_tested = np.isin(units[train], units[test])  # a series that has ended has no rows to predict
        order = np.lexsort((random_keys(len(units), 0)[units[train]], ~is_tested))
    ordered = units[train[order]]
    first = ordered[np.flatnonzero(np.diff(ordered, prepend=-1))[: TRIAL_GROUPS if split == "group" else 2]]
    chosen = [ordered[:TRIAL_TRAIN], first]
    if classes is not None:
        by_class = order[np.argsort(classes[order], kind="stable")]
        place = np.arange(len(train)) - np.searchsorted(classes[by_class], classes[by_class])
        chosen.append(units[train[by_class[place < (10 if classes.max() < 100 else 2)]]])
    kept = np.concatenate(chosen)
    tested = kept if series else units[test[:TRIAL_TEST]]
    return train[np.isin(units[train], kept)], test[np.isin(units[test], tested)]
