"""The user's rows, checked. Rows are numbered once: the training table's, then the submission's."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.task.assemble import assemble, require_unique
from mars_ray.task.combine import canonical
from mars_ray.task.dialect import all_match
from mars_ray.task.files import PART_WORDS, Files, Part
from mars_ray.task.recipe import (
    NoTarget,
    Recipe,
    Sources,
    UnknownLayout,
    filled_columns,
    find_columns,
    find_sources,
    listed,
)
from mars_ray.task.references import Index
from mars_ray.task.tables import Array, Table, is_missing, numbers, open_table, positions, raw_bytes, texts

MIN_ROWS = 5
MAX_RESPELLED = 50


def _index(files: Files, sources: Sources) -> Index:
    return Index(files, [sources.train, sources.labels, sources.validation, sources.test, sources.sample])


class Dataset:
    def __init__(self, files: Files, recipe: Recipe, index: Index | None = None) -> None:
        self.files, self.recipe = files, recipe
        self.index = index or _index(files, recipe.sources)
        self.train, self.test, self.sample = assemble(files, recipe.sources, self.index)
        self.size = self.train.rows
        self.targets = {name: _one_spelling(self.train.column(name)) for name in recipe.targets}
        self.labelled = np.flatnonzero(
            ~np.any([is_missing(cells) for cells in self.targets.values()], axis=0)
        )
        self.test_order = self._test_order()  # the test table's row for each row of the submission
        self.test_size = len(self.test_order)

        hidden = {recipe.id_column, recipe.fold_column, *recipe.targets, *recipe.row_numbers}
        columns = [column for column in self.train.columns if column not in hidden]
        in_test = filled_columns(self.train, self.test) if self.test else set([] if self.sample else columns)
        self.features = [column for column in columns if column in in_test]
        self.train_only = [column for column in columns if column not in in_test]

    @classmethod
    def discover(cls, files: Files, target: str | list[str] | None) -> "Dataset":
        sources = find_sources(files)
        index = _index(files, sources)
        train, test, sample = assemble(files, sources, index)
        try:
            recipe = find_columns(train, test, sample, target, sources)
        except NoTarget as error:
            raise UnknownLayout(str(error)) if index.names else error from None
        dataset = cls(files, recipe, index)
        dataset.recipe = recipe.model_copy(update={"file_columns": dataset._find_file_columns()})
        dataset._check()
        dataset.recipe = dataset.recipe.model_copy(update={"fresh_ids": dataset._needs_fresh_ids()})
        return dataset

    def labels(self, target: str) -> pa.Array:
        return self.targets[target].take(self.labelled)

    def test_column(self, name: str) -> pa.Array:
        if self.test and name in self.test.columns:
            return self.test.column(name).take(self.test_order)
        if self.sample and name in self.sample.columns:
            return self.sample.column(name)
        return texts(np.arange(self.test_size) + self.size)

    @cached_property
    def own_ids(self) -> pa.Array:
        """The user's id of every row, or its number. Training and test ids may collide."""
        name = self.recipe.id_column
        train = self.train.column(name) if name in self.train.columns else texts(np.arange(self.size))
        return pa.concat_arrays([train, self.test_column(name)])

    @cached_property
    def ids(self) -> pa.Array:
        """Distinct ids for views: the test rows' own, and new ones for training rows where need be."""
        if not self.recipe.fresh_ids:
            return self.own_ids
        test = self.own_ids[self.size :]
        taken = numbers(test)
        start = int(taken[taken < 10**15].max(initial=0)) + 1
        fresh = texts(np.arange(self.size) + start)
        if len(test) and all_match(test, r"^\d+$"):
            fresh = pc.utf8_lpad(fresh, pc.min(pc.utf8_length(test)).as_py(), "0")
        return pa.concat_arrays([fresh, test])

    @cached_property
    def paths(self) -> dict[str, list[str]]:
        """For each column of paths, every row's file or folder, or "" where it has none."""
        parts: list[Part] = ["train"] * self.size
        if column := self.recipe.fold_column:
            parts = [PART_WORDS.get(cell.lower(), "train") for cell in self.train.column(column).to_pylist()]
        parts += ["test"] * self.test_size
        found = {}
        for name, source in self.recipe.file_columns.items():
            cells = self.train.column(source).to_pylist() + self.test_column(source).to_pylist()
            found[name] = [self.index.resolve(cell, part) for cell, part in zip(cells, parts, strict=True)]
        return found

    def sample_header(self) -> list[str]:
        """As the user spelled it."""
        assert self.sample
        return [name.replace("Unnamed: 0", "") for name in open_table(self.files, self.sample.name).columns]

    def digest(self) -> str:
        found = hashlib.sha256()
        for cells in (self.own_ids, *self.targets.values()):
            found.update(raw_bytes(cells))
        return found.hexdigest()[:20]

    def used_files(self) -> list[str]:
        sources = self.recipe.sources
        tables = [sources.train, sources.labels, sources.validation, sources.test, sources.sample]
        tables += [name for side in self.recipe.sides.values() for name in side.sources]
        entries = [*tables, *self.recipe.shared, *(path for paths in self.paths.values() for path in paths)]
        return [name for entry in entries if entry for name in self.index.folders.get(entry, [entry])]

    def _needs_fresh_ids(self) -> bool:
        train, test = self.own_ids[: self.size], self.own_ids[self.size :]
        if not self.recipe.sources.train or pc.is_in(train, test).true_count or is_missing(train).any():
            return True
        if self.recipe.sources.validation and pc.count_distinct(train).as_py() < self.size:
            return True
        if self.recipe.id_column not in self.recipe.file_columns.values():
            return False
        # A file's name may hold its class (cat.1.jpg). Hashes and counters do not.
        shapes = pc.replace_substring_regex(train, r"\d+", "", max_replacements=1)
        return not all_match(train, r"^[0-9a-fA-F-]+(\.\w+)?$") and pc.count_distinct(shapes).as_py() > 1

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

    def _find_file_columns(self) -> dict[str, str]:
        found: dict[str, str] = {}
        name = self.recipe.id_column
        for column in (
            [*self.features, *([name] if name in self.train.columns else [])] if self.index.names else []
        ):
            cells = self.train.head[column][:50].to_pylist()
            # A splitter gives whole paths. A file that merely shares a row's id may hold its answer.
            if self.files.made and not any("/" in cell or cell in self.index.known for cell in cells):
                continue
            # Only an id may name a file by a bare number: a count that happens to be 3 does not mean 3.png.
            is_number = not np.isnan(numbers(texts(cells[:1]))).any()
            if (column == name or not is_number or "id" in column.lower()) and self.index.names_files(
                cells, "train"
            ):
                if column != name:
                    found[column] = column
                elif not found:
                    found[next(c for c in ("file", "file_path", "mars_file") if not self.train.find(c))] = (
                        name
                    )
        return found

    def _check(self) -> None:
        train, recipe = self.train, self.recipe
        if len(self.labelled) < MIN_ROWS:
            raise InputError(
                f"{train.name} has {len(self.labelled)} rows with a value for {listed(recipe.targets)}, "
                f"and at least {MIN_ROWS} are needed"
            )
        if all(pc.count_distinct(self.labels(name)).as_py() == 1 for name in recipe.targets):
            only = self.labels(recipe.targets[0])[0].as_py()
            raise InputError(f"the target {recipe.targets[0]!r} in {train.name} has only one class, {only!r}")
        if table := self.test or self.sample:
            for keys in {tuple(recipe.keys), (recipe.id_column,)} - {()}:
                ids = pc.binary_join_element_wise(*map(self.test_column, keys), "|")
                require_unique(ids, table.name, ", ".join(keys))
                if pc.equal(ids, "").true_count:
                    raise InputError(f"{table.name} has a row with no id in column {keys[0]!r}")
        # A validation table may number its rows from 1 again.
        first = open_table(self.files, train.name).rows if recipe.sources.validation else self.size
        try:
            for rows in (self.labelled[self.labelled < first], self.labelled[self.labelled >= first]):
                require_unique(self.own_ids.take(rows), train.name, recipe.id_column)
        except InputError:
            if recipe.file_columns and not self.test and self.train_only:
                raise UnknownLayout(f"{train.name} has several rows for one file") from None
            raise
        for name, paths in self.paths.items():
            source = recipe.file_columns[name]
            cells = pa.concat_arrays([train.column(source), self.test_column(source)]).to_pylist()
            needed = [*self.labelled, *range(self.size, len(paths))]
            if lost := [cells[row] for row in needed if cells[row] and not paths[row]]:
                raise InputError(
                    f"column {source!r} names files that are not in task.data: {listed(lost, 3)}"
                )
        if self.sample and not self.test and not recipe.file_columns and not self._id_is_a_feature():
            if self.index.names:
                raise UnknownLayout(
                    f"there is no test table, and the rows of {self.sample.name} name no files"
                )
            raise InputError(
                f"there is a {self.sample.name}, but no test table or test files to predict from"
            )
        if not self.features and not recipe.file_columns and not self._id_is_a_feature():
            if self.index.names:
                raise UnknownLayout(f"{train.name} has no features, and its rows name no files")
            raise InputError(f"{train.name} has no column to predict from")

    def _id_is_a_feature(self) -> bool:
        """A plain series has a date and a target, and a table of ids may have its features beside it."""
        dated = all_match(self.own_ids[:100], r"^\d{1,4}[-/.]\d{1,2}")
        return dated or any(os.path.splitext(name)[1] != ".json" for name in self.recipe.sources.others)


def _one_spelling(labels: pa.Array) -> pa.Array:
    """Among a few classes, `Yes` and `yes` are one, as are 1 and 1.0. Single letters keep their case."""
    if pc.count_distinct(labels[:1000]).as_py() > MAX_RESPELLED:
        return labels
    encoded = labels.dictionary_encode()
    if len(names := encoded.dictionary.to_pylist()) > MAX_RESPELLED:
        return labels
    keys = [unicodedata.normalize("NFC", canonical(n) if len(n) > 1 else n) for n in names]
    # 01 and 1, or 1.1 and 1.10, may be different codes.
    keys = [
        n if re.fullmatch(r"0\d+|\d+\.\d*[1-9]0*", n) else key for n, key in zip(names, keys, strict=True)
    ]
    commonest = {
        keys[i]: names[i] for i in np.argsort(np.bincount(encoded.indices.to_numpy()), kind="stable")
    }
    return texts(commonest[key] for key in keys).take(encoded.indices)


def _joined(table: Table, columns: Sequence[str]) -> pa.Array:
    return pc.binary_join_element_wise(*(table.column(name) for name in columns), "|")
