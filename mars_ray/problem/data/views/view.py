"""A view of a dataset: which rows it holds, and how a machine builds it."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mars_ray.errors import InputError
from mars_ray.problem.cache import digest, once
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.views.links import Link, exporting, linker
from mars_ray.problem.data.views.write import write_side, write_view

# The files and folders that only one step sees.
PARTS = {"train": ("train.csv", "train"), "test": ("test.csv", "test", "sample_submission.csv")}


def pack_rows(rows: Array) -> bytes:
    return zlib.compress(np.diff(rows, prepend=0).astype("<i4").tobytes(), 1)


def _unpack(packed: bytes) -> Array:
    return np.frombuffer(zlib.decompress(packed), "<i4").cumsum()


@dataclass(frozen=True, repr=False)
class TableView:
    name: str
    dataset: Path = field(compare=False)  # its folder, on the driver's machine
    key: str  # names the dataset among others
    fingerprint: str  # of the files that it links to
    train: bytes  # packed row numbers, ascending
    test: bytes  # packed row numbers, in the order of test.csv
    shuffle_ids: bool  # hand the test rows' ids out in their order here, so that they say nothing of a row
    constant: Mapping[str, str]  # output -> its value in sample_submission.csv
    cuts: Mapping[str, float]  # side table -> the time from which its rows are left out
    owned: Sequence[str]  # the side tables that are about rows

    def __repr__(self) -> str:
        return f"View({self.name!r})"

    @property
    def train_rows(self) -> Array:
        return _unpack(self.train)

    @property
    def train_size(self) -> int:
        return len(self.train_rows)

    @property
    def test_rows(self) -> Array:
        return _unpack(self.test)

    def namesakes(self, dataset: Dataset) -> Array:
        """Return, for each row of the dataset, the row whose id it has in this view."""
        rows, test = np.arange(len(dataset.ids)), self.test_rows
        if self.shuffle_ids:
            rows[test] = np.sort(test)
        return rows

    def build(self, scratch: Path, fetch: Callable[[Path], Path] = lambda folder: folder) -> Path:
        """Build the folder, once on each machine. `fetch` gives a local copy of a folder of the driver's."""

        def make(folder: Path) -> None:
            dataset = Dataset.load(fetch(self.dataset), scratch)
            self._write(dataset, folder, linker(dataset.files))

        key = digest(self.key, zlib.crc32(self.train), zlib.crc32(self.test), self.constant, self.cuts)
        return once(scratch / "views" / f"{self.name}-{key}", make)

    def build_part(self, part: str, scratch: Path, fetch: Callable[[Path], Path]) -> dict[str, Path]:
        """Return what training or predicting sees, by name. Side tables about rows hold only that part's."""

        def make(folder: Path) -> None:
            folder.mkdir()
            dataset = Dataset.load(fetch(self.dataset), scratch)
            rows = self.train_rows if part == "train" else self.test_rows
            for name in self.owned:
                write_side(dataset, name, folder, rows, self.namesakes(dataset), self.cuts)

        whole = self.build(scratch, fetch)
        own = once(whole.with_name(f"{whole.name}-{part}"), make).iterdir() if self.owned else ()
        hidden = [name for other, names in PARTS.items() if other != part for name in names]
        return {path.name: path for path in (*whole.iterdir(), *own) if path.name not in hidden}

    def links(self, step: str | None, scratch: Path, fetch: Callable[[Path], Path]) -> dict[str, Path]:
        if not step:
            return {"input": self.build(scratch, fetch)}
        return {f"input/{name}": path for name, path in self.build_part(step, scratch, fetch).items()}

    def export(self, destination: Path, scratch: Path) -> None:
        dataset = Dataset.load(self.dataset, scratch)
        with exporting(destination, dataset.files, self.dataset) as (folder, link):
            self._write(dataset, folder, link)

    def _write(self, dataset: Dataset, folder: Path, link: Link) -> None:
        data = dataset.files.data
        if dataset.has_files and not data.exists():
            raise InputError(f"task.data ({data}) is not on this machine: every machine needs it there")
        if dataset.files.fingerprint(dataset.linked_files()) != self.fingerprint:
            raise InputError(f"the data in {data} has changed since the run began")
        folder.mkdir()
        write_view(
            dataset,
            folder,
            self.train_rows,
            self.test_rows,
            self.namesakes(dataset),
            self.constant,
            self.cuts,
            link,
        )
