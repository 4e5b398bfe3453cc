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

Attribute = Callable[[Array], pa.Array]  # from rows to a value for each, which copies share
HEAD_BYTES = 2**14
MAX_RANKED = 200  # columns


def find_copies(dataset: Dataset, excluded: Collection[str]) -> Array | None:
    """Group duplicate labelled rows, and return each row's group number. None if there are none to keep together.

    Repeats are left ungrouped where new data will have them too: the test rows repeat as often, or chance explains it.
    """
    rows = np.concatenate([dataset.labelled, dataset.test_rows])
    groups, chance, unchanged = np.zeros(len(rows), np.int64), 1.0, 0
    attributes = list(_attributes(dataset, excluded))
    for attribute in attributes:  # each is read for the rows that still have a twin
        own, before = codes(attribute(rows)), groups.max()
        is_content = dataset.paths or own.max() > max(50, len(dataset.labelled) / 10)  # such as a text
        chance *= 0 if is_content else float(((np.bincount(own) / len(own)) ** 2).sum())
        groups = codes(pa.array(groups * len(rows) + own)).astype(np.int64)
        unchanged = unchanged + 1 if groups.max() == before else 0
        has_twin = np.bincount(groups)[groups] > 1
        if not has_twin.all():
            rows, groups = rows[has_twin], np.unique(groups[has_twin], return_inverse=True)[1]
        if not len(rows) or (unchanged == 2 and _test_rows_repeat(dataset, rows, groups)):
            return None
    is_labelled = rows < dataset.train_size
    repeated = _repeated_share(dataset, rows, groups)
    by_chance = not dataset.test and 1 - np.exp(-chance * len(dataset.labelled)) > repeated / 2
    if not attributes or not repeated or by_chance or _test_rows_repeat(dataset, rows, groups):
        return None
    found = np.arange(dataset.train_size)
    found[rows[is_labelled]] = dataset.train_size + groups[is_labelled]
    return codes(pa.array(found[dataset.labelled]))


def _repeated_share(dataset: Dataset, rows: Array, groups: Array) -> float:
    sizes = np.bincount(groups[rows < dataset.train_size])
    return float(sizes[sizes > 1].sum() / len(dataset.labelled))


def _test_rows_repeat(dataset: Dataset, rows: Array, groups: Array) -> bool:
    """Whether test rows copy labelled ones about as often as those copy each other."""
    is_labelled = rows < dataset.train_size
    known = np.bincount(groups, is_labelled)[groups[~is_labelled]] > 0
    return bool(
        dataset.test and known.sum() >= 0.7 * _repeated_share(dataset, rows, groups) * len(dataset.test_rows)
    )


def _attributes(dataset: Dataset, excluded: Collection[str]) -> Iterator[Attribute]:
    """Yield the attributes to compare rows by: their files if they have any, else features, most varied first."""
    columns = [paths for name, paths in dataset.paths.items() if name not in excluded]
    for paths in columns:
        yield from _file_attributes(dataset, paths)
    features = [] if columns else [name for name in dataset.schema.features if name not in excluded]
    variety = {name: pc.count_distinct(dataset.train.head[name]).as_py() for name in features[:MAX_RANKED]}
    for name in sorted(features, key=lambda name: -variety.get(name, 0)):
        yield partial(lambda name, rows: dataset.column(name).take(rows), name)


def _file_attributes(dataset: Dataset, paths: list[str]) -> Iterator[Attribute]:
    """Yield a hash of each row's file sizes and first bytes, and then a full hash of the longer files."""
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
