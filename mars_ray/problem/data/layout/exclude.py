"""task.exclude, and finding the features that a user may want to name in it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.read.cells import Array, codes, is_missing, numbers, random_keys
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.read.tables import Table

MAX_ROWS, MAX_COLUMNS = 2000, 2000  # that are looked at
MIN_CHANGES = 20  # of the label between neighbouring rows, to judge by


def excluded_columns(found: Found, names: Sequence[str]) -> list[str]:
    """Return the columns of task.exclude as the tables spell them. Raises InputError."""
    schema, tables = found.dataset.schema, [found.dataset.train, *found.others]
    columns = []
    for name in names:
        if not (own := [column for table in tables if (column := table.find(name))]):
            raise InputError(
                f"task.exclude: no table has a column {name!r}. {tables[0].name} has {listed(tables[0].columns)}"
            )
        if own[0] in (schema.id_column, *schema.keys, *schema.targets):
            raise InputError(f"task.exclude: {own[0]!r} is a target or names the rows, so solutions need it")
        columns += own
    return columns


def without_columns(
    dataset: Dataset, others: Sequence[Table], names: Collection[str]
) -> tuple[Dataset, list[Table]]:
    schema = dataset.schema
    dataset = dataset.amended(
        features=[c for c in schema.features if c not in names],
        train_only=[c for c in schema.train_only if c not in names],
        excluded=[c for c in (*schema.features, *schema.train_only) if c in names],
    )
    tables = [
        replace(table, fields={c: n for c, n in table.fields.items() if c not in names}) for table in others
    ]
    paths = {name: own for name, own in dataset.paths.items() if name not in names}
    return replace(dataset, paths=paths), [table for table in tables if table.fields]


def leak_warnings(dataset: Dataset, skipped: Collection[str | None]) -> list[str]:
    """Warn of features that alone all but give a target: sorted by one, neighbouring rows have like labels."""
    sample, warnings = dataset.train.sample, []
    features = [c for c in dataset.schema.features[:MAX_COLUMNS] if c not in skipped]
    for target in dataset.schema.targets[:5]:
        known = np.flatnonzero(~is_missing(sample[target]))
        rows = known[np.argsort(random_keys(len(known), 0))[:MAX_ROWS]]
        labels = sample[target].take(rows)
        values, classes = numbers(labels), codes(labels)
        is_number = bool(np.isfinite(values).all() and classes.max(initial=0) >= 20)
        labelled = ranks(values) if is_number else classes
        if np.count_nonzero(np.diff(labelled)) < MIN_CHANGES:
            continue
        by_chance, leaks = _mean_change(labelled, is_number), []
        for name in features:
            cells = sample[name].take(rows)
            own = numbers(cells)
            is_numeric = (np.isfinite(own) | is_missing(cells)).all()
            order = np.argsort(own if is_numeric else codes(cells), kind="stable")
            if _mean_change(labelled[order], is_number) < 0.08 * by_chance:
                leaks.append(name)
        if leaks:
            warnings.append(
                f"{listed(leaks, 5)} alone all but gives the target {target!r}. If that is known only afterwards, no "
                f"score will hold: start again with task.exclude={leaks[0] if len(leaks) == 1 else '[a,b]'}."
            )
    return warnings


def _mean_change(labels: Array, is_number: bool) -> float:
    """Return the mean distance between neighbouring labels or, for classes, how often they differ."""
    steps = np.diff(labels)
    return float((abs(steps) if is_number else steps != 0).mean())
