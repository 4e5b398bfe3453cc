"""A dataset stored in the run folder, which is read verbatim: no rule infers or cleans anything.

    train.arrow       the labelled rows, under the ids that solutions see
    test.arrow        the test rows in the submission's order, which may be none
    ids.arrow         the user's own id of each of those rows, where it is known
    keys.arrow        the submission's other key columns, if any
    submission.json   the submission's `header`, and the `sources` of its columns
    sides/            the side tables
    train/, test/, shared/   files, as in a view

Each table is an Arrow IPC file of text columns.
"""

import json
from functools import cached_property

import numpy as np
import pyarrow as pa

from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.recipe import Recipe
from mars_ray.problem.data.layout.references import FileIndex
from mars_ray.problem.data.read.cells import Array, positions
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.tables import Table, arrow_table

TRAIN, TEST, IDS, KEYS, SUBMISSION = "train.arrow", "test.arrow", "ids.arrow", "keys.arrow", "submission.json"


class StoredDataset(Dataset):
    test: Table

    def __init__(self, files: DataFiles, recipe: Recipe) -> None:
        self.files, self.recipe, self.index = files, recipe, FileIndex(files, recipe.sources)
        self.train, self.test, self.sample = self.open_table(TRAIN), self.open_table(TEST), None
        self.train_size, self.test_size = self.train.rows, self.test.rows
        self.targets = {name: self.train.column(name) for name in recipe.targets}
        self.labelled, self.test_order = np.arange(self.train_size), np.arange(self.test_size)
        self.test_rows = self.test_order + self.train_size
        # Where the id named each row's file, the column of paths is not one of the user's.
        self.features = [c for c in self.test.columns if recipe.file_columns.get(c, c) != recipe.id_column]
        others = {*self.test.columns, *recipe.targets, recipe.fold_column, *recipe.row_numbers}
        self.train_only = [column for column in self.train.columns if column not in others]

    def open_table(self, name: str) -> Table:
        return arrow_table(name, self.files.data / name)

    def test_column(self, name: str) -> pa.Array:
        is_key = name in self.recipe.keys and name != self.recipe.id_column
        return (self.open_table(KEYS) if is_key else self.test).column(name)

    @cached_property
    def own_ids(self) -> pa.Array:
        return self.open_table(IDS).column(self.recipe.id_column)

    @cached_property
    def ids(self) -> pa.Array:
        return self.column(self.recipe.id_column)

    @cached_property
    def paths(self) -> dict[str, list[str]]:
        return {
            name: self.train.column(name).to_pylist() + self.test.column(name).to_pylist()
            for name in self.recipe.file_columns
        }

    def submission_columns(self, outputs: list[str]) -> tuple[list[str], list[str]]:
        saved = json.loads((self.files.data / SUBMISSION).read_bytes())
        return saved["header"], saved["sources"]

    def rows_of(self, table: Table) -> Array:
        return positions(table.column(self.recipe.id_column), self.ids)

    def shared_files(self) -> dict[str, str]:
        return {name: name for name in self.recipe.shared}

    def used_files(self) -> list[str]:
        return self.files.names


def open_dataset(files: DataFiles, recipe: Recipe, is_stored: bool) -> Dataset:
    return StoredDataset(files, recipe) if is_stored else Dataset(files, recipe)
