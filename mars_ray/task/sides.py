"""Other tables in the data. Solutions get those that join to the rows, less any column that holds a label."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.task.dataset import Dataset
from mars_ray.task.files import PART_WORDS, part_of, words
from mars_ray.task.recipe import Side, stem
from mars_ray.task.tables import Array, Table, codes, is_missing, numbers, open_table, positions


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


def _open(dataset: Dataset, name: str) -> Table:
    known = [dataset.recipe.id_column, *dataset.train.columns]
    return open_table(dataset.files, name).spelled_like(list(dict.fromkeys(known)))


def _rows(dataset: Dataset, table: Table) -> Array:
    """The dataset's row for each row of a table that has the id column, or -1."""
    ids, own = table.column(dataset.recipe.id_column), dataset.own_ids
    if part_of(table.name) == "test":
        found = positions(ids, own[dataset.size :])
        return np.where(found < 0, -1, found + dataset.size)
    return positions(ids, own)


def find_sides(dataset: Dataset) -> dict[str, Side]:
    used = set(dataset.used_files())
    # train_events.csv and test_events.csv become one events.csv, since validation rows change sides.
    families = defaultdict(list)
    for name in sorted(set(dataset.recipe.sources.others) - used):
        try:
            table = _open(dataset, name)
        except InputError:
            if name.lower().endswith(".json"):
                continue
            raise
        if table.rows:
            own = "_".join(word for word in words(stem(name)) if word not in PART_WORDS)
            families[re.sub(r"[^\w.-]", "_", (own or "extra") if part_of(name) else stem(name))].append(table)
    sides = {}
    for name, tables in families.items():
        if side := _side(dataset, tables):
            name += "_extra" * (name in ("train", "test", "sample_submission"))
            sides[f"{name}.csv"] = side
    return sides


def _side(dataset: Dataset, tables: list[Table]) -> Side | None:
    id_column = dataset.recipe.id_column
    columns = [column for column in tables[0].columns if all(column in table.columns for table in tables)]
    columns = [column for column in columns if column not in dataset.paths]  # views rename files
    by_id = id_column in columns and id_column in dataset.train.columns
    keys = [id_column] if by_id else [column for column in columns if column in dataset.features]
    if not keys or (not by_id and set(columns) & set(dataset.recipe.targets)):
        return None
    hidden = {
        *dataset.recipe.targets,
        *dataset.train_only,
        dataset.recipe.fold_column,
        *dataset.recipe.row_numbers,
    }
    columns = [column for column in columns if column not in hidden]
    covered = np.zeros(dataset.size + dataset.test_size, bool)
    for table in tables:
        if by_id:
            rows = _rows(dataset, table)
            covered[rows[rows >= 0]] = True
            own = np.flatnonzero(np.isin(rows, dataset.labelled))
            joins = [(own, rows[own])]
        else:
            found = [
                positions(dataset.train.column(key).take(dataset.labelled), table.column(key)) for key in keys
            ]
            joins = [(rows[rows >= 0], dataset.labelled[rows >= 0]) for rows in found]
        columns = [
            c for c in columns if c in keys or not any(_leaks(dataset, table, c, *join) for join in joins)
        ]
    # What is known only of labelled rows would mark the validation rows, and no use can be made of it.
    if by_id and dataset.test_size and not covered[dataset.size :].any():
        return None
    has_row = pc.if_else(pa.array(covered[dataset.labelled]), "1", "")
    if by_id and any(gives_away(has_row, dataset.labels(name)) for name in dataset.targets):
        return None
    if len(columns) <= len(keys):
        return None
    withheld = [column for column in tables[0].columns if column not in columns]
    return Side(sources=[table.name for table in tables], columns=columns, by_id=by_id, withheld=withheld)


def _leaks(dataset: Dataset, table: Table, column: str, own: Array, rows: Array) -> bool:
    step = len(own) // 20_000 + 1
    cells = table.column(column).take(own[::step])
    return any(gives_away(cells, labels.take(rows[::step])) for labels in dataset.targets.values())


def side_table(dataset: Dataset, side: Side, rows: Array, ids: pa.Array) -> pa.Table:
    """The table for a view that holds these rows under these ids, in the view's order."""
    tables = [_open(dataset, name) for name in side.sources]
    whole = pa.Table.from_batches([batch for table in tables for batch in table.batches(side.columns)])
    if not side.by_id:
        return whole
    place = np.full(dataset.size + dataset.test_size + 1, -1)  # the last stays -1, for unknown ids
    place[rows] = np.arange(len(rows))
    places = place[np.concatenate([_rows(dataset, table) for table in tables])]
    order = np.argsort(places, kind="stable")[(places < 0).sum() :]
    name = dataset.recipe.id_column
    return whole.take(order).set_column(side.columns.index(name), name, ids.take(places[order]))
