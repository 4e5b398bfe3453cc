"""The user's rows, with all that was decided about them. It is saved whole, so that no rule runs twice.

Rows are numbered once: the training table's, then the submission's. A saved dataset is a folder:

    dataset.json   the Schema, and the columns of each table
    N.arrow        the tables, as Arrow IPC files of text
    rows.arrow     each row's own id, its id in views, its labels and its files
    made.zip       in a run that began in format 1, the tables that a script wrote
    files/         the rows' files, where they are not read from task.data
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from mars_ray.problem.data.read.cells import Array, raw_bytes, texts, to_numpy
from mars_ray.problem.data.read.files import DataFiles, link_or_copy
from mars_ray.problem.data.read.tables import Table, arrow_table, write_arrow


class Side(BaseModel):
    """How a side table joins to the rows."""

    model_config = ConfigDict(frozen=True)

    joins: dict[str, str] = {}  # its column -> the id or a feature
    references: list[str] = []  # its columns that hold ids of rows
    owner: str | None = None  # the reference that says which row an entry belongs to
    is_lookup: bool = False  # it also applies to new rows, so best/ keeps it
    snapshot: str | None = None  # its column of times, where it was cut at each row's own time
    keeps_snapshot_time: bool = False  # events at that very time were kept
    # Under a split by time, its column of times, and how far past a window's start or end that may reach.
    time: str | None = None
    lead: float | None = None  # None: only up to the start, and not including it
    from_end: bool = False


class Schema(BaseModel):
    """The role of each column and side table."""

    model_config = ConfigDict(frozen=True)

    id_column: str  # made up where the data has none
    keys: list[str]  # the columns that name a row in the user's submission
    targets: list[str]
    per_class: dict[str, str] = {}  # class -> its column in the submission
    fold_column: str | None = None
    features: list[str] = []  # except those that name files
    train_only: list[str] = []
    excluded: list[str] = []  # by task.exclude
    snapshot: str | None = None  # the column that says when each row's prediction is made
    marks: dict[str, str] = {}  # the decimal mark in the user's tables, by their separator
    # The sample submission's original header: each name with its key column, or with None for an output.
    header: list[tuple[str, str | None]] = []
    references: list[str] = []  # columns that hold the ids of other rows, as views give them
    folders: list[str] = []  # the rows' paths that are not files
    shuffle_ids: bool = False  # the ids follow the labels, so the rows to predict swap theirs in the search
    sides: dict[str, Side] = {}  # by name in a view
    shared: dict[str, str] = {}  # files that every view gets -> their paths there


@dataclass(frozen=True)
class Dataset:
    files: DataFiles
    schema: Schema
    train: Table
    test: Table | None  # in the submission's order, with all its keys
    own_ids: pa.Array  # the user's id of every row, or its number. Training and test ids may collide
    ids: pa.Array  # for views: distinct, and otherwise the user's own
    targets: dict[str, pa.Array]  # a label for each row of the training table, or null
    paths: dict[str, list[str]] = field(default_factory=dict)  # column -> each row's file or folder, or ""
    sides: dict[str, Table] = field(default_factory=dict)

    @property
    def train_size(self) -> int:
        return len(next(iter(self.targets.values())))

    @cached_property
    def test_rows(self) -> Array:
        return np.arange(self.train_size, len(self.ids))

    @cached_property
    def labelled(self) -> Array:
        return np.flatnonzero(np.all([to_numpy(cells.is_valid()) for cells in self.targets.values()], axis=0))

    @cached_property
    def answers(self) -> list[pa.Array]:
        """The labelled rows' labels, for each target."""
        is_whole = len(self.labelled) == self.train_size
        return [cells if is_whole else cells.take(self.labelled) for cells in self.targets.values()]

    @property
    def has_files(self) -> bool:
        return bool(self.paths or self.schema.shared)

    @cached_property
    def folders(self) -> set[str]:
        return set(self.schema.folders)

    def amended(self, **found: Any) -> "Dataset":
        """Return a copy with these fields of the schema changed."""
        return replace(self, schema=self.schema.model_copy(update=found))

    def column(self, name: str) -> pa.Array:
        """A feature's or a key's cell for every row."""
        if name == self.schema.id_column:
            return self.own_ids
        return pa.concat_arrays([table.column(name) for table in (self.train, self.test) if table])

    def any_column(self, name: str) -> pa.Array:
        """Like `column`, but one that the test rows lack has cells for the training rows alone."""
        is_shared = name == self.schema.id_column or not self.test or name in self.test.fields
        return self.column(name) if is_shared else self.train.column(name)

    def digest(self) -> str:
        """A digest of every id and label."""
        found = hashlib.sha256()
        for cells in (self.own_ids, *self.targets.values()):
            found.update(raw_bytes(cells))
        return found.hexdigest()[:20]

    def linked_files(self) -> list[str]:
        """The files that views link to."""
        entries = {path for paths in self.paths.values() for path in paths if path}
        return [*self.schema.shared, *(name for entry in entries for name in self.files_of(entry))]

    def files_of(self, path: str) -> list[str]:
        return self.files.under(path) if path in self.folders else [path]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tables = [self.train, self.test, *self.sides.values()]
        for number, table in enumerate(tables):
            if table:
                link_or_copy(str(table.path), str(folder / f"{number}.arrow"))
        padding = pa.nulls(len(self.test_rows), pa.string())
        labels = [pa.concat_arrays([cells, padding]) for cells in self.targets.values()]
        columns = [self.own_ids, self.ids, *labels, *map(texts, self.paths.values())]
        names = ["own id", "id", *self.targets, *self.paths]
        write_arrow(folder / "rows.arrow", iter([pa.record_batch(columns, names)]))
        if self.files.made:
            (folder / "made.zip").write_bytes(self.files.made)
        saved = {
            "schema": self.schema.model_dump(),
            "files": None if self.files.data == folder / "files" else str(self.files.data),
            "train_size": self.train_size,
            "tables": [table and [table.name, table.fields] for table in tables],
        }
        (folder / "dataset.json").write_text(json.dumps(saved, indent=1))

    @classmethod
    def load(cls, folder: Path, scratch: Path) -> "Dataset":
        saved = json.loads((folder / "dataset.json").read_bytes())
        schema, made = Schema.model_validate(saved["schema"]), folder / "made.zip"
        files = DataFiles(
            Path(saved["files"] or folder / "files"), scratch, made.read_bytes() if made.exists() else None
        )
        tables = [t and Table(t[0], folder / f"{n}.arrow", t[1]) for n, t in enumerate(saved["tables"])]
        for table in filter(None, tables):
            arrow_table(table.name, table.path)  # a damaged one is refused now, not when a view is built
        with pa.OSFile(str(folder / "rows.arrow")) as file:
            rows = pa.ipc.open_file(file).get_batch(0)
        own_ids, ids, *columns = rows.columns
        named, count = list(zip(rows.schema.names[2:], columns, strict=True)), len(schema.targets)
        targets = {name: cells[: saved["train_size"]] for name, cells in named[:count]}
        paths = {name: cells.to_pylist() for name, cells in named[count:]}
        sides = dict(zip(schema.sides, tables[2:], strict=True))
        return cls(files, schema, tables[0], tables[1], own_ids, ids, targets, paths, sides)
