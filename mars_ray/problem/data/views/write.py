"""Writing the tables of a view, and placing its rows' files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.read.cells import Array, positions, texts
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.views.links import Link, link_all
from mars_ray.problem.data.write_csv import csv_lines, write_header, write_lines, write_rows
from mars_ray.threads import ahead

CHUNK_BYTES = 2**22


def write_view(
    dataset: Dataset,
    folder: Path,
    train: Array,
    test: Array,
    namesakes: Array,
    constant: Mapping[str, str],
    cuts: Mapping[str, float],
    link: Link,
) -> None:
    """Write a view of these rows. `namesakes` gives, for each row, the row whose id it has in the view."""
    schema, ids = dataset.schema, dataset.ids.take(namesakes)
    first = {}  # the columns before the features
    for part, rows in (("train", train), ("test", test)):
        own = ids.take(rows)
        first[part] = [
            own,
            *(_place_files(dataset, name, part, rows, own, folder, link) for name in dataset.paths),
        ]
    swapped = None if ids.equals(dataset.ids) else ids
    renamed = {c: _renamed(dataset, dataset.column(c), swapped) for c in schema.references}
    header = [schema.id_column, *dataset.paths, *schema.features]
    with open(folder / "train.csv", "wb") as file:
        write_header(file, [*header, *schema.train_only, *schema.targets])
        held = []
        for pieces, withheld in ahead(_train_pieces(dataset, train, test, first["train"], renamed)):
            write_lines(file, pieces)
            held.append(withheld)
    _write_test(dataset, folder / "test.csv", header, test, first["test"], held, renamed)
    constants = {name: pa.repeat(value, len(test)) for name, value in constant.items()}
    _write_table(folder / "sample_submission.csv", pa.table({schema.id_column: first["test"][0]} | constants))
    for name in schema.sides:
        write_side(dataset, name, folder, np.concatenate([train, test]), namesakes, cuts)
    link_all(schema.shared.items(), folder, link)


def _renamed(dataset: Dataset, cells: pa.Array, swapped: pa.Array | None) -> pa.Array:
    """Return a column that refers to rows, with the ids that those have in the view."""
    return cells if swapped is None else pc.coalesce(swapped.take(pc.index_in(cells, dataset.ids)), cells)


def file_names(dataset: Dataset, column: str, part: str, rows: Array, ids: pa.Array) -> list[str]:
    """Name each row's file for its id in the view, since the user's folders and names may hold the class."""
    folder = part if len(dataset.paths) == 1 else f"{part}/{re.sub(r'[^A-Za-z0-9_]', '_', column)}"
    paths, names, taken = dataset.paths[column], [], set()
    for place, (row, name) in enumerate(zip(rows.tolist(), ids.to_pylist(), strict=True)):
        suffix = "" if paths[row] in dataset.folders else os.path.splitext(paths[row])[1]
        name = name if name.endswith(suffix) else name + suffix
        if name in taken or not re.fullmatch(r"\w[\w.:@+ -]{0,200}", name):
            name = f"={place}{suffix}"
        taken.add(name)
        names.append(f"{folder}/{name}" if paths[row] else "")
    return names


def _place_files(
    dataset: Dataset, column: str, part: str, rows: Array, ids: pa.Array, folder: Path, link: Link
) -> pa.Array:
    paths, names = dataset.paths[column], file_names(dataset, column, part, rows, ids)

    # A link keeps the file's times and inode number, which follow the class where files were saved by class.
    is_withheld = (rows < dataset.train_size) & (part == "test")
    for chosen, place in ((is_withheld, dataset.files.copy), (~is_withheld, link)):
        links = (
            (member, name + member.removeprefix(paths[row]))
            for row, name in compress(zip(rows.tolist(), names, strict=True), chosen.tolist())
            if name
            for member in dataset.files_of(paths[row])
        )
        link_all(links, folder, place)
    return texts(names)


def _lines(
    batch: pa.RecordBatch, names: Sequence[str], rows: slice, renamed: Mapping[str, pa.Array]
) -> pa.Array:
    return csv_lines([renamed[name][rows] if name in renamed else batch[name] for name in names])


def _train_pieces(
    dataset: Dataset, train: Array, test: Array, first: list[pa.Array], renamed: Mapping[str, pa.Array]
) -> Iterator[tuple[list[pa.Array], pa.Array]]:
    """Stream the training table as CSV text: the pieces of its training rows, and the features of those withheld."""
    schema, labels = dataset.schema, [cells.take(train) for cells in dataset.targets.values()]
    kept, withheld = np.zeros((2, dataset.train_size), bool)
    kept[train], withheld[test[test < dataset.train_size]] = True, True
    written = 0
    for rows, batch in dataset.train.pieces():
        if kept[rows].any() or withheld[rows].any():
            middle = [
                _lines(batch, names, rows, renamed) for names in (schema.features, schema.train_only) if names
            ]
            own = slice(written, written + int(kept[rows].sum()))
            written = own.stop
            start, end = (csv_lines([cells[own] for cells in columns]) for columns in (first, labels))
            held = middle[0].filter(withheld[rows]) if schema.features else texts([])
            yield [start, *(lines.filter(kept[rows]) for lines in middle), end], held.cast(pa.large_string())


def _write_test(
    dataset: Dataset,
    path: Path,
    header: list[str],
    rows: Array,
    first: list[pa.Array],
    held: list[pa.Array],
    renamed: Mapping[str, pa.Array],
) -> None:
    features, size = dataset.schema.features, dataset.train_size
    withheld = np.sort(rows[rows < size])
    places = np.where(rows < size, np.searchsorted(withheld, rows), rows - size + len(withheld))
    if features and dataset.test:
        later = {name: cells[size:] for name, cells in renamed.items()}
        held += (
            _lines(b, features, own, later).cast(pa.large_string())
            for own, b in dataset.test.pieces(features)
        )
    lines = [pa.concat_arrays(held)] if features else []
    held.clear()
    step = max(1, CHUNK_BYTES * len(rows) // sum(cells.nbytes for cells in (*first, *lines)))
    with open(path, "wb") as file:
        write_header(file, header)
        for start in range(0, len(rows), step):
            own = slice(start, start + step)
            rest = [cells.take(places[own]).cast(pa.string()) for cells in lines]
            write_lines(file, [csv_lines([cells[own] for cells in first]), *rest])


def write_side(
    dataset: Dataset, name: str, folder: Path, rows: Array, namesakes: Array, cuts: Mapping[str, float]
) -> None:
    """Write a side table. One about rows follows the view's order, and lacks the labelled rows that the view does."""
    side, source = dataset.schema.sides[name], dataset.sides[name]
    table, ids = pa.Table.from_batches(source.batches()), dataset.ids.take(namesakes)
    swapped = None if ids.equals(dataset.ids) else ids
    is_kept = None
    if side.time and name in cuts:
        is_kept = ~(times(source.column(side.time), side.time) >= cuts[name])
    for column in side.references:
        table = table.set_column(
            source.columns.index(column), column, _renamed(dataset, table[column], swapped)
        )
    if side.owner:
        # What is about no row, or an unlabelled one, comes last.
        place = np.full(len(dataset.ids) + 1, len(rows))
        place[dataset.labelled], place[dataset.test_rows] = -1, -1
        place[rows] = np.arange(len(rows))
        places = place[positions(source.column(side.owner), dataset.ids)]
        places = places if is_kept is None else np.where(is_kept, places, -1)
        table = table.take(np.argsort(places, kind="stable")[(places < 0).sum() :])
    elif is_kept is not None:
        table = table.filter(is_kept)
    _write_table(folder / name, table)


def _write_table(path: Path, table: pa.Table) -> None:
    with open(path, "wb") as file:
        write_header(file, table.column_names)
        for batch in table.to_batches(max(1, CHUNK_BYTES * len(table) // max(1, table.nbytes))):
            write_rows(file, batch.columns)
