"""Checks on what a splitter script wrote. Each raises ValueError with a message for its author."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.layout.leaks import gives_away, judged
from mars_ray.problem.data.layout.sources import LABEL_WORDS, is_submission
from mars_ray.problem.data.read.cells import codes, texts
from mars_ray.problem.data.read.files import MADE, DataFiles
from mars_ray.problem.data.read.names import SUFFIX, part_of, words
from mars_ray.problem.data.read.tables import open_table

READ_BYTES = 2**24


def shared_files(files: DataFiles) -> dict[str, str]:
    """Return the files that shared.txt names, each with its path in a view."""
    listing, known = f"{MADE}/shared.txt", set(files.names)
    if listing not in known:
        return {}
    names: list[str] = []
    for line in filter(None, map(str.strip, Path(files.path(listing)).read_text("utf-8").splitlines())):
        name = line if line in known else line.removeprefix("data/").rstrip("/")
        if not (
            own := [name] if name in known else [other for other in known if other.startswith(f"{name}/")]
        ):
            raise ValueError(f"shared.txt names {line!r}, which is not under data/")
        names += own
    return {name: "shared/" + name.removeprefix(f"{MADE}/") for name in sorted(names)}


def vet(found: Found, original: DataFiles) -> None:
    dataset = found.dataset
    _same_submission(found, original)
    _apart(dataset)
    owned = set(dataset.amended(shared={}).linked_files())
    rows = dataset.labelled[judged(len(dataset.labelled))]
    for column in dataset.schema.features:
        cells = dataset.train.column(column).take(rows)
        for target, labels in dataset.targets.items():
            if gives_away(cells, labels.take(rows)):
                raise ValueError(f"the feature {column!r} gives away the target {target!r}")
    for name in dataset.schema.shared:
        if name in owned or part_of(name) or LABEL_WORDS & set(words(name)) or _lists_labels(dataset, name):
            raise ValueError(
                f"shared.txt names {name!r}, which holds examples or could give away their answers. "
                "Write a table of events or other details as a side table instead"
            )


def _same_submission(found: Found, original: DataFiles) -> None:
    names = [name for name in original.names if SUFFIX.search(name) and is_submission(name)]
    if len(names) != 1:
        return
    theirs, ours = open_table(original, names[0]), found.sources.sample
    if not ours or ours.columns != theirs.columns or ours.rows != theirs.rows:
        raise ValueError(f"out/sample_submission.csv must have the header and rows of data/{theirs.name}")
    if found.dataset.schema.keys and not ours.column(ours.columns[0]).equals(
        theirs.column(theirs.columns[0])
    ):
        raise ValueError(f"out/sample_submission.csv must have the ids of data/{theirs.name}, in order")


def _apart(dataset: Dataset) -> None:
    """An example listed twice could be trained on and then scored."""
    columns = [dataset.column(name) for name in dataset.schema.features[:100]]
    columns += map(texts, dataset.paths.values())
    if not columns:
        return
    examples = codes(pc.binary_join_element_wise(*columns, "|"))
    train, test = examples[dataset.labelled], examples[dataset.train_size :]
    repeated, shared = len(train) - len(np.unique(train)), np.isin(test, train).sum()
    if dataset.paths and repeated:
        raise ValueError(f"{repeated:,} rows of out/train.csv repeat another row's example")
    # Rows of a table may be equal by chance, but then they are so within the training rows too.
    if shared and (dataset.paths or (shared > len(test) / 2 and repeated < len(train) / 10)):
        raise ValueError(f"the parts overlap: {shared:,} test rows are also labelled rows")


def _lists_labels(dataset: Dataset, name: str) -> bool:
    """Whether a file mentions most examples, by id or by file name."""
    with open(dataset.files.path(name), "rb") as file:
        tokens = set(re.findall(r"[\w.-]+", file.read(READ_BYTES).decode("latin-1")))
    rows = dataset.labelled[:200]
    mentions = [dataset.own_ids.take(rows).to_pylist()]
    mentions += [[os.path.basename(paths[row]) for row in rows] for paths in dataset.paths.values()]
    return any(np.mean([cell in tokens for cell in cells]) > 0.5 for cells in mentions)
