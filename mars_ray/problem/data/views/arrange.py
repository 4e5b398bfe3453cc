"""Which rows each view holds, in what order, and under which ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.leaks import judged, spells_out
from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.read.cells import Array, all_match, codes, numbers, random_keys, to_numpy
from mars_ray.problem.data.read.dates import looks_like_dates, times
from mars_ray.settings import Split

TRIAL_ABOVE = 3000
TRIAL_TRAIN, TRIAL_TEST = 1000, 200


def mixed_rows(dataset: Dataset, held: Array, split: Split | None, column: str | None, salt: int) -> Array:
    """Validation and test rows mixed, so that a row's place says neither what it is nor what its label is."""
    rows = np.concatenate([held, dataset.test_rows])
    keys = random_keys(len(rows), salt)
    if split == "time" and column:
        moments = times(dataset.train.column(column), column)[held]
        return np.concatenate([held[np.lexsort((keys[: len(held)], moments))], dataset.test_rows])
    if split == "group" and column in dataset.features:
        groups = codes(
            pa.concat_arrays([dataset.train.column(column).take(held), dataset.test_column(column)])
        )
        # Order within a group may be a sequence, which is kept unless it is the order of the labels.
        if not _sorted_within(dataset, held, groups[: len(held)]):
            keys = np.arange(len(rows))
        return np.asarray(rows[np.lexsort((keys, random_keys(groups.max() + 1, salt)[groups]))])
    return np.asarray(rows[np.argsort(keys)])


def _label_order(cells: pa.Array) -> Array:
    values = numbers(cells)
    return codes(cells) if np.isnan(values).any() else values


def _sorted_within(dataset: Dataset, rows: Array, groups: Array) -> bool:
    order = np.argsort(groups, kind="stable")
    steps = np.diff(_label_order(dataset.targets[dataset.recipe.targets[0]].take(rows[order])))
    steps = np.sign(steps[(np.diff(groups[order]) == 0) & (steps != 0)])
    return bool(len(steps) and abs(steps.mean()) > 0.9)


def must_renumber(dataset: Dataset, column: str | None) -> bool:
    """Ids stay with their rows only where they may be a feature: dates, and compound keys like 0013_02."""
    ids = dataset.ids.take(dataset.labelled)
    if column == dataset.recipe.id_column or looks_like_dates(ids):
        return False
    if dataset.recipe.file_columns or all_match(ids[:1000], r"^\D*\d+\D*$"):
        return True
    some = judged(len(ids))
    ids = ids[some]
    for labels in (labels[some] for labels in dataset.answers()):
        in_id_order = ranks(_label_order(labels))[to_numpy(pc.sort_indices(ids))]
        if spells_out(ids, labels) or np.mean(np.diff(in_id_order) ** 2) < in_id_order.var():
            return True
    return False


def trial_rows(
    dataset: Dataset, train: Array, classes: Array | None, split: Split | None, column: str | None
) -> Array:
    """The training rows of the view for trial runs: the latest, whole groups, or a draw. Each class keeps some."""
    keys = random_keys(len(train), 0)
    if split == "time" and column:
        order = np.argsort(-times(dataset.train.column(column), column)[train], kind="stable")
    elif split == "group" and column:
        groups = codes(dataset.train.column(column).take(train))
        is_few = groups.max() < len(train) / 100  # then whole groups would be too few to cross-validate
        order = np.argsort(keys if is_few else random_keys(groups.max() + 1, 0)[groups], kind="stable")
    else:
        order = np.argsort(keys)
    chosen = order[:TRIAL_TRAIN]
    if classes is not None:
        by_class = order[np.argsort(classes[order], kind="stable")]
        place = np.arange(len(train)) - np.searchsorted(classes[by_class], classes[by_class])
        chosen = np.union1d(chosen, by_class[place < (10 if classes.max() < 100 else 2)])
    return np.sort(train[chosen])
