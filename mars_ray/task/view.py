"""A view: a small description from which any machine builds the input/ folder that a solution sees."""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from mars_ray.errors import InputError
from mars_ray.task.dataset import Dataset
from mars_ray.task.files import MADE, Files, digest, once
from mars_ray.task.recipe import Recipe
from mars_ray.task.sides import side_table
from mars_ray.task.tables import Array, csv_lines, texts, write_header, write_lines, write_rows

Link = Callable[[str, str], None]  # a name among the user's files, and where to put it
CHUNK_BYTES = 2**22


def pack(rows: Array) -> bytes:
    return zlib.compress(np.diff(rows, prepend=0).astype("<i4").tobytes(), 1)


def unpack(packed: bytes) -> Array:
    return np.frombuffer(zlib.decompress(packed), "<i4").cumsum()


def linker(files: Files) -> Link:
    """Hard links. From another file system, one copy in scratch that every view then links to."""

    def link(name: str, target: str) -> None:
        source = files.path(name)
        try:
            os.link(os.path.realpath(source) if os.path.islink(source) else source, target)
        except OSError:
            copy = files.scratch / "copies" / files.key(name)
            with suppress(OSError):
                return os.link(copy, target)
            shutil.copyfile(source, target)
            with suppress(OSError):  # without hard links, each view has its own copy
                copy.parent.mkdir(exist_ok=True)
                os.link(target, copy)
        return None

    return link


def link_all(links: Iterable[tuple[str, str]], folder: Path, link: Link) -> None:
    made = set()
    for name, path in links:
        target = f"{folder}/{path}"
        if (parent := target.rpartition("/")[0]) not in made:
            os.makedirs(parent, exist_ok=True)
            made.add(parent)
        link(name, target)


@dataclass(frozen=True, repr=False)
class View:
    name: str
    data: Path
    made: bytes | None  # what a splitter script wrote
    recipe: Recipe
    fingerprint: str
    train: bytes  # packed row numbers, ascending
    test: bytes  # packed row numbers, in the order of test.csv
    renumber: bool  # hand the ids out in the view's order, so that an id says nothing about its row
    sample: Mapping[str, str]  # output -> its value in sample_submission.csv

    def __repr__(self) -> str:
        return f"View({self.name!r})"

    def build(self, scratch: Path) -> Path:
        """The folder, built on the first call on each machine."""

        def make(folder: Path) -> None:
            files = Files(self.data, scratch, self.made)
            self._write(files, folder, linker(files))

        rows = zlib.crc32(self.train), zlib.crc32(self.test)
        key = digest(self.fingerprint, self.recipe, rows, self.renumber, self.sample)
        return once(scratch / "views" / f"{self.name}-{key}", make)

    def export(self, destination: Path, scratch: Path | None = None) -> None:
        """The same folder, for the user to keep. Given the run's scratch folder, nothing is parsed again."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=destination.parent, prefix=".export-") as temporary:
            files = Files(self.data, scratch or Path(temporary), self.made)

            def link(name: str, target: str) -> None:
                source = os.path.realpath(files.path(name))
                try:
                    os.link(source, target)
                except OSError:
                    (shutil.copyfile if files.is_unpacked(name) else os.symlink)(source, target)

            self._write(files, Path(temporary, "input"), link)
            if destination.exists():
                destination.rename(Path(temporary, "replaced"))
            Path(temporary, "input").rename(destination)

    def ids(self, dataset: Dataset) -> tuple[pa.Array, pa.Array]:
        """Of train.csv and of test.csv."""
        train, test = unpack(self.train), unpack(self.test)
        rows = np.concatenate([train, test])
        ids = dataset.ids.take(np.sort(rows) if self.renumber else rows)
        return ids[: len(train)], ids[len(train) :]

    def _write(self, files: Files, folder: Path, link: Link) -> None:
        if not self.data.exists():
            raise InputError(f"task.data ({self.data}) is not on this machine: every machine needs it there")
        dataset = Dataset(files, self.recipe)
        if files.fingerprint(dataset.used_files()) != self.fingerprint:
            raise InputError(f"the data in {self.data} has changed since the run began")
        folder.mkdir()
        id_column, train, test = self.recipe.id_column, unpack(self.train), unpack(self.test)
        train_ids, test_ids = self.ids(dataset)
        train_files = _place_files(dataset, "train", train, train_ids, folder, link)
        test_files = _place_files(dataset, "test", test, test_ids, folder, link)
        held = _write_train(dataset, folder / "train.csv", train, [train_ids, *train_files], test)
        _write_test(dataset, folder / "test.csv", test, [test_ids, *test_files], held)
        constants = {name: pa.repeat(value, len(test)) for name, value in self.sample.items()}
        _write_table(folder / "sample_submission.csv", pa.table({id_column: test_ids} | constants))
        rows, ids = np.concatenate([train, test]), pa.concat_arrays([train_ids, test_ids])
        for name, side in self.recipe.sides.items():
            _write_table(folder / name, side_table(dataset, side, rows, ids))
        shared = [(name, "shared/" + name.removeprefix(f"{MADE}/")) for name in self.recipe.shared]
        link_all(shared, folder, link)


def _plain_features(dataset: Dataset) -> list[str]:
    return [column for column in dataset.features if column not in dataset.recipe.file_columns]


def view_columns(dataset: Dataset) -> tuple[list[str], list[str]]:
    """Of train.csv and of test.csv."""
    test = [dataset.recipe.id_column, *dataset.recipe.file_columns, *_plain_features(dataset)]
    return [*test, *dataset.train_only, *dataset.targets], test


def file_names(dataset: Dataset, column: str, part: str, rows: Array, ids: pa.Array) -> list[str]:
    """Files are named for their row's id in the view: the user's folders and names may hold the class."""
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


def _place_files(
    dataset: Dataset, part: str, rows: Array, ids: pa.Array, folder: Path, link: Link
) -> list[pa.Array]:
    columns = []
    for column, paths in dataset.paths.items():
        names = file_names(dataset, column, part, rows, ids)
        links = (
            (member, name + member.removeprefix(paths[row]))
            for row, name in zip(rows.tolist(), names, strict=True)
            if name
            for member in dataset.index.folders.get(paths[row], [paths[row]])
        )
        link_all(links, folder, link)
        columns.append(texts(names))
    return columns


def _write_train(
    dataset: Dataset, path: Path, rows: Array, first: list[pa.Array], test: Array
) -> list[pa.Array]:
    """Stream the training rows to a file. Returns the features, as CSV text, of the rows for test.csv."""
    features, labels = _plain_features(dataset), [cells.take(rows) for cells in dataset.targets.values()]
    kept, withheld = np.zeros((2, dataset.size), bool)
    kept[rows], withheld[test[test < dataset.size]] = True, True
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


def _write_test(
    dataset: Dataset, path: Path, rows: Array, first: list[pa.Array], held: list[pa.Array]
) -> None:
    withheld = np.sort(rows[rows < dataset.size])
    place = np.zeros(dataset.size + dataset.test_size, int)
    place[withheld] = np.arange(len(withheld))
    place[dataset.size :] = len(withheld) + dataset.test_order
    if (features := _plain_features(dataset)) and dataset.test:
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


def _write_table(path: Path, table: pa.Table) -> None:
    with open(path, "wb") as file:
        write_header(file, table.column_names)
        for batch in table.to_batches(max(1, CHUNK_BYTES * len(table) // max(1, table.nbytes))):
            write_rows(file, batch.columns)
