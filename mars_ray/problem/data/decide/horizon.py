"""Whether a task is a forecast, and how far ahead."""

import re
from contextlib import suppress

import numpy as np

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.decide.structure import dataset_times
from mars_ray.problem.data.goal import asks_for_forecast, stated_end, stated_horizon
from mars_ray.problem.data.layout.columns import require_column
from mars_ray.problem.data.layout.series import MAX_HORIZON, Panel, find_panel
from mars_ray.problem.data.read.dates import TIME_WORDS
from mars_ray.problem.data.read.names import words
from mars_ray.settings import TaskSettings


def panel_of(dataset: Dataset, settings: TaskSettings, time: str | None) -> Panel:
    """Find the series by this column of times, or by the first that works. ValueError says why there are none."""
    series = settings.series and [
        require_column(dataset.train, name, "task.series") for name in settings.series
    ]
    columns = [require_column(dataset.train, time, "task.split_column")] if time else dataset_times(dataset)
    if not columns:
        raise ValueError(f"{dataset.train.name} has no column of times: set task.split_column")
    faults = []
    for column in columns:
        try:
            return find_panel(dataset, column, series)
        except ValueError as error:
            faults.append(error)
    raise faults[0]


def guess_horizon(
    dataset: Dataset, settings: TaskSettings, goal: str, has_classes: bool
) -> tuple[str, int] | None:
    """Return the column of times and the periods to forecast, or None where the task is no forecast."""
    if dataset.test:
        return None
    if settings.horizon:
        try:
            return panel_of(dataset, settings, settings.split_column).calendar.column, settings.horizon
        except ValueError as error:
            raise InputError(f"task.horizon: {error}") from None
    stated, is_asked = stated_horizon(goal), asks_for_forecast(goal)
    looks_ahead = {"next", "future"} & set(words(dataset.schema.targets[0]))  # each row has its own future
    if (end := stated_end(goal)) and not stated and settings.split in (None, "time"):
        with suppress(ValueError):
            calendar = panel_of(dataset, settings, settings.split_column).calendar
            last = np.datetime64(f"{end}T23:59:59")
            if calendar.form and (periods := calendar.periods_until(last, MAX_HORIZON)):
                return calendar.column, periods
    if not stated or looks_ahead or settings.split not in (None, "time") or (has_classes and not is_asked):
        return None
    if not dataset_times(dataset) and not settings.split_column:
        return None
    count, unit = stated
    asked = (
        f"The description asks for the next {count} {unit.removesuffix('s')}{'s' if count > 1 else ''}, but"
    )
    try:
        panel = panel_of(dataset, settings, settings.split_column)
    except ValueError as error:
        if _is_about_each_row(dataset, goal):
            return None
        raise InputError(
            f"{asked} {error}. If each row is an example as it is, set task.split=random"
        ) from None
    if (not panel.series or panel.density < 0.3) and _is_about_each_row(dataset, goal):
        return None
    if not (periods := panel.calendar.periods_in(count, unit, MAX_HORIZON)):
        raise InputError(
            f"{asked} how many steps of {panel.calendar.column!r} that is, is unclear: set task.horizon"
        )
    return panel.calendar.column, periods


def _is_about_each_row(dataset: Dataset, goal: str) -> bool:
    """Whether the goal asks for each row's own future, and not for a forecast of series.

    An example is "each customer's spend in the next 30 days", where no feature names a customer.
    """
    subjects = re.findall(r"\b(?:each|every|per|an?) (\w+)", goal.lower())
    named = {word for column in dataset.schema.features for word in words(column)}
    named |= {*TIME_WORDS, "hour", "series"}
    own = {*words(dataset.schema.id_column), *(word.removesuffix("s") for word in words(dataset.train.name))}
    each = re.findall(r"\b(?:each|every) (\w+)", goal.lower())
    return bool(own & {*subjects} or ({*each} - named and not asks_for_forecast(goal)))
