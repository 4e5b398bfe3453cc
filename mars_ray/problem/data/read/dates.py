"""Columns of dates: finding them, reading them as numbers in the order of time, and writing more."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import (
    MISSING,
    NUMBER,
    Array,
    all_match,
    is_missing,
    numbers,
    present,
    to_numpy,
)
from mars_ray.problem.data.read.names import words

DATE = (
    r"^((1[89]|20)\d\d([-/.](0?[1-9]|1[0-2])(\b|T)|[- ]?(Q[1-4]|W\d\d)$)|\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}|\d\d?/\d{4}$"
    r"|Q[1-4][- ]\d{4}$"
    r"|(\d{1,2}[ -])?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[ -](\d{1,2},? )?\d{2,4}\b)"
)
TIME_WORDS = {"date", "time", "timestamp", "datetime", "period", "step", "era"}
TIME_WORDS |= {"year", "quarter", "month", "week", "day"}
FORMS = {  # date formats that pandas does not guess; %q is the quarter
    r"\d{4}([- ]?Q)[1-4]": r"%Y\1%q",
    r"\d{4}([- ]?W)\d\d": r"%G\1%V",
    r"Q[1-4]([- ])\d{4}": r"Q%q\1%Y",
    r"\d{6}": "%Y%m",
    r"[A-Za-z]{3}([- ])\d{4}": r"%b\1%Y",
    r"[A-Za-z]{4,9}([- ])\d{4}": r"%B\1%Y",
    r"[A-Za-z]{3}([- ])\d\d": r"%b\1%y",
    r"\d\d?([- ])[A-Za-z]{3}\1\d\d": r"%d\1%b\1%y",
}
ZONE = r"(\d:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"  # after a time of day
MAX_FORMS = 8  # in one column


def looks_like_dates(cells: pa.Array) -> bool:
    """Whether the first cells of a column are all dates."""
    known = set(map(str.strip, cells[:50].to_pylist())).difference(MISSING)
    return bool(known) and all(re.match(DATE, cell) and not re.match(NUMBER, cell) for cell in known)


def time_columns(head: pa.RecordBatch, columns: Iterable[str]) -> list[str]:
    """Return the columns of dates, then those of numbers that are named for time."""
    dated = [column for column in columns if looks_like_dates(head[column])]
    named = [column for column in columns if TIME_WORDS & set(words(column)) and column not in dated]
    return (dated + [column for column in named if all_match(present(head[column]), r"^[\d.]+$")])[:10]


def times(cells: pa.Array, column: str, form: str | None = None) -> Array:
    """Return numbers in the order of time, NaN where a cell is empty. ValueError if these are not times.

    A known format settles whether the day or the month comes first.
    """
    missing = is_missing(cells)
    encoded = pc.if_else(pa.array(missing), None, cells).dictionary_encode()
    moments = numbers(encoded.dictionary)
    if np.isnan(moments).any():
        try:
            moments = to_numpy(encoded.dictionary.cast(pa.timestamp("us")).cast(pa.int64()))
        except pa.ArrowInvalid:
            parsed = readings(encoded.dictionary.to_pylist(), column)
            parsed = [reading for reading in parsed if reading[1] == form] or parsed
            moments, *others = (dates.astype(np.int64) for dates, _ in parsed)
            if any((np.argsort(moments) != np.argsort(other)).any() for other in others):
                raise either_order(column, encoded.dictionary[0].as_py()) from None
    return np.where(missing, np.nan, np.append(moments, 0)[to_numpy(encoded.indices.fill_null(0))])


def either_order(column: str, cell: str) -> InputError:
    return InputError(
        f"in column {column!r}, {cell!r} could be day first or month first: write dates as 2024-01-31"
    )


def readings(cells: Sequence[str], column: str) -> list[tuple[Array, str]]:
    """Parse dates month first and day first. Each reading that fits gives UTC times and the longest format."""
    found: list[tuple[Array, str]] = []
    for day_first in (False, True):
        dates, forms = np.full(len(cells), "NaT", "datetime64[us]"), dict[str, int]()
        # A column may leave out midnight or a fraction of a second, or join two exports.
        while len(left := np.flatnonzero(np.isnat(dates))) and len(forms) < MAX_FORMS:
            if not (form := _format_of(cells[left[0]], day_first)) or form in forms:
                break
            if form == "%Y%m" and max(cell[4:] for cell in cells) > "12":
                form = "%G%V"
            dates[left] = _parse([cells[row] for row in left.tolist()], form)
            forms[form] = int((~np.isnat(dates[left])).sum())
        if not len(left) and not any((dates == other).all() for other, _ in found):
            found.append((dates, max(forms, key=lambda form: (len(form), forms[form]))))
    if not found:
        raise ValueError(f"column {column!r} holds {cells[left[0]]!r}, which is no date like its others")
    return found


def _format_of(cell: str, day_first: bool) -> str | None:
    from pandas.tseries.api import guess_datetime_format  # late: only dates that are not ISO 8601 need pandas

    for pattern, form in FORMS.items():
        if match := re.fullmatch(pattern, cell):
            return match.expand(form)
    if not (match := re.match(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b", cell)):
        start, rest = "", cell
    else:
        order = ("%d", "%m") if day_first else ("%m", "%d")
        start = match[1].join([*order, "%Y" if len(match[2]) == 4 else "%y"])
        rest = "2000-01-31" + cell[match.end() :]
    rest = re.sub(r" \d\d?((:\d\d)+ ?)[AP]M$", r" 11\1AM", rest)  # pandas guesses no format from 12:00 AM
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        if form := guess_datetime_format(rest):
            return str(form.replace("%Y-%m-%d", start) if start else form)
    return None


def _parse(cells: Sequence[str], form: str) -> Array:
    import pandas as pd

    if "%q" in form:
        cells = [re.sub(r"(?<=Q)[1-4]\b", lambda q: str(3 * int(q[0]) - 2), cell) for cell in cells]
    if "%V" in form:
        cells, form = [f"{cell} 1" for cell in cells], f"{form} %u"
    dates = pd.to_datetime(cells, format=form.replace("%q", "%m"), errors="coerce", utc=True)
    return np.asarray(dates.tz_localize(None).as_unit("us"))


def write_date(date: Any, form: str) -> str:
    return str(date.strftime(form.replace("%q", str(date.quarter))))


def respelled(cells: pa.Array, column: str, form: str) -> pa.Array:
    """Return a column of dates in this format, which has no time zone, so each keeps its local time.

    Raises ValueError or InputError if they cannot be read.
    """
    import pandas as pd

    distinct = pc.unique(present(cells))
    if not np.isnat(_parse(distinct.to_pylist(), form)).any():
        return cells
    (dates, _), *others = readings([re.sub(ZONE, r"\1", cell) for cell in distinct.to_pylist()], column)
    if others:
        raise either_order(column, distinct[0].as_py())
    written = pa.array([write_date(date, form) for date in pd.DatetimeIndex(dates)])
    return pc.coalesce(written.take(pc.index_in(cells, distinct)), cells)
