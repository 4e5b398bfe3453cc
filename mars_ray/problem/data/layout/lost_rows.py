"""Refusing a reading of the data that would lose or merge rows without a sign of it."""

from os.path import basename, dirname, splitext

import numpy as np
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.layout.columns import PART_NAMES, TEST_FOLDER
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.recipe import UnknownLayout
from mars_ray.problem.data.read.cells import MISSING, locate, positions
from mars_ray.problem.data.read.names import PART_WORDS, listed, name_key, part_of
from mars_ray.problem.data.read.tables import open_table

NOTES = (".txt", ".md", ".csv", ".json", ".xml")


def check_nothing_lost(dataset: Dataset) -> None:
    _all_labels_joined(dataset)
    _all_classes_kept(dataset)
    _all_test_rows_found(dataset)
    _all_files_taken(dataset)
    _no_class_taken_for_a_part(dataset)


def _all_labels_joined(dataset: Dataset) -> None:
    name, train = dataset.recipe.sources.labels, dataset.train
    if not name or len(dataset.labelled) == train.rows:
        return
    labels = open_table(dataset.files, name).spelled_like(train.columns)
    own = open_table(dataset.files, train.name)
    if key := next((column for column in labels.columns if column in own.columns), None):
        ours, theirs = own.column(key), labels.column(key)
        ours, theirs = ours.filter(positions(ours, theirs) < 0), theirs.filter(positions(theirs, ours) < 0)
        if len(respelled := np.flatnonzero((found := locate(ours, theirs)) >= 0)):
            raise InputError(
                f"{train.name} has the id {ours[respelled[0]].as_py()!r} where {name} has "
                f"{theirs[found[respelled[0]]].as_py()!r}: write the ids alike in both"
            )


def _all_classes_kept(dataset: Dataset) -> None:
    for target, labels in dataset.targets.items():
        given = dataset.train.column(target)
        for name in set(dataset.recipe.per_class).intersection(MISSING):
            if pc.equal(given, name).true_count:
                raise InputError(f"the class {name!r} of {target!r} reads as a missing label: rename it")
        respelled = pc.not_equal(given, labels)
        olds, news = given.filter(respelled).to_pylist(), labels.filter(respelled).to_pylist()
        for old, new in set(zip(olds, news, strict=True)):
            if old.find("_") != new.find("_"):  # Python reads both 1_11 and 11_1 as 111
                raise InputError(f"the classes {old!r} and {new!r} read as one number: write - for _")


def _all_test_rows_found(dataset: Dataset) -> None:
    if dataset.test_size:
        return
    for column in dataset.features:
        if name_key(column) in PART_NAMES:
            marks = pc.unique(dataset.train.column(column)).to_pylist()
            if {"train", "test"} <= {PART_WORDS.get(mark.lower()) for mark in marks}:
                raise UnknownLayout(
                    f"column {column!r} seems to mark test rows, but it holds {listed(marks, 5)} and "
                    "can be followed only if it names every row's part, with no column of folds before it"
                )


def _all_files_taken(dataset: Dataset) -> None:
    """Where no table lists the examples, every file in their folders should be one."""
    rows = [] if dataset.recipe.sources.train else [*range(dataset.train_size)]
    if dataset.test and dataset.test.name == TEST_FOLDER:
        rows += dataset.test_rows.tolist()
    taken = {paths[row] for paths in dataset.paths.values() for row in rows}
    folders, stems = set(map(dirname, taken)), {splitext(path)[0] for path in taken}
    # A file that has an example's name, or is a list or a note, is about the examples.
    beside = [name for name in dataset.index.names if dirname(name) in folders]
    left = [name for name in beside if splitext(name)[0] not in stems and not name.lower().endswith(NOTES)]
    if len(left) > len(taken) / 100:
        raise UnknownLayout(f"the folders of examples also hold files of another kind: {listed(left, 3)}")


def _no_class_taken_for_a_part(dataset: Dataset) -> None:
    """Refuse a class folder whose name looks like a split, such as train/test_tube/."""
    if dataset.recipe.sources.train:
        return
    folders = set(map(dirname, dataset.index.names))
    of_classes = {dirname(folder) for folder in folders if not part_of(basename(folder))}
    for folder in sorted(folders):
        if dirname(folder) in of_classes and part_of(dirname(folder)) not in (None, part_of(folder)):
            raise UnknownLayout(f"{folder} could be a class, or hold {part_of(folder)} files")
