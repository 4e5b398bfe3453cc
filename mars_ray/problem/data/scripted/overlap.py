"""Checks that each part's rows are its own units', by their ids, their contents and their times."""

from collections.abc import Iterator
from os.path import basename, splitext

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import ScriptRejected
from mars_ray.problem.data.read.cells import Array, all_match, numbers, positions, texts
from mars_ray.problem.data.read.dates import time_columns
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.scripted.checks import MANY_ROWS
from mars_ray.problem.data.scripted.helpers import content_digest
from mars_ray.problem.data.scripted.parts import UNIT, Part
from mars_ray.problem.data.scripted.records import Tables
from mars_ray.problem.data.scripted.units import Units

MAX_COLUMNS, MAX_ROWS = 50, 20_000  # that are hashed or compared


def check_ids(train: Tables, probe: Tables, units: Units, trained: Array, probed: Array) -> None:
    """Refuse a training table in which every column of unit ids names a unit that was not asked for."""
    are_numbers = all_match(units.ids[:1000], r"^\d+$")  # which any column may hold by chance
    confirmed = {  # as columns of unit ids, by the probe
        (name, column) if column.lower() == "id" else column  # a list of classes has an `id` too
        for name, table in probe.items()
        for column, own in _id_columns(table, units)
        if np.isin(own, probed).all() and len(own) > len(probed) / 2
    }
    most = max(20, 0.9 * len(units.ids))
    for name, table in train.items():
        strays = {
            column: own[~np.isin(own, trained)]
            for column, own in _id_columns(table, units)
            if not are_numbers or {column, (name, column)} & confirmed or len(own) >= most
        }
        if strays and all(map(len, strays.values())):
            column, own = next(iter(strays.items()))
            raise ScriptRejected(
                f"write_train leaves other units in {name}: its column {column!r} has {units.ids[own[0]].as_py()!r}, "
                "which was not asked for. Keep only the rows of `ids`, under their own ids"
            )


def _id_columns(table: pa.RecordBatch, units: Units) -> Iterator[tuple[str, Array]]:
    """Yield each column that holds the ids of units, with those units."""
    for column, cells in zip(table.schema.names[:MAX_COLUMNS], table.columns, strict=False):
        own = positions(pc.unique(cells), units.ids)
        if (own >= 0).mean() >= 0.95:
            yield column, own[own >= 0]


def check_contents(train: Tables, units: Units, trained: Array) -> None:
    """Refuse a training table that has the content of units that were not asked for."""
    others = set(units.contents.to_pylist()) - set(units.contents.take(trained).to_pylist())
    for name, table in train.items():
        for cells in table.columns[:MAX_COLUMNS]:
            digests = _digests(cells)
            is_content = (positions(digests, units.contents) >= 0).mean() > 0.5
            if is_content and others.intersection(digests.to_pylist()):
                raise ScriptRejected(
                    f"write_train leaves the content of units that were not asked for in {name}"
                )


def _digests(cells: pa.Array) -> pa.Array:
    return texts(map(content_digest, cells[:MAX_ROWS].to_pylist()))


def check_times(
    train: Tables, test: Tables, probe: Tables, answers: pa.RecordBatch, form: SubmissionFormat
) -> None:
    """Under a split by time, refuse the withheld units' own dated rows, which `probe` has, in the views."""
    dated = {
        name: table for name, table in probe.items() if time_columns(table, table.schema.names[:MAX_COLUMNS])
    }
    truth = pc.unique(answers[form.outputs[0]])
    for source, own in dated.items():
        columns = own.schema.names[:MAX_COLUMNS]
        # A table that holds no answer, such as the weather, may be the input for its own times.
        has_answers = len(probe) == 1 or (
            len(truth) > 5 and any(_holds(cells, truth) for cells in own.columns)
        )
        rows = _lines(own, columns)
        for function, tables in {"write_train": train, "write_test": test if has_answers else {}}.items():
            for name, table in tables.items():
                is_like = set(columns) <= set(table.schema.names) and (tables is test or name == source)
                if is_like and len(both := rows.filter(pc.is_in(rows, _lines(table, columns)))):
                    raise ScriptRejected(
                        f"{function} gives solutions rows of the withheld times in {name}, such as "
                        f"{both[0].as_py()[:100]}. Check each end of its filter, and that write_train takes "
                        "only the times of its own units"
                    )


def _holds(cells: pa.Array, values: pa.Array) -> bool:
    return bool(((positions(values, cells) >= 0) | np.isin(numbers(values), numbers(cells))).mean() > 0.5)


def _lines(table: pa.RecordBatch, columns: list[str]) -> pa.Array:
    return pc.binary_join_element_wise(*(table[column] for column in columns), ",")


def check_stable(answers: pa.RecordBatch, again: pa.RecordBatch, form: SubmissionFormat) -> None:
    """Refuse answers that change with the order of the units. `again` is for some of them, in another order."""

    def by_unit(table: pa.RecordBatch) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for unit, line in zip(table[UNIT].to_pylist(), _lines(table, form.outputs).to_pylist(), strict=True):
            found.setdefault(unit, []).append(line)
        return found

    if len(answers) < MANY_ROWS:  # or they may be a sample
        first, second = by_unit(answers), by_unit(again)
        if odd := [unit for unit, own in second.items() if sorted(own) != sorted(first.get(unit, own))]:
            raise ScriptRejected(
                f"the answers of {odd[0]!r} and {len(odd) - 1:,} more units change when write_test gets the units in "
                "another order. Look each answer up by its unit"
            )


def check_aligned(
    test: Part, tables: Tables, answers: pa.RecordBatch, form: SubmissionFormat, units: Units
) -> None:
    """Refuse a withheld unit's file or content that stands under the id of another unit's row."""
    ids, owners = form.ids_of(answers), positions(answers[UNIT], units.ids)
    fault = "in write_test, the input for row {!r} is not that of its `_unit` in the answers. Number both in one loop"
    owner_of = dict(zip(ids.to_pylist(), owners, strict=True))
    by_file = {path: unit for unit, path in enumerate(units.paths)}
    for target, source in test.links.items():
        for row in {basename(target), splitext(basename(target))[0]} & owner_of.keys():
            if source in by_file and owner_of[row] != by_file[source]:
                raise ScriptRejected(fault.format(row))
    if not units.has("content") or len(set(owners)) < len(owners):
        return
    wanted = units.contents.take(owners)
    for table in tables.values():
        named = all(key in table.schema.names for key in form.id_columns)
        are_line_numbers = np.isin(np.diff(numbers(ids)), 1).all() and len(table) == len(ids)
        if not (named or are_line_numbers):
            continue
        rows = positions(form.ids_of(table), ids)[:MAX_ROWS] if named else np.arange(len(ids))[:MAX_ROWS]
        for digests in map(_digests, table.columns[:MAX_COLUMNS]):
            wrong = (positions(digests, wanted) >= 0) & (rows >= 0)
            wrong &= ~pc.equal(digests, wanted.take(np.maximum(rows, 0))).to_numpy(zero_copy_only=False)
            if wrong.mean() > 0.5:
                raise ScriptRejected(fault.format(ids[rows[wrong][0]].as_py()))
