"""Bringing any known layout to three tables: labelled rows, test rows and the sample submission."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.layout.columns import TEST_FOLDER, find_fold_column
from mars_ray.problem.data.layout.recipe import Sources, UnknownLayout
from mars_ray.problem.data.layout.references import FileIndex
from mars_ray.problem.data.read.cells import Array, positions, texts
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.names import PART_WORDS, listed, part_of
from mars_ray.problem.data.read.tables import Table, cached_table, open_table


def assemble(
    files: DataFiles, sources: Sources, index: FileIndex
) -> tuple[Table, Table | None, Table | None]:
    train, labels, validation, test, sample = (_open(files, name) if name else None for name in sources.main)
    if train is None:
        train, listed_test = _class_folders(files, index, sample)
        test = listed_test if not sample else None
    if labels:
        train = _join(files, train, labels.spelled_like(train.columns))
    if validation:
        if labels and not set(train.columns) <= set(validation.spelled_like(train.columns).columns):
            raise UnknownLayout(f"the labels of {validation.name} are not in that table")
        train = _append(files, train, validation.spelled_like(train.columns))
    if test:
        test = test.spelled_like(train.columns)
        if not set(test.columns) & set(train.columns):
            raise InputError(f"{train.name} and {test.name} share no column. Is a header row missing?")
    elif not sample:
        train, test = _marked_test_rows(files, train)
        test = test or _unlisted_test_files(files, index, train)
    if sample:
        sample = sample.spelled_like([*train.columns, *(test.columns if test else [])])
    return train, test, sample


def require_unique(ids: pa.Array, table: str, column: str) -> None:
    if pc.count_distinct(ids).as_py() < len(ids):
        counts = pc.value_counts(ids)
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        raise InputError(
            f"{table} has duplicate ids in column {column!r}: {listed(repeated[:4].to_pylist())}"
        )


def _open(files: DataFiles, name: str) -> Table:
    try:
        table = open_table(files, name)
    except InputError as error:
        if name.lower().endswith(".json"):  # JSON holds many things besides tables
            raise UnknownLayout(str(error)) from None
        raise
    if not table.rows:
        raise InputError(f"{name} has a header but no rows")
    return table


def _in_memory(files: DataFiles, name: str, columns: dict[str, list[str]]) -> Table:
    return cached_table(files, name, columns, lambda: iter([pa.record_batch(columns)]))


def _class_folders(files: DataFiles, index: FileIndex, sample: Table | None) -> tuple[Table, Table | None]:
    names = index.of_part("train", "validation") or index.of_part(None)
    folders = [name.rpartition("/")[0] for name in names]
    classes = [folder.rpartition("/")[2] for folder in folders]
    generic = {"images", "masks", "labels", "annotations", "audio", *PART_WORDS}
    is_flat = len({(part_of(folder), folder.count("/")) for folder in folders}) <= 2
    if not is_flat or not 2 <= len(set(classes)) <= len(names) / 2 or generic & set(classes):
        raise UnknownLayout("there is no training table, and no folder per class")
    if sample and not index.of_part("test") and not index.of_part("train"):
        raise UnknownLayout("there is a sample submission, but no folder is named for training or test files")
    key = sample.columns[0] if sample else "id"
    label = sample.columns[1] if sample and len(sample.columns) == 2 else "label"
    columns = {key: names, label: classes}
    if "validation" in (parts := [part_of(folder) or "train" for folder in folders]):
        columns["split"] = list(parts)
    unlabelled = index.of_part("test")
    short = [os.path.basename(name) for name in unlabelled]
    ids = short if len(set(short)) == len(short) else unlabelled
    test = _in_memory(files, TEST_FOLDER, {key: ids}) if ids else None
    return _in_memory(files, "the class folders", columns), test


def _unlisted_test_files(files: DataFiles, index: FileIndex, train: Table) -> Table | None:
    """A folder of test files that no table lists. They are named as the training table names its own."""
    if not (names := index.of_part("test")):
        return None
    key = train.columns[0]
    cells = train.head[key][:50].to_pylist()
    if not index.names_files(cells, "train") or not (first := index.resolve(cells[0], "train")):
        raise UnknownLayout(f"no table lists the test files, such as {names[0]}")
    if "/" not in cells[0]:
        names = [os.path.basename(name) for name in names]
        names = names if first.endswith(cells[0]) else [os.path.splitext(name)[0] for name in names]
    return _in_memory(files, TEST_FOLDER, {key: names})


def _join(files: DataFiles, train: Table, labels: Table) -> Table:
    key = next((column for column in labels.columns if column in train.columns), None)
    added = [column for column in labels.columns if column not in train.columns]
    if not added:
        return train
    if key:
        require_unique(labels.column(key), labels.name, key)
        rows = positions(train.column(key), labels.column(key))
        if (rows >= 0).mean() < 0.01:
            raise InputError(f"{labels.name} and {train.name} do not have the same ids in column {key!r}")
    elif labels.rows == train.rows:
        rows = np.arange(train.rows)
    else:
        raise UnknownLayout(f"{labels.name} shares no column with {train.name}, and differs in length")

    def batches() -> Iterator[pa.RecordBatch]:
        cells = {c: labels.column(c).take(pa.array(rows, mask=rows < 0)).fill_null("") for c in added}
        start = 0
        for batch in train.batches():
            for column in added:
                batch = batch.append_column(column, cells[column].slice(start, len(batch)))
            start += len(batch)
            yield batch

    return cached_table(files, train.name, ("join", train.path, labels.path), batches)


def _append(files: DataFiles, train: Table, validation: Table) -> Table:
    if lacking := [column for column in train.columns if column not in validation.columns]:
        raise InputError(f"{validation.name} lacks columns of {train.name}: {listed(lacking)}")
    name = next(name for name in ("split", "partition", "subset", "usage") if not train.find(name))

    def batches() -> Iterator[pa.RecordBatch]:
        for part, table in (("train", train), ("validation", validation)):
            for batch in table.batches(train.columns):
                yield batch.append_column(name, texts([part] * len(batch)))

    return cached_table(files, train.name, ("append", train.path, validation.path), batches)


def _marked_test_rows(files: DataFiles, table: Table) -> tuple[Table, Table | None]:
    """One table may mark its own test rows in a column such as `split`."""
    if not (column := find_fold_column(table, None)):
        return table, None
    is_test = np.array([PART_WORDS.get(cell.lower()) == "test" for cell in table.column(column).to_pylist()])
    if is_test.all() or not is_test.any():
        return table, None

    def only(keep: Array) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in table.batches():
            yield batch.filter(keep[start : start + len(batch)])
            start += len(batch)

    return (
        cached_table(files, table.name, ("train", table.path), lambda: only(~is_test)),
        cached_table(files, table.name, ("test", table.path), lambda: only(is_test)),
    )
