"""Keeping the future out of views: side tables are cut at each row's time and at each window, and lags are dropped."""

import re
from dataclasses import replace

import numpy as np

from mars_ray.problem.data.dataset import Dataset, Side
from mars_ray.problem.data.read.cells import Array, is_missing, positions, row_codes, row_positions
from mars_ray.problem.data.read.dates import looks_like_dates, time_columns, times
from mars_ray.problem.data.read.names import listed, name_key
from mars_ray.problem.data.read.tables import Table

SNAPSHOT = re.compile(
    r"snapshot|asof|cutoff|(prediction|observation|reference|scoring|score|index|ref)(date|time)"
)


def event_time(table: Table, side: Side, rows: Table, column: str) -> str | None:
    """Return the column of a log or a calendar that compares with this column of the rows' times."""
    if joined := [own for own, theirs in side.joins.items() if theirs == column]:
        return joined[0]
    is_dated = looks_like_dates(rows.head[column])
    found = [
        c
        for c in time_columns(table.head, table.columns)
        if c not in side.joins and looks_like_dates(table.head[c]) == is_dated
    ]
    if not found or has_unique_keys(table, side):
        return None
    # An event's own date varies within its entity; one that a join brought along does not.
    sample = table.sample
    kinds = [row_codes([sample[c] for c in (*side.joins, own)], len(sample)).max() + 1 for own in found]
    return next(own for own, count in zip(found, kinds, strict=True) if count > 0.8 * max(kinds))


def has_unique_keys(table: Table, side: Side) -> bool:
    return bool(side.joins and row_codes(map(table.column, side.joins), table.rows).max() + 1 == table.rows)


def with_reach(dataset: Dataset, table: Table, side: Side, column: str) -> Side:
    """Record how far a side table reaches past the test rows' times. `column` is that of the split by time."""
    if not (own := event_time(table, side, dataset.train, column)):
        return side
    latest = float(np.nanmax(times(table.column(own), own)))
    if not dataset.test or column not in dataset.test.fields:
        is_joined = own in side.joins  # what joins on a row's own time is one of its features
        return side.model_copy(update={"time": own, "lead": 0 if is_joined else None, "from_end": is_joined})
    test = times(dataset.column(column), column)[dataset.train_size :]
    from_end = bool(latest >= np.nanmax(test))
    lead = latest - float(np.nanmax(test) if from_end else np.nanmin(test))
    return side.model_copy(update={"time": own, "lead": lead, "from_end": from_end})


def window_cuts(dataset: Dataset, column: str | None, rows: Array) -> dict[str, float]:
    """Return the time from which each side table is hidden while these rows are predicted."""
    sides = {name: side for name, side in dataset.schema.sides.items() if side.time}
    if not (sides and column):
        return {}
    window = times(dataset.train.column(column), column)[rows]

    def cut(side: Side) -> float:
        if side.lead is None:
            return float(window.min())
        return float(np.nextafter((window.max() if side.from_end else window.min()) + side.lead, np.inf))

    return {name: cut(side) for name, side in sides.items()}


def find_snapshot(
    dataset: Dataset, table: Table, side: Side, split_column: str | None
) -> tuple[str, Side] | None:
    """Find the column at whose time each row's events must end.

    The test rows' events end at it while the labelled rows' go on. With no test rows, its name must say so.
    """
    schema = dataset.schema
    for column in time_columns(dataset.train.head, schema.features):
        own = event_time(table, side, dataset.train, column)
        if not own or own in side.joins or not side.joins:
            continue
        try:
            rows, later = _lateness(dataset, table, side, own, column)
        except ValueError:
            continue
        tested = later[rows >= dataset.train_size]
        is_named = bool(SNAPSHOT.search(name_key(column))) or column == split_column
        if (len(tested) and (tested > 0).mean() < 0.001) or (is_named and not dataset.test):
            keeps = bool((tested == 0).any())
            if (later > 0 if keeps else later >= 0).any():
                return column, side.model_copy(update={"snapshot": own, "keeps_snapshot_time": keeps})
    return None


def until_snapshot(dataset: Dataset, table: Table, side: Side, column: str) -> Table:
    """Return a log without the events that came after their row's own time."""
    later = _lateness(dataset, table, side, str(side.snapshot), column)[1]
    is_kept = ~(later > 0 if side.keeps_snapshot_time else later >= 0)
    cut = table.derive(
        (dataset.train.path, dataset.test and dataset.test.path, column),
        lambda: (batch.filter(is_kept[rows]) for rows, batch in table.pieces()),
    )
    return replace(cut, separator=table.separator)


def _lateness(dataset: Dataset, table: Table, side: Side, own: str, column: str) -> tuple[Array, Array]:
    """Return each event's row, the latest of several, and how long after that row's time it came. NaN for no row."""
    moments = times(dataset.column(column), column)
    order = np.argsort(-np.nan_to_num(moments, nan=-np.inf), kind="stable")
    if side.owner:
        found = positions(table.column(side.owner), dataset.ids.take(order))
    else:
        keys = [dataset.column(name).take(order) for name in side.joins.values()]
        found = row_positions(list(map(table.column, side.joins)), keys)
    rows = np.where(found < 0, -1, order[found])
    return rows, np.where(found < 0, np.nan, times(table.column(own), own) - moments[rows])


def without_lags(dataset: Dataset, column: str) -> tuple[Dataset, list[str]]:
    """Keep for training only the features that run out within the test rows, as yesterday's value does.

    A withheld window would have them to its end, and so would hold its own labels. Also returns a note.
    """
    schema, test = dataset.schema, dataset.test
    if not test or column not in test.fields:
        return dataset, []
    gappy = [c for c in schema.features if c not in schema.keys and is_missing(test.sample[c]).any()]
    if not gappy:
        return dataset, []
    moments = np.nan_to_num(times(dataset.column(column), column), nan=-np.inf)
    past, later = moments[dataset.labelled], moments[dataset.train_size :]
    recent = dataset.labelled[past >= np.sort(past)[-len(past) // 10]]
    last = later >= np.sort(later)[-len(later) // 10]
    lags = []
    for name in gappy:
        if is_missing(test.column(name))[last].all():
            by_chance = is_missing(dataset.train.column(name))[recent].mean() ** last.sum()
            if by_chance < 0.001:
                lags.append(name)
    features, train_only = [c for c in schema.features if c not in lags], [*schema.train_only, *lags]
    note = f"The last test rows lack {listed(lags)}, so solutions get that for training only."
    return dataset.amended(features=features, train_only=train_only), [note] if lags else []
