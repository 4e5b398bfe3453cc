"""Columns of dates, as numbers that sort in the order of time."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import MISSING, NUMBER, Array, is_missing, numbers, to_numpy

DATE = (
    r"^((19|20)\d\d[-/.](0?[1-9]|1[0-2])\b|\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}"
    r"|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
)


def looks_like_dates(cells: pa.Array) -> bool:
    """Judged on the first cells."""
    known = set(map(str.strip, cells[:50].to_pylist())).difference(MISSING)
    return bool(known) and all(re.match(DATE, cell) and not re.match(NUMBER, cell) for cell in known)


def times(cells: pa.Array, column: str) -> Array:
    """Numbers in the order of time, NaN where a cell is empty. ValueError if these are not times."""
    missing = is_missing(cells)
    values = numbers(cells)
    if not np.isnan(values[~missing]).any():
        return values
    encoded = pc.if_else(pa.array(missing), None, cells).dictionary_encode()
    try:
        moments = to_numpy(encoded.dictionary.cast(pa.timestamp("us")).cast(pa.int64()))
    except pa.ArrowInvalid:
        moments = _written_dates(encoded.dictionary.to_pylist(), column)
    return np.where(missing, np.nan, moments[to_numpy(encoded.indices.fill_null(0))])


def _formats_of(cell: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if short := re.fullmatch(r"\d\d?([-/.])\d\d?\1\d\d( \d\d?:\d\d)?(:\d\d)?", cell):
        clock = " %H:%M" * bool(short[2]) + ":%S" * bool(short[3])
        return [short[1].join(parts) + clock for parts in (("%d", "%m", "%y"), ("%m", "%d", "%y"))]
    orders = [False] if re.match(r"\d{4}", cell) else [False, True]
    forms = {form for order in orders if (form := guess_datetime_format(cell, dayfirst=order))}
    return sorted(forms | {form.replace("%B", "%b") for form in forms}) or ["ISO8601"]  # May fits both


def _written_dates(cells: list[str], column: str) -> Array:
    import pandas as pd  # late: only dates that are not ISO 8601 need it

    readings = []
    with warnings.catch_warnings(action="ignore"):
        for form in _formats_of(next((cell for cell in cells if ":" in cell), cells[0])):
            parsed = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
            if parsed.hasnans:  # spreadsheets leave out the time at midnight
                days = pd.to_datetime(cells, format=re.sub(" %[HI].*", "", form), errors="coerce", utc=True)
                parsed = parsed.as_unit("us").where(parsed.notna(), days.as_unit("us"))
            if not parsed.hasnans:
                readings.append(np.asarray(parsed.as_unit("us").asi8))
    if not readings:
        raise ValueError(
            f"column {column!r} does not hold numbers or dates in one format, such as 2024-01-31"
        )
    if any((np.argsort(readings[0]) != np.argsort(other)).any() for other in readings[1:]):
        raise InputError(
            f"in column {column!r}, {cells[0]!r} could be day first or month first: write dates as 2024-01-31"
        )
    return readings[0]
