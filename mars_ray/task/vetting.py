"""Checks on what a splitter script wrote. Each raises ValueError with a message for its author."""

import os
import re
from pathlib import Path

import numpy as np

from mars_ray.task.dataset import Dataset
from mars_ray.task.files import MADE, part_of, words
from mars_ray.task.recipe import LABEL_WORDS, listed
from mars_ray.task.sides import gives_away

READ_BYTES = 2**24


def shared_files(dataset: Dataset) -> list[str]:
    files, listing = dataset.files, f"{MADE}/shared.txt"
    known = set(files.names)
    if listing not in known:
        return []
    names: list[str] = []
    for line in filter(None, map(str.strip, Path(files.path(listing)).read_text("utf-8").splitlines())):
        name = line if line in known else line.removeprefix("data/").rstrip("/")
        if name not in known and name not in dataset.index.folders:
            raise ValueError(f"shared.txt names {line!r}, which is not under data/")
        names += dataset.index.folders.get(name, [name])
    return sorted(set(names))


def vet(dataset: Dataset) -> None:
    owned: set[str] = set()
    for column, paths in dataset.paths.items():
        train, test = set(paths[: dataset.size]) - {""}, set(paths[dataset.size :])
        # A file that many rows share, such as a user's photo, is a feature. One row's file is its example.
        if len(train) > dataset.size / 2 and (both := sorted(train & test)):
            raise ValueError(f"labelled and test rows overlap in column {column!r}: {listed(both, 3)}")
        owned |= {name for path in train | test for name in dataset.index.folders.get(path, [path])}
    step = len(dataset.labelled) // 20_000 + 1
    rows = dataset.labelled[::step]
    for column in dataset.features:
        cells = dataset.train.column(column).take(rows)
        for target, labels in dataset.targets.items():
            if column not in dataset.paths and gives_away(cells, labels.take(rows)):
                raise ValueError(f"the feature {column!r} gives away the target {target!r}")
    for name in dataset.recipe.shared:
        if name in owned or part_of(name) or LABEL_WORDS & set(words(name)) or _lists_labels(dataset, name):
            raise ValueError(
                f"shared.txt names {name!r}, which holds examples or could give away their answers"
            )


def _lists_labels(dataset: Dataset, name: str) -> bool:
    """Whether a file mentions most examples, by id or by file name."""
    with open(dataset.files.path(name), "rb") as file:
        tokens = set(re.findall(r"[\w.-]+", file.read(READ_BYTES).decode("latin-1")))
    rows = dataset.labelled[:200]
    mentions = [dataset.own_ids.take(rows).to_pylist()]
    mentions += [[os.path.basename(paths[row]) for row in rows] for paths in dataset.paths.values()]
    return any(np.mean([cell in tokens for cell in cells]) > 0.5 for cells in mentions)
