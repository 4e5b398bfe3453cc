"""Time series in one long table: the columns that name a series, and the future rows of a forecast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.ids import numbers_after
from mars_ray.problem.data.read.calendar import Calendar, calendar_of
from mars_ray.problem.data.read.cells import (
    Array,
    codes,
    has_fractions,
    is_missing,
    numbers,
    row_codes,
    row_positions,
    texts,
)
from mars_ray.problem.data.read.dates import TIME_WORDS, looks_like_dates, times
from mars_ray.problem.data.read.names import listed, words
from mars_ray.problem.data.read.tables import Table

MAX_HORIZON, MAX_FUTURE_ROWS = 100_000, 20_000_000
MAX_KEYS, MAX_CANDIDATES, MAX_JUDGED = 4, 12, 50_000


@dataclass(frozen=True)
class Panel:
    """A table with at most one labelled row for each series at each time."""

    calendar: Calendar
    series: list[str]  # the columns that name a series; none where there is one series
    codes: Array  # each labelled row's series

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def density(self) -> float:
        return len(self.codes) / self.count / len(self.calendar.history)

    def check(self, horizon: int) -> None:
        if horizon > MAX_HORIZON or horizon * self.count > MAX_FUTURE_ROWS:
            raise ValueError(f"a forecast has at most {MAX_HORIZON:,} periods and {MAX_FUTURE_ROWS:,} rows")


def find_panel(dataset: Dataset, time: str, series: list[str] | None) -> Panel:
    """Read the labelled rows as series through time. Raises ValueError, with the cause, where they are not."""
    train, rows = dataset.train, dataset.labelled
    cells = train.column(time).take(rows)
    calendar = calendar_of(cells, time)
    if series is None:
        series = _series_columns(dataset, time, cells)
    found = row_codes((train.column(name).take(rows) for name in series), len(rows))
    pairs = row_codes([pa.array(found), cells], len(rows))
    if pairs.max() + 1 < len(rows):
        row = int(np.bincount(pairs)[pairs].argmax())
        which = f"of one series, named by {listed(series)}," if series else "that no columns tell apart,"
        raise ValueError(
            f"{train.name} has several rows {which} at {cells[row].as_py()!r} in {time!r}. A forecast needs one "
            "column of times, and one row for each series and time: set task.series, or sum the rows up"
        )
    return Panel(calendar, series, found)


def _series_columns(dataset: Dataset, time: str, cells: pa.Array) -> list[str]:
    """Return the columns that tell the rows of one time apart, and make the fewest series in doing so."""
    moments, head = codes(cells), dataset.train.head
    if (widest := np.bincount(moments).max()) == 1:
        return []
    own = np.flatnonzero(moments % min(len(moments) // MAX_JUDGED + 1, moments.max() // 3 + 1) == 0)
    named = [
        c for c in dataset.schema.features if not TIME_WORDS & set(words(c)) and not looks_like_dates(head[c])
    ]
    named = [c for c in named if c != time and not has_fractions(numbers(head[c]))][: 4 * MAX_CANDIDATES]
    columns = {c: dataset.train.column(c).take(dataset.labelled[own]) for c in named}
    sizes = {c: n for c in named if 1 < (n := pc.count_distinct(columns[c]).as_py()) <= len(own) / 2}
    best, fewest = list[str](), len(own) / 2 + 1
    for size in range(1, MAX_KEYS + 1):
        for names in combinations(list(sizes)[:MAX_CANDIDATES], size):
            counts = [sizes[c] for c in names]
            if np.prod(counts, dtype=float) < widest or max(counts) >= fewest:
                continue
            found = row_codes((columns[c] for c in names), len(own))
            if found.max() + 1 < fewest and len(np.unique(found * len(moments) + moments[own])) == len(own):
                best, fewest = list(names), found.max() + 1
        if fewest <= widest:
            break
    return best


def with_future(
    dataset: Dataset, panel: Panel, horizon: int, others: Sequence[Table]
) -> tuple[Dataset, list[str]]:
    """Add every series' next periods as the test rows. Also returns notes for the user.

    They have the columns that never change within a series, and those that unlabelled rows or one of the
    `others` give for all of them.
    """
    schema, train, time = dataset.schema, dataset.train, panel.calendar.column
    keys = [column for column in train.columns if column in (time, *panel.series)]
    first = dataset.labelled[np.unique(panel.codes, return_index=True)[1]]
    like = np.repeat(first, horizon)  # a row of each future row's series
    future = {name: train.column(name).take(like) for name in panel.series}
    future[time] = texts(panel.calendar.following(horizon)).take(np.tile(np.arange(horizon), panel.count))
    plans = [table.spelled_like(train.columns) for table in (train, *others)]
    plans = [table for table in plans if time in table.fields]
    given = [_rows_of(table, {key: future[key] for key in keys if key in table.fields}) for table in plans]
    partial = []
    for name in (column for column in schema.features if column not in future):
        cells = train.column(name)
        if cells.take(first[panel.codes]).equals(cells.take(dataset.labelled)):
            future[name] = cells.take(like)
            continue
        for table, rows in zip(plans, given, strict=True):
            if name not in table.fields:
                continue
            known = table.column(name).take(rows[rows >= 0])
            if is_missing(known).all():
                continue
            if len(known) == len(like):
                future[name] = known
                break
            partial.append(name)
    test = train.derive((keys, horizon), lambda: iter([pa.record_batch(future)]))
    fresh = numbers_after(dataset.ids, len(like))
    unknown = [column for column in schema.features if column not in future]
    dataset = replace(
        dataset.amended(keys=keys, features=[c for c in schema.features if c in future], train_only=unknown),
        test=test,
        own_ids=pa.concat_arrays([dataset.own_ids, fresh]),
        ids=pa.concat_arrays([dataset.ids, fresh]),
        paths={name: paths + [""] * len(like) for name, paths in dataset.paths.items()},
    )
    partial = [name for name in unknown if name in partial]
    notes = _ended(dataset, panel, horizon)
    if partial:
        notes.insert(
            0, f"Only some future rows have {listed(partial)}, so solutions get it for training only."
        )
    return dataset, notes


def _rows_of(table: Table, wanted: dict[str, pa.Array]) -> Array:
    """Return the row of the table that has each row of these columns, or -1."""
    return row_positions(list(wanted.values()), list(map(table.column, wanted)))


def _ended(dataset: Dataset, panel: Panel, horizon: int) -> list[str]:
    """Return a note of the series that have had no row for a long time."""
    time, steps = panel.calendar.column, len(panel.calendar.history)
    try:
        moments = times(dataset.train.column(time).take(dataset.labelled), time)
    except InputError:  # only the calendar can tell day first from month first
        return []
    order = np.unique(moments, return_inverse=True)[1]
    ended = panel.count - len(np.unique(panel.codes[order >= steps - max(horizon, steps // 5)]))
    note = f"Series that ended long ago are forecast too: {ended:,}. Delete any that are closed."
    return [note] if ended else []
