"""From the user's files to a dataset that has been checked."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError, UnknownLayout
from mars_ray.problem.data.dataset import Dataset, Schema
from mars_ray.problem.data.layout.assemble import assemble, in_submission_order, require_unique
from mars_ray.problem.data.layout.columns import find_columns
from mars_ray.problem.data.layout.file_index import FileIndex
from mars_ray.problem.data.layout.ids import distinct_ids, numbers_after
from mars_ray.problem.data.layout.labels import read_labels
from mars_ray.problem.data.layout.sources import Sources, find_sources
from mars_ray.problem.data.read.cells import NUMBER, texts
from mars_ray.problem.data.read.dates import looks_like_dates
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.formats import NotATable
from mars_ray.problem.data.read.names import PART_WORDS, Part, is_document, listed
from mars_ray.problem.data.read.numerals import with_plain_numbers
from mars_ray.problem.data.read.tables import Table, open_table
from mars_ray.problem.data.read.totals import refuse_totals
from mars_ray.settings import TaskSettings

MIN_ROWS = 5


@dataclass(frozen=True)
class Found:
    """A dataset, with what only its preparation needs."""

    dataset: Dataset
    sources: Sources
    sample: Table | None
    others: list[Table]  # that may become side tables
    notes: list[str]  # for the user

    @cached_property
    def unused_files(self) -> list[str]:
        """The files that were not read as tables and belong to no row."""
        tables = (*self.sources.main.values(), *self.others)
        used = {*(table.name for table in tables), *self.dataset.linked_files()}
        return [name for name in self.dataset.files.names if name not in used and not is_document(name)]


def discover(files: DataFiles, settings: TaskSettings, goal: str, has_classes: bool = False) -> Found:
    """Read and check the data. Raises InputError for a fault, or UnknownLayout where a script might do.

    `has_classes` says that the targets are not numbers, whatever they look like.
    """
    sources = find_sources(files, settings.targets, goal)
    index = FileIndex(files, [table.name for table in sources.main.values()])
    sources = replace(sources, sample=_without_counter(sources))
    for table in (sources.train, sources.validation, sources.labels):
        if table:
            refuse_totals(table)
    found = _read(files, sources, index, settings, goal)
    schema, others = found.dataset.schema, list[Table]()
    row_files = found.dataset.linked_files() if sources.others else ()
    for name in sorted(set(sources.others).difference(row_files)):
        with suppress(NotATable):
            if (other := open_table(files, name)).rows:
                others.append(other)
    main = {role: table for role, table in sources.main.items() if role != "sample"}
    kept = {schema.id_column, *schema.keys, *(schema.targets if has_classes or schema.per_class else ())}
    tables, notes, marks = with_plain_numbers([*main.values(), *others], kept, settings.decimal)
    if tables[: len(main)] != list(main.values()):
        sources = replace(sources, **dict(zip(main, tables, strict=False)))  # type: ignore[arg-type]
        found = _read(files, sources, index, settings, goal)
    _check_features(found, bool(others))
    dataset = found.dataset.amended(marks=marks)
    return replace(found, dataset=dataset, others=tables[len(main) :], notes=notes + found.notes)


def _without_counter(sources: Sources) -> Table | None:
    """Return the sample submission without the unnamed index that a data frame writes before the id."""
    sample, known = sources.sample, sources.test or sources.train
    if not (sample and known and sample.columns[2:]) or sample.columns[0] != "Unnamed: 0":
        return sample
    is_keyed = known.find(sample.columns[1]) and sample.is_unique(sample.columns[1])
    if not is_keyed or known.find("Unnamed: 0"):
        return sample
    return replace(sample, fields=dict(list(sample.fields.items())[1:]))


def _read(files: DataFiles, sources: Sources, index: FileIndex, settings: TaskSettings, goal: str) -> Found:
    train, test, sample = assemble(files, sources, index)
    schema = find_columns(train, test, sample, settings, goal)
    shown = {schema.id_column, schema.fold_column, *schema.keys, *schema.targets}
    shown |= {*schema.features, *schema.train_only}
    counters = [column for column in train.columns if column not in shown]
    notes = [f"Columns that only number the rows are left out: {listed(counters)}."] if counters else []
    if sample and sources.sample:
        names = [name.replace("Unnamed: 0", "") for name in sources.sample.columns]
        keys = [column if column in schema.keys else None for column in sample.columns]
        schema = schema.model_copy(update={"header": list(zip(names, keys, strict=True))})
    test = in_submission_order(test, sample, schema.keys)
    targets = {}
    for name in schema.targets:
        cells = train.column(name)
        targets[name], respelled = read_labels(cells, name, settings.missing_labels, schema.per_class)
        notes += respelled
    train_ids, test_ids = _own_ids(schema, train, test)
    own_ids = pa.concat_arrays([train_ids, test_ids])
    dataset = Dataset(files, schema, train, test, own_ids, own_ids, targets)
    paths = _paths(dataset, index)
    if sources.train:
        ids = distinct_ids(train_ids, test_ids, name_files=bool(paths.keys() - train.fields.keys()))
    else:  # the ids are paths, which hold the class
        ids = pa.concat_arrays([numbers_after(test_ids, train.rows), test_ids])
    features = [column for column in schema.features if column not in paths]
    folders = index.folders.intersection(path for own in paths.values() for path in own) if paths else ()
    dataset = replace(dataset.amended(features=features, folders=sorted(folders)), ids=ids, paths=paths)
    _check_labels(dataset)
    _check_ids(dataset, sources)
    return Found(dataset, sources, sample, [], notes)


def _own_ids(schema: Schema, train: Table, test: Table | None) -> tuple[pa.Array, pa.Array]:
    name, count = schema.id_column, test.rows if test else 0
    return (
        train.column(name) if name in train.fields else texts(np.arange(train.rows)),
        test.column(name) if test and name in test.fields else texts(np.arange(count) + train.rows),
    )


def _paths(dataset: Dataset, index: FileIndex) -> dict[str, list[str]]:
    """Return each row's file or folder, for the features that name files, or else for the id if it does."""
    train, schema = dataset.train, dataset.schema

    def names_files(column: str) -> bool:
        cells = train.head[column][:50].to_pylist()
        # A script of format 1 gave whole paths. A file that merely shares a row's id may hold its answer.
        if dataset.files.made and not any("/" in cell or cell in index.known for cell in cells):
            return False
        # Only an id may name a file by a bare number: a count that happens to be 3 does not mean 3.png.
        is_id = column == schema.id_column or "id" in column.lower()
        return (is_id or not re.match(NUMBER, cells[0])) and index.names_files(cells, "train")

    columns = {column: column for column in schema.features if index.names and names_files(column)}
    if not columns and index.names and schema.id_column in train.fields and names_files(schema.id_column):
        columns = {next(n for n in ("file", "file_path", "mars_file") if not train.find(n)): schema.id_column}
    found = {}
    for name, column in columns.items():
        marks = train.column(schema.fold_column).to_pylist() if schema.fold_column else [""] * train.rows
        parts: list[Part] = [PART_WORDS.get(mark.lower(), "train") for mark in marks]
        parts += ["test"] * len(dataset.test_rows)
        cells = dataset.column(column).to_pylist()
        found[name] = paths = [index.resolve(cell, part) for cell, part in zip(cells, parts, strict=True)]
        rows = (*dataset.labelled, *dataset.test_rows)
        if lost := [cells[row] for row in rows if cells[row] and not paths[row]]:
            raise InputError(f"column {column!r} names files that are not in task.data: {listed(lost, 3)}")
    return found


def _check_labels(dataset: Dataset) -> None:
    table, targets = dataset.train.name, dataset.schema.targets
    if len(dataset.labelled) < MIN_ROWS:
        raise InputError(
            f"{table} has {len(dataset.labelled)} rows with a value for {listed(targets)}, "
            f"and at least {MIN_ROWS} are needed"
        )
    if all(pc.all(pc.equal(labels, labels[0])).as_py() for labels in dataset.answers):
        only = dataset.answers[0][0].as_py()
        raise InputError(f"the target {targets[0]!r} in {table} has only one class, {only!r}")


def _check_ids(dataset: Dataset, sources: Sources) -> None:
    train, test, schema, labelled = dataset.train, dataset.test, dataset.schema, dataset.labelled
    are_distinct = dataset.ids.equals(dataset.own_ids)
    if test:
        for keys in {tuple(schema.keys), (schema.id_column,)} - {()}:
            ids = pc.binary_join_element_wise(*(dataset.column(key)[train.rows :] for key in keys), "|")
            if not are_distinct or keys != (schema.id_column,):
                try:
                    require_unique(ids, test.name, ", ".join(keys))
                except InputError as error:  # if the sample repeats them too, they are meant
                    raise UnknownLayout(str(error)) if sources.sample else error from None
            if pc.equal(ids, "").true_count:
                raise InputError(f"{test.name} has a row with no id in column {keys[0]!r}")
    if not are_distinct:
        # A validation table may number its rows from 1 again.
        first = sources.train.rows if sources.train and sources.validation else train.rows
        for rows in (labelled[labelled < first], labelled[labelled >= first]):
            require_unique(dataset.own_ids.take(rows), train.name, schema.id_column)


def _check_features(found: Found, has_sides: bool) -> None:
    dataset, sample = found.dataset, found.sample
    # A plain series has only a date, and a table of ids may have its features beside it.
    if dataset.paths or has_sides or looks_like_dates(dataset.own_ids):
        return
    if sample and not found.sources.test and set(dataset.schema.features) <= set(dataset.schema.keys[1:]):
        raise UnknownLayout(f"there is a {sample.name}, but no test table or test files to predict from")
    if not dataset.schema.features:
        raise UnknownLayout(f"{dataset.train.name} has no column to predict from")
