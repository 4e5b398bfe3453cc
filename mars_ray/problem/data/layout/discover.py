"""From the user's files to a dataset that has been checked."""

import os
import re

import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.layout.assemble import assemble, require_unique
from mars_ray.problem.data.layout.columns import NoTarget, find_columns
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.lost_rows import check_nothing_lost
from mars_ray.problem.data.layout.recipe import UnknownLayout
from mars_ray.problem.data.layout.references import FileIndex
from mars_ray.problem.data.layout.sides import find_sides
from mars_ray.problem.data.layout.sources import find_sources
from mars_ray.problem.data.read.cells import NUMBER, all_match, is_missing
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.read.tables import open_table

MIN_ROWS = 5


def discover(files: DataFiles, target: str | list[str] | None) -> Dataset:
    """Read and check the data. Raises InputError for a fault, or UnknownLayout where a splitter might do."""
    sources = find_sources(files)
    index = FileIndex(files, sources)
    train, test, sample = assemble(files, sources, index)
    try:
        recipe = find_columns(train, test, sample, target, sources)
    except NoTarget as error:
        raise UnknownLayout(str(error)) if index.names else error from None
    dataset = Dataset(files, recipe, index)
    dataset.amend(file_columns=_file_columns(dataset))
    for check in (_check_labels, _check_ids, _check_files, _check_features, check_nothing_lost):
        check(dataset)
    dataset.amend(fresh_ids=_needs_fresh_ids(dataset), sides=find_sides(dataset))
    return dataset


def _file_columns(dataset: Dataset) -> dict[str, str]:
    """The features that name files, or else the id if it does."""
    train, index, id_column = dataset.train, dataset.index, dataset.recipe.id_column

    def names_files(column: str) -> bool:
        cells = train.head[column][:50].to_pylist()
        # A splitter gives whole paths. A file that merely shares a row's id may hold its answer.
        if dataset.files.made and not any("/" in cell or cell in index.known for cell in cells):
            return False
        # Only an id may name a file by a bare number: a count that happens to be 3 does not mean 3.png.
        is_id = column == id_column or "id" in column.lower()
        return (is_id or not re.match(NUMBER, cells[0])) and index.names_files(cells, "train")

    if not index.names:
        return {}
    found = {column: column for column in dataset.features if names_files(column)}
    if not found and id_column in train.columns and names_files(id_column):
        return {next(name for name in ("file", "file_path", "mars_file") if not train.find(name)): id_column}
    return found


def _needs_fresh_ids(dataset: Dataset) -> bool:
    train, test = dataset.own_ids[: dataset.train_size], dataset.own_ids[dataset.train_size :]
    if not dataset.recipe.sources.train or pc.is_in(train, test).true_count or is_missing(train).any():
        return True
    if dataset.recipe.sources.validation and pc.count_distinct(train).as_py() < dataset.train_size:
        return True
    if dataset.recipe.id_column not in dataset.recipe.file_columns.values():
        return False
    # A file's name may hold its class (cat.1.jpg). Hashes and counters do not.
    shapes = pc.replace_substring_regex(train, r"\d+", "", max_replacements=1)
    return not all_match(train, r"^[0-9a-fA-F-]+(\.\w+)?$") and pc.count_distinct(shapes).as_py() > 1


def _check_labels(dataset: Dataset) -> None:
    table, targets = dataset.train.name, dataset.recipe.targets
    if len(dataset.labelled) < MIN_ROWS:
        raise InputError(
            f"{table} has {len(dataset.labelled)} rows with a value for {listed(targets)}, "
            f"and at least {MIN_ROWS} are needed"
        )
    if all(pc.count_distinct(labels).as_py() == 1 for labels in dataset.answers()):
        only = dataset.labels(targets[0])[0].as_py()
        raise InputError(f"the target {targets[0]!r} in {table} has only one class, {only!r}")


def _check_ids(dataset: Dataset) -> None:
    train, recipe, labelled = dataset.train, dataset.recipe, dataset.labelled
    if table := dataset.test or dataset.sample:
        for keys in {tuple(recipe.keys), (recipe.id_column,)} - {()}:
            ids = pc.binary_join_element_wise(*map(dataset.test_column, keys), "|")
            require_unique(ids, table.name, ", ".join(keys))
            if pc.equal(ids, "").true_count:
                raise InputError(f"{table.name} has a row with no id in column {keys[0]!r}")
    # A validation table may number its rows from 1 again.
    first = open_table(dataset.files, train.name).rows if recipe.sources.validation else train.rows
    try:
        for rows in (labelled[labelled < first], labelled[labelled >= first]):
            require_unique(dataset.own_ids.take(rows), train.name, recipe.id_column)
    except InputError:
        if recipe.file_columns and not dataset.test and dataset.train_only:
            raise UnknownLayout(f"{train.name} has several rows for one file") from None
        raise


def _check_files(dataset: Dataset) -> None:
    for name, paths in dataset.paths.items():
        source = dataset.recipe.file_columns[name]
        cells = dataset.column(source).to_pylist()
        needed = [*dataset.labelled, *dataset.test_rows]
        if lost := [cells[row] for row in needed if cells[row] and not paths[row]]:
            raise InputError(f"column {source!r} names files that are not in task.data: {listed(lost, 3)}")


def _check_features(dataset: Dataset) -> None:
    if dataset.recipe.file_columns or _id_is_a_feature(dataset):
        return
    if (sample := dataset.sample) and not dataset.test:
        if dataset.index.names:
            raise UnknownLayout(f"there is no test table, and the rows of {sample.name} name no files")
        raise InputError(f"there is a {sample.name}, but no test table or test files to predict from")
    if not dataset.features:
        if dataset.index.names:
            raise UnknownLayout(f"{dataset.train.name} has no features, and its rows name no files")
        raise InputError(f"{dataset.train.name} has no column to predict from")


def _id_is_a_feature(dataset: Dataset) -> bool:
    """A plain series has a date and a target, and a table of ids may have its features beside it."""
    dated = all_match(dataset.own_ids[:100], r"^\d{1,4}[-/.]\d{1,2}")
    return dated or any(os.path.splitext(name)[1] != ".json" for name in dataset.recipe.sources.others)
