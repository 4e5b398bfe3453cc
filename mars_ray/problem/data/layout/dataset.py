"""The user's rows. They are numbered once: the training table's, then the submission's."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.layout.assemble import assemble, require_unique
from mars_ray.problem.data.layout.columns import filled_columns
from mars_ray.problem.data.layout.labels import one_spelling
from mars_ray.problem.data.layout.recipe import Recipe, UnknownLayout
from mars_ray.problem.data.layout.references import FileIndex
from mars_ray.problem.data.read.cells import (
    Array,
    all_match,
    is_missing,
    locate,
    numbers,
    positions,
    raw_bytes,
    texts,
)
from mars_ray.problem.data.read.files import MADE, DataFiles
from mars_ray.problem.data.read.names import PART_WORDS, Part, listed, part_of
from mars_ray.problem.data.read.tables import Table, open_table
from mars_ray.problem.data.reproduce import canonical


class Dataset:
    def __init__(self, files: DataFiles, recipe: Recipe, index: FileIndex | None = None) -> None:
        self.files, self.recipe = files, recipe
        self.index = index or FileIndex(files, recipe.sources)
        self.train, self.test, self.sample = assemble(files, recipe.sources, self.index)
        self.train_size = self.train.rows
        self.targets = {name: one_spelling(self.train.column(name)) for name in recipe.targets}
        self.labelled = np.flatnonzero(
            ~np.any([is_missing(cells) for cells in self.targets.values()], axis=0)
        )
        self.test_order = self._test_order()  # the test table's row for each row of the submission
        self.test_size = len(self.test_order)
        self.test_rows = np.arange(self.test_size) + self.train_size

        hidden = {recipe.id_column, recipe.fold_column, *recipe.targets, *recipe.row_numbers}
        columns = [column for column in self.train.columns if column not in hidden]
        in_test = filled_columns(self.test) if self.test else set([] if self.sample else columns)
        self.features = [column for column in columns if column in in_test]
        self.train_only = [column for column in columns if column not in in_test]

    def amend(self, **found: object) -> None:
        """Add to the recipe what could only be found from the rows."""
        self.recipe = self.recipe.model_copy(update=found)

    def labels(self, target: str) -> pa.Array:
        return self.targets[target].take(self.labelled)

    def answers(self) -> list[pa.Array]:
        """The labels of every target."""
        return [self.labels(name) for name in self.targets]

    def column(self, name: str) -> pa.Array:
        """A cell for every row."""
        return pa.concat_arrays([self.train.column(name), self.test_column(name)])

    def test_column(self, name: str) -> pa.Array:
        if self.test and name in self.test.columns:
            return self.test.column(name).take(self.test_order)
        if self.sample and name in self.sample.columns:
            return self.sample.column(name)
        return texts(self.test_rows)

    @cached_property
    def own_ids(self) -> pa.Array:
        """The user's id of every row, or its number. Training and test ids may collide."""
        name = self.recipe.id_column
        train = self.train.column(name) if name in self.train.columns else texts(np.arange(self.train_size))
        return pa.concat_arrays([train, self.test_column(name)])

    @cached_property
    def ids(self) -> pa.Array:
        """Distinct ids for views: the test rows' own, and new ones for training rows where need be."""
        if not self.recipe.fresh_ids:
            return self.own_ids
        test = self.own_ids[self.train_size :]
        taken = numbers(test)
        start = int(taken[taken < 10**15].max(initial=0)) + 1
        fresh = texts(np.arange(self.train_size) + start)
        if len(test) and all_match(test, r"^\d+$"):
            fresh = pc.utf8_lpad(fresh, pc.min(pc.utf8_length(test)).as_py(), "0")
        return pa.concat_arrays([fresh, test])

    @cached_property
    def paths(self) -> dict[str, list[str]]:
        """For each column of paths, every row's file or folder, or "" where it has none."""
        parts: list[Part] = ["train"] * self.train_size
        if column := self.recipe.fold_column:
            parts = [PART_WORDS.get(cell.lower(), "train") for cell in self.train.column(column).to_pylist()]
        parts += ["test"] * self.test_size
        found = {}
        for name, source in self.recipe.file_columns.items():
            cells = self.column(source).to_pylist()
            found[name] = [self.index.resolve(cell, part) for cell, part in zip(cells, parts, strict=True)]
        return found

    @property
    def plain_features(self) -> list[str]:
        """The features that do not name files."""
        return [column for column in self.features if column not in self.recipe.file_columns]

    def sample_header(self) -> list[str]:
        """The sample submission's original header."""
        assert self.sample
        return [name.replace("Unnamed: 0", "") for name in open_table(self.files, self.sample.name).columns]

    def submission_columns(self, outputs: list[str]) -> tuple[list[str], list[str]]:
        """The user's original submission header, and the key or output that fills each of its columns."""
        if not self.sample:
            columns = [self.recipe.id_column, *outputs]
            return columns, columns
        remaining = iter(outputs)
        sources = [name if name in self.recipe.keys else next(remaining) for name in self.sample.columns]
        return self.sample_header(), sources

    def open_table(self, name: str) -> Table:
        """Open a side table, with the training table's spelling of the columns that they share."""
        known = [self.recipe.id_column, *self.train.columns]
        return open_table(self.files, name).spelled_like(list(dict.fromkeys(known)))

    def rows_of(self, table: Table) -> Array:
        """The dataset's row for each row of a table that has the id column, or -1."""
        ids = table.column(self.recipe.id_column)
        if part_of(table.name) == "test":
            found = locate(ids, self.own_ids[self.train_size :])
            return np.where(found < 0, -1, found + self.train_size)
        return locate(ids, self.own_ids)

    def shared_files(self) -> dict[str, str]:
        """The files that every view gets, each with its path there."""
        return {name: "shared/" + name.removeprefix(f"{MADE}/") for name in self.recipe.shared}

    def digest(self) -> str:
        found = hashlib.sha256()
        for cells in (self.own_ids, *self.targets.values()):
            found.update(raw_bytes(cells))
        return found.hexdigest()[:20]

    def used_files(self) -> list[str]:
        tables = self.recipe.sources.main + [
            name for side in self.recipe.sides.values() for name in side.sources
        ]
        entries = [*tables, *self.recipe.shared, *(path for paths in self.paths.values() for path in paths)]
        return [name for entry in entries if entry for name in self.index.files_of(entry)]

    def _test_order(self) -> Array:
        keys, test, sample = self.recipe.keys, self.test, self.sample
        if not test or not sample:
            return np.arange(table.rows if (table := test or sample) else 0)
        if not keys or not set(keys) <= set(test.columns):
            if sample.rows > test.rows and sample.rows % test.rows == 0:
                raise UnknownLayout(f"{sample.name} has several rows for each row of {test.name}")
            if sample.rows != test.rows:
                raise InputError(f"{sample.name} has {sample.rows:,} rows, but {test.name} has {test.rows:,}")
            return np.arange(test.rows)
        wanted, given = _joined(sample, keys), _joined(test, keys)
        if wanted.equals(given):
            return np.arange(test.rows)
        require_unique(wanted, sample.name, ", ".join(keys))
        require_unique(given, test.name, ", ".join(keys))
        order = positions(wanted, given)
        if (order < 0).any():  # a spreadsheet may have dropped leading zeros from one of the two
            order = positions(*(texts(map(canonical, ids.to_pylist())) for ids in (wanted, given)))
        if (order < 0).all() and sample.rows > test.rows:
            raise UnknownLayout(f"the rows of {sample.name} are not those of {test.name}")
        if (order < 0).any() or len(np.unique(order)) != test.rows:
            odd = (
                wanted.filter(order < 0) if (order < 0).any() else given.filter(positions(given, wanted) < 0)
            )
            raise InputError(
                f"{sample.name} does not match {test.name}: only one has {listed(odd[:3].to_pylist())} "
                f"({sample.rows:,} and {test.rows:,} rows)"
            )
        return order


def _joined(table: Table, columns: Sequence[str]) -> pa.Array:
    return pc.binary_join_element_wise(*(table.column(name) for name in columns), "|")
