"""What a practitioner would predict with no model: a constant, or each series' last season."""

import numpy as np

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.partition import Partition
from mars_ray.problem.data.read.cells import Array, row_codes
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.facts import Series

SEASONS = (4, 7, 12, 24, 52)  # in steps, where times are plain numbers
CLASSES = 5  # that are tried as the constant
CYCLES = (1, 7, 364.5)  # in days
DAY = 86400e6  # in microseconds


def baseline(
    dataset: Dataset, form: SubmissionFormat, partition: Partition, series: Series | None
) -> tuple[str, Array]:
    """Return the baseline's name, and its predictions for the sealed rows. The validation rows choose which."""
    truth = form.truth(dataset.answers)
    constant = form.constant(truth[partition.training(partition.count)])
    if form.kind == "label" and form.built_in:  # under F1 or recall, the commonest class is not the best
        held, common = truth[partition.is_validation], np.argsort(-np.bincount(truth.ravel()))[:CLASSES]
        constants = [constant, *(np.full_like(constant, label) for label in common)]
        constant = max(
            constants, key=lambda own: np.nan_to_num(form.measure(held, np.repeat(own, len(held), 0))[0])
        )
    flat = "a constant prediction", np.repeat(constant, partition.is_sealed.sum(), axis=0)
    if not (series and partition.forward and form.kind == "number"):
        return flat
    labelled, count = dataset.labelled, len(dataset.labelled)
    cells = dataset.train.column(series.time).take(labelled)
    moments, places = np.unique(times(cells, series.time), return_inverse=True)
    gaps = np.diff(moments)
    gaps = np.maximum(1, np.round(gaps / np.median(gaps)))  # in steps, so that absent times count
    steps = np.cumsum([0, *gaps]).astype(int)[places]
    span = steps.max() + 1
    days = np.ptp(moments) / steps.max() / DAY  # in one step; next to none where times are plain numbers
    seasons = [round(cycle / days - 0.01) for cycle in CYCLES] if days > 1e-6 else SEASONS
    own = row_codes((dataset.train.column(name).take(labelled) for name in series.columns), count)
    keys = own * span + steps
    order = np.argsort(keys)
    origins = np.array(
        [steps[partition.training(number)].max() for number in range(partition.count + partition.sealed)]
    )

    def repeated(season: int, rows: Array) -> Array:
        """Each row's value in the last season before its window, or the latest value before that."""
        ahead = steps[rows] - origins[partition.folds[rows]]
        wanted = keys[rows] - season * -(-ahead // season)
        found = order[np.searchsorted(keys[order], wanted, "right") - 1]
        is_found = (own[found] == own[rows]) & (keys[found] <= wanted)
        return np.where(is_found[:, None], truth[found], constant)

    held = partition.is_validation
    errors = {
        season: float(abs(repeated(season, held) - truth[held]).mean())
        for season in (1, *seasons)
        if 0 < season <= origins[0] + 1
    }
    season = min(errors, key=errors.__getitem__)
    if abs(form.constant(truth[partition.training(0)]) - truth[held]).mean() < errors[season]:
        return flat
    name = "repeating the last value" if season == 1 else f"repeating the last season, of {season} periods"
    return name, repeated(season, partition.is_sealed)
