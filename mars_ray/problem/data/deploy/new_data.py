"""Reading new raw data as the training data was read."""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mars_ray.errors import InputError, UnknownLayout
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.deploy.bundle import TableBundle
from mars_ray.problem.data.layout.assemble import require_unique
from mars_ray.problem.data.layout.file_index import FileIndex
from mars_ray.problem.data.layout.ids import as_view_ids
from mars_ray.problem.data.layout.sides import family_of
from mars_ray.problem.data.layout.sources import is_submission, table_names
from mars_ray.problem.data.layout.timeline import until_snapshot
from mars_ray.problem.data.read.cells import MISSING, is_missing, numbers, positions, present, texts
from mars_ray.problem.data.read.codes import spelled
from mars_ray.problem.data.read.dates import respelled
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.formats import NotATable
from mars_ray.problem.data.read.names import listed, name_key, part_of
from mars_ray.problem.data.read.numerals import with_plain_numbers
from mars_ray.problem.data.read.tables import Table, memory_table, open_table
from mars_ray.problem.data.read.totals import refuse_totals
from mars_ray.problem.data.reproduce import canonical


def read_new_data(bundle: TableBundle, data: Path, scratch: Path) -> Dataset:
    """Return a dataset of test rows alone, with those side tables that `data` has. Raises InputError."""
    schema, files = bundle.columns, DataFiles(data, scratch, encoding=bundle.encoding)
    names = [name for name in table_names(files) if not is_submission(name)]
    side_names = {side: _side_name(side, names) for side in schema.sides}
    lacking = [side for side, name in side_names.items() if not name and not schema.sides[side].is_lookup]
    if lacking:
        raise InputError(
            f"The model also needs {listed(lacking)}: give a folder that has it beside the rows."
        )
    sided = {name_key(family_of(side)) for side in schema.sides}
    index = FileIndex(files, names)
    rows = _rows(bundle, files, [name for name in names if name_key(family_of(name)) not in sided], index)
    sides = {
        side: _select(open_table(files, name), bundle.sides[side])
        for side, name in side_names.items()
        if name
    }

    tables = [rows, *sides.values()]
    kept = {column for table in tables for column in table.columns} - set(bundle.numbers)
    try:
        tables = with_plain_numbers(tables, kept, None, schema.marks)[0]
    except InputError as error:
        raise InputError(f"{str(error).partition(' Set task.')[0]} Write its numbers as 1234.5.") from None
    rows, *plain = (_as_in_training(bundle, table) for table in tables)
    ids = rows.column(schema.id_column) if bundle.has_ids else texts(np.arange(rows.rows))
    if is_missing(ids).any():
        raise InputError(f"{rows.name} has a row with no id in column {schema.id_column!r}.")
    require_unique(ids, rows.name, schema.id_column)
    paths = {name: _paths(index, rows, column) for name, column in bundle.files.items()}
    folders = index.folders.intersection(path for own in paths.values() for path in own) if paths else ()
    empty = rows.derive("no rows", lambda: iter([rows.head[:0]]))
    dataset = Dataset(files, schema, empty, rows, ids, ids, dict.fromkeys(schema.targets, texts([])), paths)
    dataset = dataset.amended(
        train_only=[], shared={}, folders=sorted(folders), sides={side: schema.sides[side] for side in sides}
    )
    for name, table in zip(sides, plain, strict=True):
        side = schema.sides[name]
        table = table.with_columns(
            {c: as_view_ids(dataset, table.column(c), table.rows) for c in side.references}, rows.path
        )
        if side.snapshot and schema.snapshot:
            table = until_snapshot(dataset, table, side, schema.snapshot)
        if side.owner:
            _check_coverage(table, side.owner, ids, bundle.coverage[name])
        sides[name] = table
    used = (rows.name, *side_names.values())
    if unused := [name for name in names if name not in used and part_of(name) != "train"]:
        _say(f"Not used: {listed(unused, 5)}.")
    return replace(dataset, sides=sides)


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _check_coverage(table: Table, owner: str, ids: pa.Array, usual: float) -> None:
    """Refuse a log that is about none of the rows, and mention one that is about few."""
    share = float((positions(ids, table.column(owner)) >= 0).mean())
    text = f"{table.name} has entries for {share:.0%} of these rows, against {usual:.0%} in training."
    if usual * len(ids) >= 20 and not share:
        raise InputError(f"{text} Is it the right export, with the same ids?")
    if usual * len(ids) >= 20 and share < 0.8 * usual:
        _say(text)


def _known_spellings(table: Table, column: str, known: list[str]) -> pa.Array:
    """Return a column of categories as training spelt them: `Basic` for `basic `, `True` for 1, `NA` for nothing."""
    spellings = defaultdict(list)
    for value in known:
        spellings["" if value.strip() in MISSING else canonical(value)].append(value)
    encoded = pa.concat_arrays([batch[0] for batch in table.batches([column])]).dictionary_encode()
    values = []
    for value in encoded.dictionary.to_pylist():
        alike = spellings["" if value.strip() in MISSING else canonical(value)]
        values.append(alike[0] if len(alike) == 1 and value not in known else value)
    cells = texts(values).take(encoded.indices)
    if len(new := present(cells.filter(positions(cells, texts(known)) < 0))):
        _say(
            f"{table.name}: {len(new):,} values of {column!r}, such as {new[0].as_py()!r}, were not in training."
        )
    return cells


def _side_name(side: str, names: list[str]) -> str | None:
    """Find a side table by its name. Of train_events.csv and test_events.csv, it is the second."""
    own = [name for name in names if name_key(family_of(name)) == name_key(family_of(side))]
    return min(own, key=lambda name: part_of(name) != "test", default=None)


def _rows(bundle: TableBundle, files: DataFiles, names: list[str], index: FileIndex) -> Table:
    """Find the table of rows to predict. Where each row is only a file, a folder of those will do."""
    if len(names) > 1:
        tests = [name for name in names if part_of(name) == "test"]
        names = tests or [name for name in names if not part_of(name)]
    tables, needed = [], bundle.needed
    for name in names:
        try:
            tables.append(open_table(files, name))
        except NotATable:
            continue
    if len(tables) > 1:
        tables = [table for table in tables if all(map(table.find, needed))] or tables
    if not tables and bundle.files and len(needed) == 1:
        own = index.of_part("test") or index.of_part(None) or index.names
        short = [name.rpartition("/")[2] for name in own]
        if own:
            cells = short if len(set(short)) == len(own) else own
            tables = [memory_table(files, "the folder", {needed[0]: cells})]
    if len(tables) != 1:
        which = (
            f"Any of {listed([table.name for table in tables])} could hold"
            if tables
            else f"No table in {files.data} holds"
        )
        raise InputError(f"{which} the rows to predict. Name that table test.csv.")
    if not tables[0].rows:
        raise InputError(f"{tables[0].name} has a header but no rows.")
    refuse_totals(tables[0])
    return _select(tables[0], needed or tables[0].columns[:1])


def _select(table: Table, columns: list[str]) -> Table:
    """Return these columns of a table, however it spells them."""
    table = table.spelled_like(columns)
    if lacking := [column for column in columns if column not in table.fields]:
        raise InputError(f"{table.name} lacks columns that the model needs: {listed(lacking)}.")
    return replace(table, fields={column: table.fields[column] for column in columns})


def _as_in_training(bundle: TableBundle, table: Table) -> Table:
    """Refuse text where the model learnt numbers, and write dates, codes and categories as it learnt them."""
    for column in set(bundle.numbers) & set(table.columns):
        cells = present(table.sample[column])
        if len(odd := cells.filter(np.isnan(numbers(cells)))):
            text = f"{table.name}: column {column!r} held numbers in training, but here it has {odd[0].as_py()!r}."
            if len(odd) > len(cells) / 2:
                raise InputError(text)
            _say(text)
    try:
        dated = {
            c: respelled(table.column(c), c, form) for c, form in bundle.dates.items() if c in table.fields
        }
    except ValueError as error:
        raise InputError(f"{table.name}: {error}.") from None
    named = {
        c: _known_spellings(table, c, known)
        for c, known in bundle.categories.items()
        if c in table.fields and table.rows
    }
    coded = {c: spelled(table.column(c), how) for c, how in bundle.codes.items() if c in table.fields}
    return table.with_columns(dated | coded | named, "as learnt")


def _paths(index: FileIndex, rows: Table, column: str) -> list[str]:
    cells = rows.column(column).to_pylist()
    try:
        paths = [index.resolve(cell, "test") for cell in cells]
    except UnknownLayout as error:
        raise InputError(f"{rows.name}: {error}.") from None
    if lost := [cell for cell, path in zip(cells, paths, strict=True) if cell and not path]:
        raise InputError(
            f"Column {column!r} names files that are not there: {listed(lost, 3)}. Give the folder that has them."
        )
    return paths
