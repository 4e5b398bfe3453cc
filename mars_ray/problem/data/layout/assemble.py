"""Bringing any known layout to three tables: labelled rows, test rows and the sample submission."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError, UnknownLayout
from mars_ray.problem.data.layout.columns import PART_NAMES, TEST_FOLDER, find_fold_column
from mars_ray.problem.data.layout.file_index import FileIndex
from mars_ray.problem.data.layout.sources import Sources
from mars_ray.problem.data.read.cells import Array, are_distinct, locate, positions, texts
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.names import PART_WORDS, find_name, listed, name_key, part_of
from mars_ray.problem.data.read.tables import Table, memory_table


def assemble(
    files: DataFiles, sources: Sources, index: FileIndex
) -> tuple[Table, Table | None, Table | None]:
    """Return the training table, the test table and the sample submission, with columns spelled alike."""
    for table in sources.main.values():
        if not table.rows:
            raise InputError(f"{table.name} has a header but no rows")
    train, test, sample = sources.train, sources.test, sources.sample
    if train is None:
        train, listed_test = _class_folders(files, index, sample)
        test = listed_test if not sample else None
    if labels := sources.labels:
        train = _join(train, labels.spelled_like(train.columns))
    if validation := sources.validation:
        if labels and not set(train.columns) <= set(validation.spelled_like(train.columns).columns):
            raise UnknownLayout(f"the labels of {validation.name} are not in that table")
        train = _append(train, validation.spelled_like(train.columns))
    if test:
        test = test.spelled_like(train.columns)
        if not set(test.columns) & set(train.columns):
            raise InputError(f"{train.name} and {test.name} share no column. Is a header row missing?")
    elif not sample:
        train, test = _marked_test_rows(train)
        test = test or _unlisted_test_files(files, index, train)
    if sample:
        known = [*train.columns, *(test.columns if test else [])]
        # Among columns that are named for classes, C is not the feature c.
        has_classes = sum(not find_name(name, known) for name in sample.columns[1:50]) > 1
        if has_classes:
            known = [c for c in known if find_name(c, sample.columns[:1])]
        sample = sample.spelled_like(known)
    return train, test, sample


def in_submission_order(test: Table | None, sample: Table | None, keys: Sequence[str]) -> Table | None:
    """Return the test rows in the sample's order, with any keys that only the sample has."""
    if not sample:
        return test
    if not test:
        fields = {key: sample.fields[key] for key in keys or sample.columns[:1]}
        return Table(sample.name, sample.path, fields)
    lacking = {key: sample.column(key) for key in keys if key not in test.fields}
    if keys and not lacking:
        wanted, given = (pc.binary_join_element_wise(*map(t.column, keys), "|") for t in (sample, test))
        if wanted.equals(given):
            return test
        require_unique(wanted, sample.name, ", ".join(keys))
        require_unique(given, test.name, ", ".join(keys))
        order = locate(wanted, given)  # a spreadsheet may have dropped leading zeros from one of the two
        if (order < 0).any() or len(np.unique(order)) != test.rows:
            is_lost = order < 0
            odd = wanted.filter(is_lost) if is_lost.any() else given.filter(positions(given, wanted) < 0)
            fault = UnknownLayout if is_lost.all() else InputError
            raise fault(
                f"{sample.name} does not match {test.name}: only one has {listed(odd[:3].to_pylist())} "
                f"({sample.rows:,} and {test.rows:,} rows)"
            )
        return test.derive(
            sample.path, lambda: iter(pa.Table.from_batches(test.batches()).take(order).to_batches(10**4))
        )
    if sample.rows != test.rows:
        raise UnknownLayout(f"{sample.name} has {sample.rows:,} rows, but {test.name} has {test.rows:,}")
    return test.with_columns(lacking, sample.path) if lacking else test


def require_unique(ids: pa.Array, table: str, column: str) -> None:
    if not are_distinct(ids):
        counts = pc.value_counts(ids)
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        # Where a few ids repeat, that is a fault. Where many do, an example has several rows.
        fault = UnknownLayout if len(ids) - len(counts) > max(3, len(ids) / 20) else InputError
        raise fault(f"{table} has duplicate ids in column {column!r}: {listed(repeated[:4].to_pylist())}")


def _class_folders(files: DataFiles, index: FileIndex, sample: Table | None) -> tuple[Table, Table | None]:
    """Build the training table, and any test table, from one folder of files for each class."""
    names = index.of_part("train", "validation") or index.of_part(None)
    folders = [name.rpartition("/")[0] for name in names]
    classes = [folder.rpartition("/")[2] for folder in folders]
    generic = {"images", "masks", "labels", "annotations", "audio", *PART_WORDS}
    is_flat = len({(part_of(folder), folder.count("/")) for folder in folders}) <= 2
    if not is_flat or not 2 <= len(set(classes)) <= len(names) / 2 or generic & set(classes):
        raise UnknownLayout("there is no training table, and no folder per class")
    if sample and not index.of_part("test") and not index.of_part("train"):
        raise UnknownLayout("there is a sample submission, but no folder is named for training or test files")
    # Refuse a class folder whose name looks like a split, such as train/test_tube/.
    parents = set(map(os.path.dirname, folders))
    for folder in sorted(index.folders):
        above = os.path.dirname(folder)
        if above in parents and part_of(above) not in (None, part_of(folder)):
            raise UnknownLayout(f"{folder} could be a class, or hold {part_of(folder)} files")
    key = sample.columns[0] if sample else "id"
    label = sample.columns[1] if sample and len(sample.columns) == 2 else "label"
    columns = {key: names, label: classes}
    if "validation" in (parts := [part_of(folder) or "train" for folder in folders]):
        columns["split"] = list(parts)
    unlabelled = index.of_part("test")
    short = [os.path.basename(name) for name in unlabelled]
    ids = short if len(set(short)) == len(short) else unlabelled
    test = memory_table(files, TEST_FOLDER, {key: ids}) if ids else None
    return memory_table(files, "the class folders", columns), test


def _unlisted_test_files(files: DataFiles, index: FileIndex, train: Table) -> Table | None:
    """Build a test table from a folder of files that no table lists, naming them as the training table does."""
    if not (names := index.of_part("test")):
        return None
    key = train.columns[0]
    cells = train.head[key][:50].to_pylist()
    if not index.names_files(cells, "train") or not (first := index.resolve(cells[0], "train")):
        raise UnknownLayout(f"no table lists the test files, such as {names[0]}")
    if "/" not in cells[0]:
        names = [os.path.basename(name) for name in names]
        names = names if first.endswith(cells[0]) else [os.path.splitext(name)[0] for name in names]
    return memory_table(files, TEST_FOLDER, {key: names})


def _join(train: Table, labels: Table) -> Table:
    """Add the columns of a table of labels to the training table, by a shared column or else by position."""
    key = next((column for column in labels.columns if column in train.columns), None)
    added = [column for column in labels.columns if column not in train.columns]
    if not added:
        return train
    if key:
        ours, theirs = train.column(key), labels.column(key)
        require_unique(theirs, labels.name, key)
        rows = positions(ours, theirs)
        if (rows >= 0).mean() < 0.01:
            raise InputError(f"{labels.name} and {train.name} do not have the same ids in column {key!r}")
        ours, theirs = ours.filter(rows < 0), theirs.filter(positions(theirs, ours) < 0)
        found = locate(ours, theirs)
        if (found >= 0).any():
            row = int((found >= 0).argmax())
            raise InputError(
                f"{train.name} has the id {ours[row].as_py()!r} where {labels.name} has "
                f"{theirs[found[row]].as_py()!r}: write the ids alike in both"
            )
    elif labels.rows == train.rows:
        rows = np.arange(train.rows)
    else:
        raise UnknownLayout(f"{labels.name} shares no column with {train.name}, and differs in length")
    cells = {c: labels.column(c).take(pa.array(rows, mask=rows < 0)).fill_null("") for c in added}
    return train.with_columns(cells, labels.path)


def _append(train: Table, validation: Table) -> Table:
    """Append the validation table to the training table, with a new column that tells them apart."""
    if lacking := [column for column in train.columns if column not in validation.columns]:
        raise InputError(f"{validation.name} lacks columns of {train.name}: {listed(lacking)}")
    name = next(name for name in ("split", "partition", "subset", "usage") if not train.find(name))

    def batches() -> Iterator[pa.RecordBatch]:
        for part, table in (("train", train), ("validation", validation)):
            for batch in table.batches(train.columns):
                yield batch.append_column(name, texts([part] * len(batch)))

    return train.derive(validation.path, batches)


def _marked_test_rows(table: Table) -> tuple[Table, Table | None]:
    """Split off the test rows that a column such as `split` marks, if one does."""
    for column in (column for column in table.columns if name_key(column) in PART_NAMES):
        parts = [PART_WORDS.get(cell.lower()) for cell in table.column(column).to_pylist()]
        if "test" not in parts or not {"train", "validation"} & set(parts):
            continue
        if column != find_fold_column(table, None):
            raise UnknownLayout(
                f"column {column!r} seems to mark test rows, but can be followed only if it names every row's "
                "part, with no column of folds before it"
            )

        def only(keep: Array, part: str) -> Table:
            return table.derive(part, lambda: (batch.filter(keep[rows]) for rows, batch in table.pieces()))

        return only(np.array(parts) != "test", "train"), only(np.array(parts) == "test", "test")
    return table, None
