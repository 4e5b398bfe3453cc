"""Other tables in the data. Solutions get those that join to the rows, less any column that holds a label."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.task.layout.dataset import Dataset
from mars_ray.task.layout.leaks import gives_away, judged
from mars_ray.task.layout.recipe import Side
from mars_ray.task.read.cells import Array, positions
from mars_ray.task.read.names import PART_WORDS, part_of, stem, words
from mars_ray.task.read.tables import Table, open_table


def _open(dataset: Dataset, name: str) -> Table:
    known = [dataset.recipe.id_column, *dataset.train.columns]
    return open_table(dataset.files, name).spelled_like(list(dict.fromkeys(known)))


def _rows(dataset: Dataset, table: Table) -> Array:
    """The dataset's row for each row of a table that has the id column, or -1."""
    ids, own = table.column(dataset.recipe.id_column), dataset.own_ids
    if part_of(table.name) == "test":
        found = positions(ids, own[dataset.train_size :])
        return np.where(found < 0, -1, found + dataset.train_size)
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
    covered = np.zeros(dataset.train_size + dataset.test_size, bool)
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
    if by_id and dataset.test_size and not covered[dataset.train_size :].any():
        return None
    has_row = pc.if_else(pa.array(covered[dataset.labelled]), "1", "")
    if by_id and any(gives_away(has_row, labels) for labels in dataset.answers()):
        return None
    if len(columns) <= len(keys):
        return None
    withheld = [column for column in tables[0].columns if column not in columns]
    return Side(sources=[table.name for table in tables], columns=columns, by_id=by_id, withheld=withheld)


def _leaks(dataset: Dataset, table: Table, column: str, own: Array, rows: Array) -> bool:
    some = judged(len(own))
    cells = table.column(column).take(own[some])
    return any(gives_away(cells, labels.take(rows[some])) for labels in dataset.targets.values())


def side_table(dataset: Dataset, side: Side, rows: Array, ids: pa.Array) -> pa.Table:
    """The table for a view that holds these rows under these ids, in the view's order."""
    tables = [_open(dataset, name) for name in side.sources]
    whole = pa.Table.from_batches([batch for table in tables for batch in table.batches(side.columns)])
    if not side.by_id:
        return whole
    place = np.full(dataset.train_size + dataset.test_size + 1, -1)  # the last stays -1, for unknown ids
    place[rows] = np.arange(len(rows))
    places = place[np.concatenate([_rows(dataset, table) for table in tables])]
    order = np.argsort(places, kind="stable")[(places < 0).sum() :]
    name = dataset.recipe.id_column
    return whole.take(order).set_column(side.columns.index(name), name, ids.take(places[order]))
