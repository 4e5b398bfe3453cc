"""Finding rows that are copies of one another, which a split must keep on one side."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.read.cells import Array, codes

Trait = Callable[[Array], pa.Array]  # from rows to a value for each, which copies share
HEAD_BYTES = 2**14
MAX_RANKED = 200  # columns


def find_copies(dataset: Dataset, excluded: Collection[str]) -> Array | None:
    """Number the labelled rows so that copies share a number. None where there are none to keep together.

    That includes rows that repeat as they will in new data: the test rows do so too, or chance explains it.
    """
    rows = np.concatenate([dataset.labelled, dataset.test_rows])
    alike, chance, settled = np.zeros(len(rows), np.int64), 1.0, 0
    traits = list(_traits(dataset, excluded))
    for trait in traits:  # each is read for the rows that still have a twin
        own, before = codes(trait(rows)), alike.max()
        is_content = dataset.paths or own.max() > max(50, len(dataset.labelled) / 10)  # such as a text
        chance *= 0 if is_content else float(((np.bincount(own) / len(own)) ** 2).sum())
        alike = codes(pa.array(alike * len(rows) + own)).astype(np.int64)
        settled = settled + 1 if alike.max() == before else 0
        has_twin = np.bincount(alike)[alike] > 1
        rows, alike = (
            rows[has_twin],
            np.unique(alike[has_twin], return_inverse=True)[1] if not has_twin.all() else alike,
        )
        if not len(rows) or (settled == 2 and _test_rows_repeat(dataset, rows, alike)):
            return None
    is_labelled = rows < dataset.train_size
    repeated = _repeated_share(dataset, rows, alike)
    by_chance = not dataset.test and 1 - np.exp(-chance * len(dataset.labelled)) > repeated / 2
    if not traits or not repeated or by_chance or _test_rows_repeat(dataset, rows, alike):
        return None
    found = np.arange(dataset.train_size)
    found[rows[is_labelled]] = dataset.train_size + alike[is_labelled]
    return codes(pa.array(found[dataset.labelled]))


def _repeated_share(dataset: Dataset, rows: Array, alike: Array) -> float:
    sizes = np.bincount(alike[rows < dataset.train_size])
    return float(sizes[sizes > 1].sum() / len(dataset.labelled))


def _test_rows_repeat(dataset: Dataset, rows: Array, alike: Array) -> bool:
    """Whether test rows copy labelled ones about as often as those copy each other."""
    is_labelled = rows < dataset.train_size
    known = np.bincount(alike, is_labelled)[alike[~is_labelled]] > 0
    return bool(
        dataset.test and known.sum() >= 0.7 * _repeated_share(dataset, rows, alike) * len(dataset.test_rows)
    )


def _traits(dataset: Dataset, excluded: Collection[str]) -> Iterator[Trait]:
    """Yield what tells rows apart, the cheapest and most telling first: their files if they have any."""
    columns = [paths for name, paths in dataset.paths.items() if name not in excluded]
    for paths in columns:
        yield from _file_traits(dataset, paths)
    features = [] if columns else [name for name in dataset.schema.features if name not in excluded]
    variety = {name: pc.count_distinct(dataset.train.head[name]).as_py() for name in features[:MAX_RANKED]}
    for name in sorted(features, key=lambda name: -variety.get(name, 0)):
        yield partial(lambda name, rows: dataset.column(name).take(rows), name)


def _file_traits(dataset: Dataset, paths: list[str]) -> Iterator[Trait]:
    """Yield the size and the start of each row's files, and then the rest of those that are longer."""
    longer: dict[int, list[str]] = defaultdict(list)

    def start(row: int) -> bytes:
        found = hashlib.sha1(b"" if paths[row] else b"row %d" % row)
        for path in map(dataset.files.path, dataset.files_of(paths[row]) if paths[row] else ()):
            with open(path, "rb", buffering=0) as file:
                found.update(head := file.read(HEAD_BYTES))
                if len(head) == HEAD_BYTES:
                    found.update(b"%d" % os.fstat(file.fileno()).st_size)
                    longer[row].append(path)
        return found.digest()

    def whole(path: str) -> bytes:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha1").digest()

    yield lambda rows: pa.array(map(start, rows.tolist()))
    yield lambda rows: pa.array(b"".join(map(whole, longer.get(row, ()))) for row in rows.tolist())
