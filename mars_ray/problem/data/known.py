"""The rows that shaped the run that this one starts from. None of them may be sealed.

That run's code was written and chosen with all its labelled rows but the sealed ones. They are saved in
task/known/, a table for each earlier run, so that they also hold for a run that starts from this one.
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
from mars_ray.problem.data.read.cells import (
    Array,
    codes,
    is_missing,
    numbers,
    positions,
    row_positions,
    texts,
    to_numpy,
)  # fmt: skip
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.read.names import name_key
from mars_ray.problem.data.saved import FORMAT, SavedTask
from mars_ray.problem.data.scripted.parts import SCRIPT
from mars_ray.settings import Split

KNOWN, UNITS = "known", "units.parquet"
ID, UNIT, CONTENT = "<id>", "<unit>", "<content>"  # no name_key is like these
MOST_COLUMNS = 32  # the most varied features, which are enough to tell rows apart
HEAD_BYTES = 2**16


@dataclass(frozen=True)
class Known:
    tables: Sequence[pa.Table]  # of text. One with no columns stands for rows that cannot be recognised.
    scripts: Mapping[str, str]  # that laid the last run out, if any did
    goal: str  # that they were written for
    wishes: Sequence[str]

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
        for old in self.tables:
            new = _rows(dataset, dataset.labelled, old.column_names)
            found |= _recognised(new, old)
            if (
                column
                and (key := ID if column == dataset.schema.id_column else name_key(column))
                in old.column_names
            ):
                ours, theirs = new[key].combine_chunks(), old[key].combine_chunks()
                if split == "group":
                    found |= positions(_plain(ours), _plain(theirs)) >= 0
                else:
                    with suppress(
                        ValueError
                    ):  # where they are now written otherwise, the rows themselves tell
                        moments = times(pa.concat_arrays([ours, theirs]), column)
                        found |= moments[: len(ours)] <= np.nanmax(moments[len(ours) :])
        return found

    def among_units(self, ids: pa.Array, contents: pa.Array, script: str) -> Array:
        """Mark the units of a layout script that were known. Another script may name them otherwise."""
        found = np.zeros(len(ids), bool)
        for old in self.tables:
            if UNIT not in old.column_names:
                return ~np.zeros_like(found)
            own = positions(ids, old[UNIT].combine_chunks()) >= 0
            own |= positions(contents, old[CONTENT].combine_chunks()) >= 0
            found |= own | (script != self.scripts.get(SCRIPT) and own.sum() < len(old) / 2)
        return found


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
            found[key] = (
                dataset.targets[name] if name in dataset.targets else dataset.train.column(name)
            ).take(rows)
    return pa.table(dict(sorted(found.items())))


def _digest(dataset: Dataset, path: str) -> str:
    found = hashlib.sha1()
    for name in dataset.files_of(path) if path else ():
        with open(dataset.files.path(name), "rb", buffering=0) as file:
            found.update(b"%d" % os.fstat(file.fileno()).st_size + file.read(HEAD_BYTES))
    return found.hexdigest()


def _plain(cells: pa.Array) -> pa.Array:
    """Spell cells as any export of them would be: fractions in single precision, and text in one case."""
    encoded = cells.fill_null("").dictionary_encode()
    words = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    values = numbers(words)
    rounded = pc.if_else(values == np.round(values), texts(values + 0.0), texts(values.astype(np.float32)))
    words = pc.if_else(np.isfinite(values), rounded, words)
    return pc.if_else(is_missing(encoded.dictionary), "", words).take(encoded.indices)


def _recognised(new: pa.Table, old: pa.Table) -> Array:
    """Mark the new rows that are old ones, by their ids or by their cells. Where neither can tell, mark all."""
    common = [name for name in new.column_names if name in old.column_names]
    if ID not in common or len(common) < 2:
        return np.ones(len(new), bool)
    ours, theirs = ({name: _plain(table[name].combine_chunks()) for name in common} for table in (new, old))
    twins = positions(ours.pop(ID), theirs.pop(ID))
    has_twin, chances = twins >= 0, {name: _chance(cells) for name, cells in theirs.items()}

    def follows_id(name: str) -> bool:
        agree = pc.equal(ours[name].filter(has_twin), theirs[name].take(twins[has_twin]))
        return chances[name] < 0.9 and bool(to_numpy(agree).mean() > (1 + chances[name]) / 2)

    def false_matches(names: Sequence[str]) -> float:
        """How many old rows one new row would equal by chance."""
        return len(old) * float(np.prod([chances[name] for name in names]))

    are_ids_kept = bool(has_twin.any()) and any(map(follows_id, ours))
    # A column that shares few values with its old self may have been recomputed, or be spelled anew.
    shares = {name: float((positions(ours[name], theirs[name]) >= 0).mean()) for name in ours}
    least = max([shares[name] for name in ours if false_matches([name]) < 1], default=0.1) / 2
    steady = [name for name in ours if shares[name] >= least]
    names = steady if steady and false_matches(steady) < 0.05 else list(ours)
    if false_matches(names) < 0.5:
        is_copy = row_positions([ours[name] for name in names], [theirs[name] for name in names]) >= 0
        return np.asarray(is_copy | (has_twin & are_ids_kept))
    return has_twin if are_ids_kept else np.full(len(new), has_twin.any())


def _chance(cells: pa.Array) -> float:
    """Return the chance that two different rows have the same cell."""
    counts = np.bincount(codes(cells)).astype(float)
    return float((counts * (counts - 1)).sum() / max(1, len(cells) * (len(cells) - 1)))
