"""Migrating a saved task from format 1, which reads the user's data, to format 2, which holds its own copy.

The copy (stored.py) is made from the tables that the run exported to input/. Those lack three things, which
come from a valid node: the submission's header, its key columns, and the user's ids of the validation rows.
"""

import ast
import csv
import json
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.layout.recipe import Recipe, Sources
from mars_ray.problem.data.read.cells import texts
from mars_ray.problem.data.read.files import MADE, DataFiles
from mars_ray.problem.data.read.tables import arrow_table, write_arrow
from mars_ray.problem.data.saved import DATA, STORED_FORMAT, SavedTask
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.stored import IDS, KEYS, SUBMISSION, TEST, TRAIN, StoredDataset
from mars_ray.problem.data.task import Task

DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    SyntaxError,
    csv.Error,
    pa.ArrowException,
    InputError,
    BadSubmission,
)


@dataclass(frozen=True)
class ValidNode:
    score: float
    predictions: Path
    submission: Path


def migrate(run: Path, sandbox: Sandbox, scratch: Path) -> None:
    """Make RUN/task independent of the user's data, if the run folder holds all that this takes.

    Otherwise the task stays in format 1. Where that is because the run folder is damaged, and the user's data
    cannot be read either, raises InputError.
    """
    folder = run.absolute() / "task"
    if not all(path.exists() for path in (folder / "task.json", run / "input", run / "best/reproduce.py")):
        return
    old = SavedTask.load(folder)
    if old.manifest.is_stored or not (node := _valid_node(run)):
        return
    shutil.rmtree(folder / DATA, ignore_errors=True)  # left by an attempt that was killed
    try:
        new = _convert(run, old, node, folder / DATA, scratch)
        _verify(old, new, node, sandbox, scratch)
    except DAMAGE as damage:
        shutil.rmtree(folder / DATA, ignore_errors=True)
        try:
            Task.load(folder, sandbox, scratch)
        except InputError as error:
            why = str(damage)[:300]
            raise InputError(f"{error}. The copy in {run / 'input'} cannot replace it: {why}") from None
    else:
        new.save_manifest(folder)


def _valid_node(run: Path) -> ValidNode | None:
    """The first node that has a score in the journal, and a submission."""
    with open(run / "journal.jsonl", "rb") as journal:
        for line in journal:
            try:
                event = json.loads(line)
            except ValueError:  # cut off by a kill
                return None
            if event["event"] == "node" and event["node"]["score"] is not None:
                folder = run / "nodes" / str(event["node"]["id"])
                files = folder / "predictions.parquet", folder / "submission.csv"
                if all(path.exists() for path in files):
                    return ValidNode(event["node"]["score"], *files)
    return None


def _convert(run: Path, old: SavedTask, node: ValidNode, data: Path, scratch: Path) -> SavedTask:
    source, recipe = run / "input", old.manifest.recipe
    (data / "sides").mkdir(parents=True)
    write_arrow(data / TRAIN, _with_split_column(_read_csv(source / "train.csv"), old))
    # Without test rows, test.csv repeats the validation rows.
    test, has_test = _read_csv(source / "test.csv"), old.manifest.facts.has_test
    write_arrow(data / TEST, test if has_test else iter([next(test)]))
    _write_own_ids(data, old, node)
    sides = {}
    for name, side in recipe.sides.items():
        sides[name] = side.model_copy(update={"sources": [f"sides/{name}.arrow"]})
        write_arrow(data / sides[name].sources[0], _read_csv(source / name))
    for name in ("train", "test", "shared") if has_test else ("train", "shared"):
        if (source / name).is_dir():
            shutil.copytree(source / name, data / name, copy_function=_link)
    changes = {
        "sources": Sources(train=TRAIN, test=TEST),
        "keys": _write_submission_columns(data, run / "best/reproduce.py", recipe, node),
        "sides": sides,
        "shared": [f"shared/{name.removeprefix(f'{MADE}/')}" for name in recipe.shared],
    }
    dataset = StoredDataset(DataFiles(data, scratch), recipe.model_copy(update=changes))
    manifest = {
        "format": STORED_FORMAT,
        "data": data,
        "fingerprint": dataset.files.fingerprint(dataset.used_files()),
        "labels": dataset.digest(),
        "salt": old.manifest.labels,
        "recipe": dataset.recipe,
    }
    return replace(old, manifest=old.manifest.model_copy(update=manifest), made=None)


def _read_csv(path: Path) -> Iterator[pa.RecordBatch]:
    """Read a table that mars_ray wrote, verbatim. The first batch is empty."""
    with open(path, encoding="utf-8", newline="") as file:
        names = next(csv.reader(file), [])
    yield pa.record_batch([pa.array([], pa.string())] * len(names), names)
    yield from pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _with_split_column(batches: Iterator[pa.RecordBatch], old: SavedTask) -> Iterator[pa.RecordBatch]:
    """Restore a split column that solutions did not get, from each row's group or block of time."""
    column, units, start = old.manifest.facts.split_column, old.partition.units, 0
    for batch in batches:
        if column and units is not None and column not in batch.schema.names:
            batch = batch.append_column(column, texts(units[start : start + len(batch)]))
        start += len(batch)
        yield batch


def _write_own_ids(data: Path, old: SavedTask, node: ValidNode) -> None:
    """Write every row's id. Fresh ids give way to the user's own for the validation rows."""
    recipe, folds = old.manifest.recipe, old.partition.folds
    train, test = (arrow_table(name, data / name).column(recipe.id_column) for name in (TRAIN, TEST))
    if len(train) != len(folds):
        raise ValueError(f"train.csv has {len(train):,} rows, and the split has {len(folds):,}")
    if recipe.fresh_ids:
        rows = np.where(folds >= 0, len(train) + np.cumsum(folds >= 0) - 1, np.arange(len(train)))
        train = pa.concat_arrays([train, _prediction_ids(node, recipe)]).take(rows)
    write_arrow(data / IDS, (pa.record_batch({recipe.id_column: ids}) for ids in (train, test)))


def _prediction_ids(node: ValidNode, recipe: Recipe) -> pa.Array:
    with pq.ParquetFile(node.predictions) as file:
        return file.read([recipe.id_column], use_threads=False)[0].combine_chunks()


def _write_submission_columns(data: Path, reproducer: Path, recipe: Recipe, node: ValidNode) -> list[str]:
    """Write the submission's header and its key columns, and return the names of those."""
    spec = _read_spec(reproducer)
    header, sources = spec["header"], spec["sources"]
    if next(_read_csv(node.submission)).schema.names != header:
        raise ValueError(f"{node.submission} and {reproducer} have different headers")
    (data / SUBMISSION).write_text(json.dumps({"header": header, "sources": sources}))
    keys = [name for name in sources if name not in spec["outputs"]]
    if others := [name for name in keys if name != recipe.id_column]:
        batches = _read_csv(node.submission)
        write_arrow(data / KEYS, (batch.rename_columns(sources).select(others) for batch in batches))
    return keys


def _read_spec(reproducer: Path) -> dict[str, list[str]]:
    """Parse the SPEC of a reproduce.py without running it."""
    for statement in ast.parse(reproducer.read_bytes()).body:
        match statement:
            case ast.AnnAssign(target=ast.Name(id="SPEC"), value=ast.Dict() as value):
                return dict(ast.literal_eval(value))
    raise ValueError(f"{reproducer} has no SPEC")


def _link(source: str, target: str) -> None:
    """Hard-link a file. One on another file system is copied, so that the user's own may go."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


def _verify(old: SavedTask, new: SavedTask, node: ValidNode, sandbox: Sandbox, scratch: Path) -> None:
    """Raise ValueError unless the new task has the old one's rows, labels and files."""
    recipe, facts = new.manifest.recipe, old.manifest.facts
    dataset = StoredDataset(DataFiles(new.manifest.data, scratch), recipe)
    task = Task.from_saved(new, sandbox, scratch)
    if not task.prediction_ids.equals(_prediction_ids(node, recipe)):
        raise ValueError(f"its ids are not those of {node.predictions}")
    # The old digest also covers what was never exported: unlabelled rows, and ids that fresh ones replaced.
    is_whole = not recipe.fresh_ids and not any(n.startswith("Rows without a label") for n in facts.notes)
    if is_whole and new.manifest.labels != old.manifest.labels:
        raise ValueError("its ids or labels have changed")
    if not math.isclose(score := task.rescore(node.predictions), node.score, rel_tol=1e-9, abs_tol=1e-12):
        raise ValueError(f"by its labels, {node.predictions} scores {score} and not {node.score}")
    for name in (*recipe.shared, *(path for paths in dataset.paths.values() for path in paths)):
        if not os.path.exists(f"{new.manifest.data}/{name}"):
            raise ValueError(f"{name} is missing")
