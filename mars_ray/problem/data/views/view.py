"""A view: a small description from which any machine builds the input/ folder that a solution sees."""

import os
import shutil
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from mars_ray.errors import InputError
from mars_ray.problem.cache import digest, once
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.recipe import Recipe
from mars_ray.problem.data.layout.sides import side_table
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.stored import open_dataset
from mars_ray.problem.data.views.links import Link, link_all, linker
from mars_ray.problem.data.views.write import place_files, write_table, write_test, write_train


def pack_rows(rows: Array) -> bytes:
    return zlib.compress(np.diff(rows, prepend=0).astype("<i4").tobytes(), 1)


def _unpack(packed: bytes) -> Array:
    return np.frombuffer(zlib.decompress(packed), "<i4").cumsum()


@dataclass(frozen=True, repr=False)
class View:
    name: str
    data: Path
    is_stored: bool  # the data is in the run folder, which only the driver's machine has
    made: bytes | None  # what a splitter script wrote
    recipe: Recipe
    fingerprint: str
    train: bytes  # packed row numbers, ascending
    test: bytes  # packed row numbers, in the order of test.csv
    renumber: bool  # hand the ids out in the view's order, so that an id says nothing about its row
    constant: Mapping[str, str]  # output -> its value in sample_submission.csv

    def __repr__(self) -> str:
        return f"View({self.name!r})"

    @property
    def train_rows(self) -> Array:
        return _unpack(self.train)

    @property
    def test_rows(self) -> Array:
        return _unpack(self.test)

    def build(self, scratch: Path, fetch: Callable[[Path], Path] = lambda folder: folder) -> Path:
        """Build the folder, once on each machine. `fetch` gives a local copy of a folder of the driver's."""

        def make(folder: Path) -> None:
            files = DataFiles(fetch(self.data) if self.is_stored else self.data, scratch, self.made)
            self._write(files, folder, linker(files))

        rows = zlib.crc32(self.train), zlib.crc32(self.test)
        key = digest(self.fingerprint, self.recipe, rows, self.renumber, self.constant)
        return once(scratch / "views" / f"{self.name}-{key}", make)

    def export(self, destination: Path, scratch: Path) -> None:
        """Write the view's folder for the user to keep. Nothing in it points into scratch."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=destination.parent, prefix=".export-") as temporary:
            files = DataFiles(self.data, scratch, self.made)

            def link(name: str, target: str) -> None:
                source = os.path.realpath(files.path(name))
                try:
                    os.link(source, target)
                except OSError:
                    may_move = self.is_stored or files.is_unpacked(name)
                    (shutil.copyfile if may_move else os.symlink)(source, target)

            self._write(files, Path(temporary, "input"), link)
            if destination.exists():
                destination.rename(Path(temporary, "replaced"))
            Path(temporary, "input").rename(destination)

    def ids(self, dataset: Dataset) -> tuple[pa.Array, pa.Array]:
        """The ids of train.csv and of test.csv."""
        train, test = self.train_rows, self.test_rows
        rows = np.concatenate([train, test])
        ids = dataset.ids.take(np.sort(rows) if self.renumber else rows)
        return ids[: len(train)], ids[len(train) :]

    def _write(self, files: DataFiles, folder: Path, link: Link) -> None:
        if not self.is_stored and not self.data.exists():
            raise InputError(f"task.data ({self.data}) is not on this machine: every machine needs it there")
        dataset = open_dataset(files, self.recipe, self.is_stored)
        if files.fingerprint(dataset.used_files()) != self.fingerprint:
            raise InputError(f"the data in {self.data} has changed since the run began")
        folder.mkdir()
        id_column, train, test = self.recipe.id_column, self.train_rows, self.test_rows
        train_ids, test_ids = self.ids(dataset)
        train_files = place_files(dataset, "train", train, train_ids, folder, link)
        test_files = place_files(dataset, "test", test, test_ids, folder, link)
        held = write_train(dataset, folder / "train.csv", train, [train_ids, *train_files], test)
        write_test(dataset, folder / "test.csv", test, [test_ids, *test_files], held)
        constants = {name: pa.repeat(value, len(test)) for name, value in self.constant.items()}
        write_table(folder / "sample_submission.csv", pa.table({id_column: test_ids} | constants))
        rows, ids = np.concatenate([train, test]), pa.concat_arrays([train_ids, test_ids])
        for name, side in self.recipe.sides.items():
            write_table(folder / name, side_table(dataset, side, rows, ids))
        link_all(dataset.shared_files().items(), folder, link)
