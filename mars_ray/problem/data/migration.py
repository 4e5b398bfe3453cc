"""Migrating a saved task from format 1, which kept no dataset: it read the user's data again, by its own rules.

The dataset is made from the tables that the run exported to input/. Those lack three things, which come from a
valid node: the submission's header, its key columns, and the user's ids of the validation rows.
"""

import ast
import csv
import json
import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.cache import file_key
from mars_ray.problem.data.dataset import Dataset, Schema, Side
from mars_ray.problem.data.layout.discover import discover
from mars_ray.problem.data.layout.sides import with_sides
from mars_ray.problem.data.read.cells import MISSING, texts
from mars_ray.problem.data.read.files import MADE, DataFiles, link_or_copy
from mars_ray.problem.data.read.tables import Table, cached_table
from mars_ray.problem.data.saved import FORMAT, SavedTask
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.table_task import TableTask
from mars_ray.settings import TaskSettings

DAMAGE = (OSError, ValueError, LookupError, SyntaxError, csv.Error, pa.ArrowException)
REFUSALS = (InputError, BadSubmission)
Old = dict[str, Any]  # task.json


@dataclass(frozen=True)
class ValidNode:
    score: float
    ids: pa.Array  # of its predictions
    folder: Path


def migrate(run: Path, sandbox: Sandbox, scratch: Path) -> None:
    """Give RUN/task a dataset, from input/ or else from the user's data. Raises InputError if neither will do."""
    folder = run.absolute() / "task"
    if not (folder / "task.json").exists() or (saved := SavedTask.load(folder)).manifest.format == FORMAT:
        return None
    old, faults = json.loads((folder / "task.json").read_bytes()), []
    for source, read in ((run / "input", _exported), (old["data"], _original)):
        shutil.rmtree(saved.data, ignore_errors=True)  # left by an attempt that failed or was killed
        try:
            node = _valid_node(run, old["recipe"]["id_column"])
            dataset = read(run, old, saved, node, scratch).amended(shuffle_ids=old["renumber"])
            dataset.save(saved.data)
            found = {
                "fingerprint": dataset.files.fingerprint(dataset.linked_files()),
                "labels": dataset.digest(),
            }
            new = replace(saved, manifest=saved.manifest.model_copy(update={"format": FORMAT, **found}))
            _verify(TableTask.from_saved(new, sandbox, scratch), node)
        except (*DAMAGE, *REFUSALS) as error:
            faults.append(f"from {source} ({str(error)[:300]})")
        else:
            return new.save(folder)
    shutil.rmtree(saved.data, ignore_errors=True)
    raise InputError(f"The run's data has changed or moved. It cannot be read {' or '.join(faults)}.")


def _valid_node(run: Path, id_column: str) -> ValidNode | None:
    """The first node that has a score in the journal, and a submission."""
    for line in (run / "journal.jsonl").read_bytes().split(b"\n")[:-1]:
        if (event := json.loads(line))["event"] == "node" and event["node"]["score"] is not None:
            folder = run / "nodes" / str(event["node"]["id"])
            if all((folder / name).exists() for name in ("predictions.parquet", "submission.csv")):
                with pq.ParquetFile(folder / "predictions.parquet") as file:
                    ids = file.read([id_column], use_threads=False)[0].combine_chunks()
                return ValidNode(event["node"]["score"], ids, folder)
    return None


def _exported(run: Path, old: Old, saved: SavedTask, node: ValidNode | None, scratch: Path) -> Dataset:
    """Rebuild the dataset from the tables in the run's input/."""
    if not node:
        raise ValueError("no node is valid")
    source, recipe, facts, folds = run / "input", old["recipe"], saved.manifest.facts, saved.partition.folds
    id_column, targets, file_columns = recipe["id_column"], recipe["targets"], list(recipe["file_columns"])
    train, test = _read(source / "train.csv", scratch), _read(source / "test.csv", scratch)
    if train.rows != len(folds):
        raise ValueError(f"train.csv has {train.rows:,} rows, and the split has {len(folds):,}")
    spec = _read_spec(run / "best/reproduce.py")
    keys = [name for name in spec["sources"] if name not in spec["outputs"]]
    schema = Schema(
        id_column=id_column,
        keys=keys,
        targets=targets,
        per_class=recipe["per_class"],
        features=[column for column in test.columns if column not in (id_column, *file_columns)],
        train_only=[column for column in train.columns if column not in (*test.columns, *targets)],
        header=[
            (name, key if key in keys else None)
            for name, key in zip(spec["header"], spec["sources"], strict=True)
        ],
        shared={path: path for path in map(_shared_path, recipe["shared"])},
    )
    if facts.split_column and facts.split_column not in train.fields and saved.partition.units is not None:
        train = train.with_columns({facts.split_column: texts(saved.partition.units)}, "units")
    if lacking := [key for key in keys if key not in test.fields]:
        given = _read(node.folder / "submission.csv", scratch, spec["sources"])
        test = test.with_columns({key: given.column(key) for key in lacking}, given.path)
    tables = [train, test] if facts.has_test else [train]  # else test.csv repeats the validation rows
    ids, *paths = (
        pa.concat_arrays([table.column(c) for table in tables]) for c in (id_column, *file_columns)
    )
    for name in ("train", "test", "shared"):
        if (source / name).is_dir():
            shutil.copytree(source / name, saved.data / "files" / name, copy_function=link_or_copy)
    folders = [path for cells in paths for path in cells.to_pylist() if path and (source / path).is_dir()]
    schema = schema.model_copy(update={"folders": folders})
    sides = {name: _read(source / name, scratch) for name in recipe["sides"]}
    owned = Side(joins={id_column: id_column}, references=[id_column], owner=id_column)
    dataset = Dataset(
        DataFiles(saved.data / "files", scratch),
        schema.model_copy(
            update={"sides": {n: owned if s["by_id"] else Side() for n, s in recipe["sides"].items()}}
        ),
        train,
        test if facts.has_test else None,
        ids,
        ids,
        {name: train.column(name) for name in targets},
        {name: cells.to_pylist() for name, cells in zip(file_columns, paths, strict=True)},
        sides,
    )
    if recipe["fresh_ids"]:  # the user's own are known for the validation rows
        rows = np.arange(len(ids))
        rows[np.flatnonzero(folds >= 0)] = len(ids) + np.arange((folds >= 0).sum())
        return replace(dataset, own_ids=pa.concat_arrays([ids, node.ids]).take(rows))
    # The old digest also covers the unlabelled rows, which were never exported.
    if dataset.digest() != old["labels"] and not any(note.startswith("Rows without") for note in facts.notes):
        raise ValueError("its ids or labels have changed")
    return dataset


def _original(run: Path, old: Old, saved: SavedTask, node: ValidNode | None, scratch: Path) -> Dataset:
    """Read the user's data by today's rules, which must find the same rows."""
    recipe, made = old["recipe"], run / "task/made.zip"
    files = DataFiles(Path(old["data"]), scratch, made.read_bytes() if old["splitter"] else None)
    settings = TaskSettings(target=recipe["targets"], missing_labels=MISSING)
    found = discover(files, settings, "")
    as_read = {
        name: pc.coalesce(cells, found.dataset.train.column(name))
        for name, cells in found.dataset.targets.items()
    }
    if replace(found.dataset, targets=as_read).digest() != old["labels"]:
        raise ValueError("its ids or labels are not the run's")
    shared = {name: _shared_path(name) for name in recipe["shared"]}
    return with_sides(found.dataset.amended(shared=shared), found.others)[0]


def _shared_path(name: str) -> str:
    return f"shared/{name.removeprefix(f'{MADE}/')}"


def _read(path: Path, scratch: Path, names: list[str] | None = None) -> Table:
    """Read a table that mars_ray wrote, verbatim."""
    with open(path, encoding="utf-8", newline="") as file:
        names = names or next(csv.reader(file), [])

    def batches() -> Iterator[pa.RecordBatch]:
        yield from pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24, column_names=names, skip_rows=1),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        yield pa.record_batch([texts([])] * len(names), names)

    return cached_table(scratch / "tables", path.name, ("exported", file_key(str(path))), batches)


def _read_spec(reproducer: Path) -> dict[str, list[str]]:
    """Parse the SPEC of a reproduce.py without running it."""
    for statement in ast.parse(reproducer.read_bytes()).body:
        match statement:
            case ast.AnnAssign(target=ast.Name(id="SPEC"), value=ast.Dict() as value):
                return dict(ast.literal_eval(value))
    raise ValueError(f"{reproducer} has no SPEC")


def _verify(task: TableTask, node: ValidNode | None) -> None:
    """Raise ValueError unless the task gives a valid node its rows and its score."""
    if not node:
        return
    if not task.prediction_ids.equals(node.ids):
        raise ValueError(f"its ids are not those of {node.folder}")
    score = task.rescore(node.folder / "predictions.parquet")
    if not math.isclose(score, node.score, abs_tol=1e-12):
        raise ValueError(f"by its labels, {node.folder} scores {score} and not {node.score}")
