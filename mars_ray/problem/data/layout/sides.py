"""Other tables in the data. Solutions get those that join to the rows, less any column that holds a label."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.leaks import gives_away, judged
from mars_ray.problem.data.layout.recipe import Side
from mars_ray.problem.data.read.cells import Array, is_missing, positions
from mars_ray.problem.data.read.names import PART_WORDS, part_of, stem, words
from mars_ray.problem.data.read.tables import Table

HASH_FACTOR = 0x9E3779B97F4A7C15
Join = tuple[Array, Array]  # rows of the other table, and the dataset's row for each


def find_sides(dataset: Dataset) -> dict[str, Side]:
    used = set(dataset.used_files())
    # train_events.csv and test_events.csv become one events.csv, since validation rows change sides.
    families = defaultdict(list)
    for name in sorted(set(dataset.recipe.sources.others) - used):
        try:
            table = dataset.open_table(name)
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
    recipe = dataset.recipe
    columns = [column for column in tables[0].columns if all(column in table.columns for table in tables)]
    columns = [column for column in columns if column not in dataset.paths]  # views rename files
    by_id = recipe.id_column in columns and recipe.id_column in dataset.train.columns
    keys = [recipe.id_column] if by_id else [column for column in columns if column in dataset.features]
    if not keys or (not by_id and set(columns) & set(recipe.targets)):
        return None
    joins = [_join_by_id(dataset, tables)] if by_id else _joins_by_features(dataset, tables, keys)
    if by_id:  # having a row at all may mark a class
        has_row = pc.if_else(pa.array(np.isin(dataset.labelled, joins[0][1])), "1", "")
        if any(gives_away(has_row, labels) for labels in dataset.answers()):
            return None
    hidden = {*recipe.targets, *dataset.train_only, recipe.fold_column, *recipe.row_numbers}
    columns = [
        column
        for column in columns
        if column in keys or not (column in hidden or _leaks(dataset, _cells(tables, column), joins))
    ]
    if len(columns) <= len(keys):
        return None
    withheld = [column for column in tables[0].columns if column not in columns]
    return Side(sources=[table.name for table in tables], columns=columns, by_id=by_id, withheld=withheld)


def _cells(tables: list[Table], column: str) -> pa.Array:
    return pa.concat_arrays([table.column(column) for table in tables])


def _join_by_id(dataset: Dataset, tables: list[Table]) -> Join:
    rows = np.concatenate([dataset.rows_of(table) for table in tables])
    return np.flatnonzero(rows >= 0), rows[rows >= 0]


def _joins_by_features(dataset: Dataset, tables: list[Table], keys: list[str]) -> list[Join]:
    """Join on each shared feature, then on all together: a copy of the labels may have no single key."""
    found, our_hash, their_hash = [], np.zeros(1, np.uint64), np.zeros(1, np.uint64)
    for key in keys:  # one at a time, since all of them may not fit in memory
        theirs = _cells(tables, key)
        found.append(positions(dataset.column(key), theirs))
        our_hash = our_hash * HASH_FACTOR + found[-1].astype(np.uint64)
        their_hash = their_hash * HASH_FACTOR + positions(theirs, theirs).astype(np.uint64)
    if len(keys) > 1:
        found.append(positions(pa.array(our_hash), pa.array(their_hash)))
    return [(own[own >= 0], np.flatnonzero(own >= 0)) for own in found]


def _leaks(dataset: Dataset, cells: pa.Array, joins: list[Join]) -> bool:
    is_known = ~is_missing(cells)
    for own, rows in joins:
        # What is known of labelled rows only was learnt afterwards, and would also mark the validation rows.
        if dataset.test_size and len(known := rows[is_known[own]]) > 0 and known.max() < dataset.train_size:
            return True
        labelled = np.flatnonzero(np.isin(rows, dataset.labelled))
        some = labelled[judged(len(labelled))]
        if any(gives_away(cells.take(own[some]), y.take(rows[some])) for y in dataset.targets.values()):
            return True
    return False


def side_table(dataset: Dataset, side: Side, rows: Array, ids: pa.Array) -> pa.Table:
    """The table for a view that holds these rows under these ids, in the view's order."""
    tables = [dataset.open_table(name) for name in side.sources]
    whole = pa.Table.from_batches([batch for table in tables for batch in table.batches(side.columns)])
    if not side.by_id:
        return whole
    place = np.full(dataset.train_size + dataset.test_size + 1, -1)  # the last stays -1, for unknown ids
    place[rows] = np.arange(len(rows))
    places = place[np.concatenate([dataset.rows_of(table) for table in tables])]
    order = np.argsort(places, kind="stable")[(places < 0).sum() :]
    name = dataset.recipe.id_column
    return whole.take(order).set_column(side.columns.index(name), name, ids.take(places[order]))
