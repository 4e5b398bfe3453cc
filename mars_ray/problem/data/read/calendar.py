"""The regular steps of a column of times, and the times that come next."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.read.cells import Array, has_fractions, numbers, present
from mars_ray.problem.data.read.dates import either_order, readings, write_date
from mars_ray.problem.data.read.names import words

ZONE = r"(?<=:\d\d)(\.\d+)?( ?(?:Z|UTC|[-+]\d\d:?\d\d))$"
DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Calendar:
    column: str
    history: Any  # the distinct times in order: a pandas DatetimeIndex, or whole numbers
    step: Any  # a pandas offset or duration, or a whole number
    form: str | None  # the dates' format, or None for whole numbers
    zone: str = ""  # the time-zone suffix of the latest date

    def _following(self) -> Iterator[Any]:
        """Yield the later times. Weekdays and hours that the history always leaves out are left out."""
        last, days, clocks = self.history[-1], None, None
        if self.form and hasattr(self.step, "total_seconds") and not DAY % self.step:
            span = last - self.history[0]
            days = set(self.history.day_of_week) if span >= 21 * DAY else None
            clocks = set(self.history.time) if span >= 3 * DAY else None
        for time in (last + self.step * number for number in count(1)):
            if (not days or time.day_of_week in days) and (not clocks or time.time() in clocks):
                yield time

    def following(self, periods: int) -> list[str]:
        """Return the next times, written as the column writes them."""
        later = islice(self._following(), periods)
        return [write_date(time, self.form) + self.zone if self.form else str(time) for time in later]

    def periods_in(self, number: int, unit: str, most: int) -> int | None:
        """Return how many steps the next `number` days, weeks and so on hold, or None if that is unknown."""
        import pandas as pd

        if unit in ("period", "step") or not self.form:
            return number if unit in ("period", "step", *words(self.column)) else None
        last = self.history[-1]
        if unit == "business day":
            end = last + pd.offsets.BDay(number)
        elif months := {"month": 1, "quarter": 3, "year": 12}.get(unit):
            end = last + pd.DateOffset(months=number * months)
            is_monthly = not hasattr(self.step, "total_seconds")
            end = end + pd.offsets.MonthEnd(0) if last.is_month_end or is_monthly else end
        elif unit in ("minute", "hour", "day", "week"):
            end = last + pd.Timedelta(**{f"{unit}s": number})
        else:
            return None
        return self.periods_until(end, most)

    def periods_until(self, end: Any, most: int) -> int | None:
        """Return how many of the later times are not after `end`, or None for none."""
        later = islice(self._following(), most + 1)
        return sum(1 for _ in takewhile(lambda time: time <= end, later)) or None


def calendar_of(cells: pa.Array, column: str) -> Calendar:
    """Find the regular step of a column of times, some of which may be absent. Raises ValueError if it has none."""
    import pandas as pd

    distinct = pc.unique(present(cells))
    values, written = numbers(distinct), distinct.to_pylist()
    irregular = ValueError(f"the times in {column!r} are not at regular steps, such as days or months")
    if len(values) < 3 or has_fractions(values):
        raise irregular
    if np.isfinite(values).all() and not all(re.fullmatch(r"(19|20)\d\d[0-5]\d(\d\d)?", c) for c in written):
        return Calendar(
            column, np.unique(values).astype(int), int(_usual_gap(np.unique(values), irregular)), None
        )
    found = []
    for dates, form in readings([re.sub(ZONE, r"\1", cell) for cell in written], column):
        zone = re.search(ZONE, written[dates.argmax()])
        history = pd.DatetimeIndex(np.unique(dates))
        try:
            step = _months(history) or pd.Timedelta(_usual_gap(np.unique(dates), irregular))
        except ValueError:
            continue
        # Of day first and month first, the true reading leaves fewer steps empty.
        length = (history[-1] - history[0]) / (history[-1] + step - history[-1])
        found.append((length, Calendar(column, history, step, form, zone[2] if zone else "")))
    found.sort(key=lambda pair: pair[0])
    if (
        len(found) > 1
        and found[1][0] < 1.2 * found[0][0]
        and found[0][1].following(40) != found[1][1].following(40)
    ):
        raise either_order(column, written[0])
    if not found:
        raise irregular
    return found[0][1]


def _usual_gap(history: Array, irregular: ValueError) -> Any:
    """Return the commonest gap between times. Raises `irregular` unless nearly all gaps are multiples of it."""
    gaps, counts = np.unique(np.diff(history), return_counts=True)
    if counts.max(initial=0) < counts.sum() / 2 or not len(gaps):
        raise irregular
    if counts[(gaps % gaps[counts.argmax()]).astype(bool)].sum() > counts.sum() / 20:
        raise irregular
    return gaps[counts.argmax()]


def _months(history: Any) -> Any:
    """Return the step of dates that are whole months apart, or None."""
    import pandas as pd

    gaps = np.diff(history.year * 12 + history.month)
    if not gaps.all() or not len(gaps):
        return None
    months = int(np.gcd.reduce(gaps))
    for kind in (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin):
        if all(map(kind().is_on_offset, history)):
            return kind(months)
    return pd.DateOffset(months=months) if len(set(history.day)) == 1 else None
