"""With start_from: the rows that earlier runs have used, none of which may be sealed.

An earlier run's code was written and chosen with all its labelled rows but the sealed ones. They are saved in
task/known/, a table for each earlier run, so that a run that starts from this one knows them too.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.execution.packages import REQUIREMENTS
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.linkage import recognised, spelled_alike
from mars_ray.problem.data.read.cells import (
    Array,
    positions,
    texts,
)
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.read.names import name_key
from mars_ray.problem.data.saved import FORMAT, SavedTask
from mars_ray.problem.data.scripted.parts import SCRIPT
from mars_ray.settings import Split

KNOWN, UNITS = "known", "units.parquet"
ID, UNIT, CONTENT = "<id>", "<unit>", "<content>"  # no name_key is like these
MOST_COLUMNS = 32  # the most varied features, which are enough to tell rows apart
RENAMED_SHARE = 0.1  # of a group with a new name: more known rows than this make it an old one
HEAD_BYTES = 2**16


@dataclass(frozen=True)
class Known:
    """The rows that earlier runs used, and the last run's layout script."""

    tables: Sequence[pa.Table]  # of text. One with no columns stands for rows that cannot be recognised.
    scripts: Mapping[str, str]  # the last run's layout script, scorer and requirements, if it had any
    goal: str  # the description that those were written for
    wishes: Sequence[str]  # the settings that they follow, in words

    @classmethod
    def of_run(cls, run: Path, scratch: Path) -> "Known":
        try:
            earlier = [pq.read_table(path) for path in sorted((run / "task" / KNOWN).glob("*.parquet"))]
            manifest = json.loads((run / "task/task.json").read_bytes())
            scripts = {}
            if "script" in manifest:
                scripts = {
                    SCRIPT: manifest["script"],
                    "score.py": manifest["scorer"],
                    REQUIREMENTS: manifest["requirements"],
                }
            own = _own_rows(run, manifest, scratch)
            return cls(
                [*earlier, own],
                {name: text for name, text in scripts.items() if text},
                manifest["facts"]["goal"],
                manifest.get("wishes", []),
            )
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise InputError(f"start_from: the rows of {run} cannot be read: {error}") from None

    def save(self, folder: Path) -> None:
        (folder / KNOWN).mkdir(parents=True, exist_ok=True)
        for number, table in enumerate(self.tables):
            pq.write_table(table, folder / KNOWN / f"{number}.parquet", compression="zstd")

    def among_rows(self, dataset: Dataset, split: Split, column: str | None) -> Array:
        """Mark the labelled rows that were known, and those of a known group or time."""
        found = np.zeros(len(dataset.labelled), bool)
        key = ID if column == dataset.schema.id_column else name_key(column or "")
        for old in self.tables:
            new = _rows(dataset, dataset.labelled, old.column_names)
            ours, theirs = (
                {name: table[name].combine_chunks() for name in table.column_names} for table in (new, old)
            )
            found |= _known_rows(ours, theirs, split, key)
        return found

    def among_units(self, ids: pa.Array, contents: pa.Array, script: str) -> Array:
        """Mark the units of a layout script that were known. Another script may name them otherwise."""
        found = np.zeros(len(ids), bool)
        for old in self.tables:
            if UNIT not in old.column_names:
                return np.ones_like(found)
            own = positions(ids, old[UNIT].combine_chunks()) >= 0
            own |= positions(contents, old[CONTENT].combine_chunks()) >= 0
            found |= own | (script != self.scripts.get(SCRIPT) and own.sum() < len(old) / 2)
        return found


def _known_rows(new: Mapping[str, pa.Array], old: Mapping[str, pa.Array], split: Split, key: str) -> Array:
    """Mark the new rows that an old table has, or whose time or group it covers. `key` names the split's column.

    A row that matches only by chance must not mark a whole window or group.
    """
    if split == "time" and key in old:
        with suppress(ValueError):  # where times are now written otherwise, the rows themselves tell
            moments = times(pa.concat_arrays([new[key], old[key]]), key)
            return np.asarray(moments[: len(new[key])] <= np.nanmax(moments[len(new[key]) :]))
    rows = recognised(new, old, ID)
    if split != "group" or key not in old:
        return rows
    groups, known = spelled_alike(new[key], old[key])
    is_renamed = np.bincount(groups, rows) > RENAMED_SHARE * np.bincount(groups)
    return np.asarray(np.isin(groups, known) | is_renamed[groups])


def _own_rows(run: Path, manifest: dict[str, Any], scratch: Path) -> pa.Table:
    """Return a run's labelled rows, less the sealed ones."""
    folder = run / "task"
    if (folder / UNITS).exists():
        units = pq.read_table(folder / UNITS)
        units = units.filter(pc.less(units["fold"], manifest["facts"]["folds"]))
        return pa.table({UNIT: units["id"], CONTENT: units["content"]})
    if manifest.get("format", 1) < FORMAT:  # it sealed nothing, and kept its rows only as solutions saw them
        if not (path := run / "input/train.csv").exists():
            return pa.table({})
        table = pa.Table.from_batches(read_batches(str(path), path.name, "utf-8"))
        return table.rename_columns([ID, *map(name_key, table.column_names[1:])])
    saved = SavedTask.load(folder)
    dataset = Dataset.load(saved.data, scratch)
    head, schema = dataset.train.head, dataset.schema
    varied = sorted(schema.features, key=lambda name: -pc.count_distinct(head[name]).as_py())
    names = [*varied[:MOST_COLUMNS], *schema.targets, *dataset.paths, saved.manifest.facts.split_column or ""]
    return _rows(dataset, dataset.labelled[~saved.partition.is_sealed], list(map(name_key, names)))


def _rows(dataset: Dataset, rows: Array, keys: Sequence[str]) -> pa.Table:
    """Return these rows' ids, and those of their columns that have these name keys. A file stands as its digest."""
    found = {ID: dataset.own_ids.take(rows)}
    for name in {*dataset.train.columns, *dataset.targets, *dataset.paths} - {dataset.schema.id_column}:
        if (key := name_key(name)) not in keys:
            continue
        if name in dataset.paths:
            with suppress(OSError):  # an earlier run's files may have gone, and then its ids must do
                found[key] = texts(_digest(dataset, dataset.paths[name][row]) for row in rows.tolist())
        else:
            cells = dataset.targets[name] if name in dataset.targets else dataset.train.column(name)
            found[key] = cells.take(rows)
    return pa.table(dict(sorted(found.items())))


def _digest(dataset: Dataset, path: str) -> str:
    found = hashlib.sha1()
    for name in dataset.files_of(path) if path else ():
        with open(dataset.files.path(name), "rb", buffering=0) as file:
            found.update(b"%d" % os.fstat(file.fileno()).st_size + file.read(HEAD_BYTES))
    return found.hexdigest()
