"""Writing the tables of a view, and placing its rows' files."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.read.cells import Array, texts
from mars_ray.problem.data.views.links import Link, link_all
from mars_ray.problem.data.write_csv import csv_lines, write_header, write_lines, write_rows

CHUNK_BYTES = 2**22


def view_columns(dataset: Dataset) -> tuple[list[str], list[str]]:
    """The columns of train.csv and of test.csv."""
    test = [dataset.recipe.id_column, *dataset.recipe.file_columns, *dataset.plain_features]
    return [*test, *dataset.train_only, *dataset.targets], test


def file_names(dataset: Dataset, column: str, part: str, rows: Array, ids: pa.Array) -> list[str]:
    """Name each row's file for its id in the view, since the user's folders and names may hold the class."""
    folder = part if len(dataset.paths) == 1 else f"{part}/{re.sub(r'[^A-Za-z0-9_]', '_', column)}"
    paths, names, taken = dataset.paths[column], [], set()
    for place, (row, name) in enumerate(zip(rows.tolist(), ids.to_pylist(), strict=True)):
        suffix = "" if paths[row] in dataset.index.folders else os.path.splitext(paths[row])[1]
        name = name if name.endswith(suffix) else name + suffix
        if name in taken or not re.fullmatch(r"\w[\w.:@+ -]{0,200}", name):
            name = f"={place}{suffix}"
        taken.add(name)
        names.append(f"{folder}/{name}" if paths[row] else "")
    return names


def place_files(
    dataset: Dataset, part: str, rows: Array, ids: pa.Array, folder: Path, link: Link
) -> list[pa.Array]:
    columns = []
    for column, paths in dataset.paths.items():
        names = file_names(dataset, column, part, rows, ids)
        links = (
            (member, name + member.removeprefix(paths[row]))
            for row, name in zip(rows.tolist(), names, strict=True)
            if name
            for member in dataset.index.files_of(paths[row])
        )
        link_all(links, folder, link)
        columns.append(texts(names))
    return columns


def write_train(
    dataset: Dataset, path: Path, rows: Array, first: list[pa.Array], test: Array
) -> list[pa.Array]:
    """Stream the training rows to a file. Returns the features, as CSV text, of the rows for test.csv."""
    features, labels = dataset.plain_features, [cells.take(rows) for cells in dataset.targets.values()]
    kept, withheld = np.zeros((2, dataset.train_size), bool)
    kept[rows], withheld[test[test < dataset.train_size]] = True, True
    held, read, written = [], 0, 0
    with open(path, "wb") as file:
        write_header(file, view_columns(dataset)[0])
        for batch in dataset.train.batches():
            keep, withhold = kept[read : read + len(batch)], withheld[read : read + len(batch)]
            read += len(batch)
            if not keep.any() and not withhold.any():
                continue
            middle = [
                csv_lines(batch.select(names).columns) for names in (features, dataset.train_only) if names
            ]
            if features:
                held.append(middle[0].filter(withhold).cast(pa.large_string()))
            own = slice(written, written := written + int(keep.sum()))
            start, end = (csv_lines([cells[own] for cells in columns]) for columns in (first, labels))
            write_lines(file, [start, *(lines.filter(keep) for lines in middle), end])
    return held


def write_test(
    dataset: Dataset, path: Path, rows: Array, first: list[pa.Array], held: list[pa.Array]
) -> None:
    withheld = np.sort(rows[rows < dataset.train_size])
    place = np.zeros(dataset.train_size + dataset.test_size, int)
    place[withheld] = np.arange(len(withheld))
    place[dataset.train_size :] = len(withheld) + dataset.test_order
    if (features := dataset.plain_features) and dataset.test:
        held += (csv_lines(batch.columns).cast(pa.large_string()) for batch in dataset.test.batches(features))
    lines = [pa.concat_arrays(held)] if features else []
    held.clear()
    step = max(1, CHUNK_BYTES * len(rows) // sum(cells.nbytes for cells in (*first, *lines)))
    with open(path, "wb") as file:
        write_header(file, view_columns(dataset)[1])
        for start in range(0, len(rows), step):
            own = slice(start, start + step)
            rest = [cells.take(place[rows[own]]).cast(pa.string()) for cells in lines]
            write_lines(file, [csv_lines([cells[own] for cells in first]), *rest])


def write_table(path: Path, table: pa.Table) -> None:
    with open(path, "wb") as file:
        write_header(file, table.column_names)
        for batch in table.to_batches(max(1, CHUNK_BYTES * len(table) // max(1, table.nbytes))):
            write_rows(file, batch.columns)
