"""Side tables. Solutions get every one, less any column that could hold labels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset, Side
from mars_ray.problem.data.layout.ids import as_view_ids, holds_ids
from mars_ray.problem.data.layout.leaks import gives_away, judged
from mars_ray.problem.data.layout.timeline import find_snapshot, has_unique_keys, until_snapshot, with_reach
from mars_ray.problem.data.read.cells import (
    Array,
    codes,
    is_missing,
    numbers,
    positions,
    present,
    row_positions,
)
from mars_ray.problem.data.read.names import PART_WORDS, listed, name_key, part_of, stem, words
from mars_ray.problem.data.read.tables import Table

Join = tuple[Array, Array]  # rows of the side table, and the dataset's row for each
MAX_COMPARED = 30  # columns of each table, where none match by name


def with_sides(
    dataset: Dataset, tables: Sequence[Table], time: str | None = None
) -> tuple[Dataset, list[str]]:
    """Add side tables to the dataset. Also returns notes of what solutions do not get.

    `time` is the column of a split by time.
    """
    # train_events.csv and test_events.csv become one events.csv, since validation rows change sides.
    families = defaultdict(list)
    for table in tables:
        families[family_of(table.name)].append(table)
    sides, kept, notes = {}, {}, []
    elsewhere = [column for table in tables for column in table.columns]
    for name, family in families.items():
        name = re.sub(r"[^\w.-]", "_", stem(family[0].name) if len(family) == 1 else name)
        is_taken = name in ("train", "test", "sample_submission") or f"{name}.csv" in sides
        name += "_extra.csv" if is_taken else ".csv"
        table, test_from = _concatenated(dataset, family)
        side = _side(dataset, table, elsewhere)
        renamed = {c: as_view_ids(dataset, table.column(c), test_from) for c in side.references}
        key = (dataset.digest(), dataset.ids[0].as_py(), test_from) if renamed else None
        table = table.with_columns(renamed, key)
        sources = listed([table.name for table in family])
        try:
            side = with_reach(dataset, table, side, time) if time else side
        except ValueError as error:
            raise InputError(f"{sources} cannot be cut at the times of the split: {error}") from None
        if snapshot := find_snapshot(dataset, table, side, time):
            (column, side), before = snapshot, table.rows
            dataset, table = dataset.amended(snapshot=column), until_snapshot(dataset, table, side, column)
            notes.append(
                f"{before - table.rows:,} rows of {sources} came after their row's {column!r}, and are left out."
            )
        is_lookup = not side.owner and not side.time and (not side.joins or has_unique_keys(table, side))
        columns = _safe_columns(dataset, table, side)
        withheld = [
            c
            for c in dict.fromkeys(c for t in family for c in t.columns)
            if not table.find(c) or table.find(c) not in columns
        ]
        if withheld and set(columns) <= set(side.joins):
            notes.append(f"Solutions do not get {sources}: it holds labels, or is about labelled rows only.")
            continue
        if withheld:
            notes.append(f"Solutions get {sources} without {listed(withheld)}, which could hold labels.")
        sides[name] = side.model_copy(
            update={"references": [c for c in side.references if c in columns], "is_lookup": is_lookup}
        )
        kept[name] = replace(table, fields={column: table.fields[column] for column in columns})
    return replace(dataset.amended(sides=sides), sides=kept), notes


def family_of(name: str) -> str:
    """Return the name that train_events.csv and test_events.csv share."""
    own = "_".join(word for word in words(stem(name)) if word not in PART_WORDS)
    return (own or "extra") if part_of(name) else stem(name)


def _concatenated(dataset: Dataset, family: list[Table]) -> tuple[Table, int]:
    """Return the tables end to end, and where those that came with the test data start."""
    family = sorted(family, key=lambda table: part_of(table.name) == "test")
    first = family[0].spelled_like([dataset.schema.id_column, *dataset.train.columns])
    tables = [first, *(table.spelled_like(first.columns) for table in family[1:])]
    columns = [column for column in first.columns if all(column in table.fields for table in tables)]

    def batches() -> Iterator[pa.RecordBatch]:
        return (batch for table in tables for batch in table.batches(columns))

    whole = first.derive([table.path for table in tables], batches) if len(tables) > 1 and columns else first
    return whole, sum(table.rows for table in tables if part_of(table.name) != "test")


def _side(dataset: Dataset, table: Table, elsewhere: Sequence[str]) -> Side:
    """Find the columns that join: by name, or else by their values. `elsewhere` are all side tables' columns."""
    id_column, features = dataset.schema.id_column, dataset.schema.features
    joins = {column: column for column in table.columns if column in features}
    # The `id` of stores.csv is the rows' `store_id`, and not their own id.
    key, subject = table.columns[0], name_key(stem(table.name))
    if name_key(key) in ("id", "key", "code"):
        forms = {
            subject,
            subject.removesuffix("s"),
            subject.removesuffix("es"),
            subject.removesuffix("ies") + "y",
        }
        for feature in (c for c in features if re.sub("(id|key|code)$", "", name_key(c)) in forms):
            joins[key] = feature
        is_rows_own = forms & {name_key(stem(dataset.train.name)), name_key(id_column).removesuffix("id")}
        if not is_rows_own and any(name_key(c) == form + name_key(key) for c in elsewhere for form in forms):
            return Side(joins=joins)  # it joins to another side table, as products do to orders
    references = [c for c in table.columns if c not in joins and holds_ids(dataset, c, table.sample[c])]
    if id_column in table.fields and id_column in dataset.train.fields and id_column not in joins:
        # An event has an `id` of its own, beside the `customer_id`.
        entity = set(words(stem(dataset.train.name).removesuffix("s")))
        rivals = [
            c
            for c in references
            if c != id_column and (entity & set(words(c)) or table.rows > len(dataset.ids))
        ]
        is_own = name_key(id_column) == "id" and rivals and table.is_unique(id_column)
        others = [c for c in references if c != id_column]
        references = [*rivals, *(c for c in others if c not in rivals)] if is_own else [id_column, *others]
    if not references and not joins:  # the table is there for a reason, whatever its column is called
        found = [c for c in table.columns if holds_ids(dataset, c, table.sample[c], by_any_name=True)]
        found = [c for c in found if not table.is_unique(c)] or found  # an order has a number of its own
        references = found if len(found) == 1 else []
    if references:
        joins = {references[0]: id_column} | joins
    if not joins:
        pairs = product(table.columns[:MAX_COMPARED], features[:MAX_COMPARED])
        joins = {a: b for a, b in pairs if _same_values(table.sample[a], dataset.train.sample[b])}
    return Side(joins=joins, references=references, owner=next(iter(references), None))


def _same_values(ours: pa.Array, theirs: pa.Array) -> bool:
    ours, theirs = (pc.unique(present(cells)) for cells in (ours, theirs))
    shared = pc.is_in(ours, theirs).true_count
    is_text = np.isnan(numbers(ours[:20])).all()
    return bool(shared > 2 and shared > 0.8 * (min if is_text else max)(len(ours), len(theirs)))


def _safe_columns(dataset: Dataset, table: Table, side: Side) -> list[str]:
    """Return the columns that give no label away, under any of the table's joins."""
    schema, joins = dataset.schema, list(_joins(dataset, table, side))
    for _, rows in joins:  # having a row at all may mark a class
        has_row = pc.if_else(pa.array(np.isin(dataset.labelled, rows)), "1", "")
        if any(gives_away(has_row, labels) for labels in dataset.answers):
            return []
    # In a log of events, a column that is named like the target is usually its history.
    is_log = side.owner and not table.is_unique(side.owner)
    hidden = {schema.fold_column, *dataset.paths}
    if not is_log:
        hidden.update(schema.targets, schema.train_only)
    shown = {schema.id_column, *schema.features, *schema.targets, *schema.train_only}
    hidden.update(c for c in dataset.train.columns if c not in shown)
    return [
        c
        for c in table.columns
        if c in (*side.joins, side.time, side.snapshot)
        or not (c in hidden or _leaks(dataset, table.column(c), joins, bool(side.time)))
    ]


def _joins(dataset: Dataset, table: Table, side: Side) -> Iterator[Join]:
    """Join on the id, on each feature and on all features together. With no key, join by position."""
    if side.owner:
        rows = positions(table.column(side.owner), dataset.ids)
        yield np.flatnonzero(rows >= 0), rows[rows >= 0]
        return
    pairs, size = list(side.joins.items()), len(dataset.ids)
    key_sets = [[pair] for pair in pairs[:MAX_COMPARED]]
    if len(pairs) > 1:
        key_sets.append(pairs)
    for keys in key_sets:
        own = row_positions(
            [dataset.column(ours) for _, ours in keys], [table.column(theirs) for theirs, _ in keys]
        )
        yield own[own >= 0], np.flatnonzero(own >= 0)
    if not pairs and table.rows in (dataset.train_size, size):
        yield np.arange(table.rows), np.arange(table.rows)


def _leaks(dataset: Dataset, cells: pa.Array, joins: list[Join], is_cut: bool) -> bool:
    """Whether a side table's column gives labels away, or marks the labelled rows, under any of these joins.

    `is_cut` says that withheld rows see no more of the table than the test rows do.
    """
    is_known, size = ~is_missing(cells), dataset.train_size
    for own, rows in joins:
        # What is known of labelled rows only was learnt afterwards, and would also mark the validation rows.
        known = rows[is_known[own]]
        expected = len(dataset.test_rows) * len(np.unique(known)) / size  # test rows that should have it
        if not is_cut and (expected > 5 or (expected and rows.max() < size)) and known.max() < size:
            return True
        some = np.flatnonzero(np.isin(rows, dataset.labelled[judged(len(dataset.labelled))]))
        # A value that all of an entity's events repeat counts once.
        pairs = rows[some].astype(np.int64) * len(cells) + codes(cells.take(own[some]))
        some = some[np.unique(pairs, return_index=True)[1]]
        for labels in dataset.targets.values():
            ours, theirs = cells.take(own[some]), labels.take(rows[some])
            is_copy = rows[some][np.isclose(numbers(ours), numbers(theirs), rtol=1e-9, atol=0)]
            is_varied = pc.count_distinct(theirs).as_py() > max(20, len(np.unique(rows[some])) / 2)
            if is_varied and len(np.unique(is_copy)) > 0.9 * len(np.unique(rows[some])):
                return True
            if gives_away(ours[judged(len(some))], theirs[judged(len(some))]):
                return True
    return False
