"""Signs that the test rows differ from the training rows: they come later, or from other groups."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.goal import sentences
from mars_ray.problem.data.read.cells import all_match, has_fractions, numbers, positions, present
from mars_ray.problem.data.read.dates import looks_like_dates, time_columns, times
from mars_ray.problem.data.read.names import words
from mars_ray.problem.data.read.tables import Table
from mars_ray.settings import Split

GROUP_WORDS = {"group", "speaker", "patient", "subject", "participant"}
UNSEEN = r"\b(not (in|appear|among)|unseen|new|different|other|never|disjoint|no overlap)\b"


def dataset_times(dataset: Dataset) -> list[str]:
    return time_columns(dataset.train.head, [c for c in dataset.train.columns if c not in dataset.targets])


def guess_split(dataset: Dataset, others: Sequence[Table], goal: str) -> tuple[Split | None, str | None, str]:
    """Return the kind of split, its column and the reason. The kind is None where a random split will do."""
    candidates, keys = dataset_times(dataset), dataset.schema.keys
    for column in candidates:
        if _test_is_later(dataset, column):
            return "time", column, f"The test rows come after the training rows in {column!r}."
    if candidates and not dataset.test:
        if re.search(r"forecast|future|time series|\blater\b", goal, re.I):
            return "time", candidates[0], "The description asks for a forecast."
        if len(keys) > 1 and (keyed := [column for column in candidates if column in keys]):
            return "time", keyed[0], "The rows are series through time."
        if snapshot := _repeated_snapshots(dataset, others, candidates):
            why = "Entities have rows at several times, and a log would show what came after each."
            return "time", snapshot, why
    if groups := unseen_groups(dataset):
        return "group", groups[0], f"The test rows have other values of {groups[0]!r} than the training rows."
    if group := _named_group(dataset, goal):
        return "group", group, f"New rows are taken to come from other groups of {group!r}."
    return None, None, "Nothing suggests that the test rows differ from the training rows."


def _test_is_later(dataset: Dataset, column: str) -> bool:
    test = dataset.test
    if not test or column not in test.columns:
        return False
    try:
        moments = times(pa.concat_arrays([dataset.train.column(column), test.column(column)]), column)
    except ValueError:
        return False
    before, after = moments[dataset.labelled], moments[dataset.train_size :]
    before, after = before[~np.isnan(before)], after[~np.isnan(after)]
    if not (len(before) and len(after) and np.ptp(before)):
        return False
    return bool((after >= np.quantile(before, 0.99)).mean() >= 0.95 and after.max() > before.max())


def _repeated_snapshots(dataset: Dataset, others: Sequence[Table], candidates: list[str]) -> str | None:
    """Return the column of dates, where each entity has several rows and a dated log is about those entities."""
    dated = [column for column in candidates if looks_like_dates(dataset.train.head[column])]
    for table in others if dated else ():
        keys = [c for c in table.columns if c in dataset.schema.features and c not in candidates]
        is_log = keys and time_columns(table.head, table.columns) and not table.is_unique(keys[0])
        if is_log and _repeats(dataset.train.column(keys[0])):
            return dated[0]
    return None


def _repeats(cells: pa.Array) -> bool:
    counts = pc.value_counts(cells).field("counts").to_numpy()
    return len(counts) >= 2 and (counts == 1).sum() < len(cells) / 2


def unseen_groups(dataset: Dataset) -> list[str]:
    """Return the columns whose values repeat in training but are often new in the test rows, coarsest first.

    A measurement counts too: where a join repeats a customer's figures, they name the customer.
    """
    if not (test := dataset.test):
        return []
    found: list[tuple[bool, int, str]] = []
    measurements = 0
    for column in dataset.schema.features:
        first = test.head[column][:100]
        if pc.is_in(first, dataset.train.head[column]).true_count > 0.85 * len(first):
            continue
        theirs = present(test.head[column])
        if len(found) == 20 or not len(theirs) or not all_match(theirs[:100], r"^.{1,64}$"):
            continue
        is_measurement = has_fractions(numbers(theirs[:100]))
        measurements += is_measurement
        if is_measurement and not (measurements <= 8 and _are_new(dataset.train.sample[column], theirs)):
            continue
        if pc.is_in(theirs, dataset.train.sample[column]).true_count < 0.85 * len(theirs):
            ours, theirs = (pc.utf8_lower(table.column(column)) for table in (dataset.train, test))
            found.append((not _are_new(ours, theirs), len(pc.unique(ours)), column))
    return [column for unusable, _, column in sorted(found) if not unusable]


def _are_new(ours: pa.Array, theirs: pa.Array) -> bool:
    """Whether `ours` repeats its values, and `theirs` has many more unseen ones than chance would give."""
    counts = pc.value_counts(ours).field("counts").to_numpy()
    by_chance = (counts == 1).sum() / len(ours)
    if len(counts) < 2 or by_chance >= 0.5:
        return False
    new = (positions(present(theirs), ours) < 0).sum() / len(theirs)
    return bool(new > 0.9 or (len(counts) >= 20 and len(theirs) >= 20 and new > by_chance + 0.25))


def _named_group(dataset: Dataset, goal: str) -> str | None:
    """Return a column of groups by the description or by its name, for when the test data cannot show one."""
    told = [set(words(s)) for s in sentences(goal) if re.search(UNSEEN, s, re.I) and "test" in s.lower()]
    for column in dataset.schema.train_only if dataset.test else dataset.schema.features:
        own = set(words(column)) - {"id"}
        is_told = own and any(all({word, f"{word}s"} & sentence for word in own) for sentence in told)
        if is_told or (own and own <= GROUP_WORDS):
            cells = dataset.train.column(column)
            if _repeats(cells) and (is_told or len(pc.unique(cells)) >= 5):
                return column
    return None
