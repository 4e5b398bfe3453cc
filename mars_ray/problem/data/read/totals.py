"""Refusing a table in which a row sums up the others."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import numbers, to_numpy
from mars_ray.problem.data.read.tables import Table

TOTAL = r"(?i)^\s*((.* |sub-?)?totals?|totale|sum|summe|gesamt|average|mean|合计|总计)\s*:?\s*$"
MAX_COLUMNS = 100  # that are looked at


def refuse_totals(table: Table) -> None:
    """Raise InputError for a summary row: one named like "Total" with blank cells, or a last row of sums."""
    rows = table.sample.select(table.columns[:MAX_COLUMNS])
    if len(rows) < 3:
        return
    named = np.array([to_numpy(pc.match_substring_regex(cells, TOTAL)) for cells in rows.columns])
    named &= named.mean(1, keepdims=True) <= 1 / 3  # more often than that, it is a category
    blank = np.array([to_numpy(pc.equal(cells, "")) for cells in rows.columns])
    others = ~named.any(0) & ((~blank).sum(0) > 1)  # a row of one cell is a footnote
    is_total = named.any(0) & blank[~blank[:, others].any(1)].any(0) & others.any()
    is_total[-1] |= named[0].sum() == 1 and bool(re.fullmatch(r"(?i)(grand )?totals?:?", rows[0][-1].as_py()))
    for row in np.flatnonzero(is_total)[:1]:
        _refuse(table, f"a {rows[int(named[:, row].argmax())][row].as_py()!r} row")
    for column in rows.schema.names if len(rows) == table.rows else ():
        if _adds_up(rows[column]):
            _refuse(table, f"a last row whose {column!r} is the sum of those above")


def _adds_up(cells: pa.Array) -> bool:
    if not numbers(cells[-1:])[0] > 0:
        return False
    values = np.nan_to_num(numbers(cells))
    is_large = (values > 0).sum() > 5 and values[-1] > 2 * abs(values[:-1]).max()
    return bool(is_large and np.isclose(values[:-1].sum(), values[-1], rtol=1e-4))


def _refuse(table: Table, row: str) -> None:
    raise InputError(f"{table.name} has {row}, which is a summary and not an example: delete such rows")
