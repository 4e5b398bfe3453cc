"""Stage 4: choosing the validation rows."""

from dataclasses import dataclass, replace

import numpy as np

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.columns import FLAG_NAMES, FOLD_NAMES
from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.read.cells import Array, codes, random_keys, to_numpy
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.read.names import PART_WORDS, name_key
from mars_ray.problem.data.reproduce import canonical
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.facts import Decisions
from mars_ray.settings import TaskSettings

NEVER = -1  # the fold of a row that is always trained on
TIME_BLOCKS, SHARE, MIN_WINDOW_ROWS = 20, 0.2, 20


@dataclass(frozen=True)
class Partition:
    """Each array has one entry per labelled row."""

    folds: Array  # the fold that scores the row, or NEVER
    units: Array | None  # rows of one unit are not independent: a group, or a block of time
    forward: bool  # a fold trains on earlier folds only
    how: str
    is_supplied: bool = False

    @property
    def count(self) -> int:
        return int(self.folds.max()) + 1

    def training(self, number: int) -> Array:
        return np.asarray(self.folds < number if self.forward else self.folds != number)


def choose_rows(
    settings: TaskSettings, dataset: Dataset, decisions: Decisions, form: SubmissionFormat, folds: int
) -> Partition:
    truth = form.truth(dataset.answers)
    strata = strata_of(form, truth)
    own = None if settings.split or settings.split_column else _supplied(dataset)
    if own and settings.folds == 1:
        own = replace(own, folds=np.where(own.folds == 0, 0, NEVER))
    if own and (settings.folds not in (None, own.count) or settings.validation_share):
        name = "validation_share" if settings.validation_share else "folds"
        raise InputError(
            f"task.{name} is set, but the data names its own validation rows ({own.how}). "
            "Leave it unset, or set task.split to split afresh"
        )
    if (settings.validation_share or 0) * folds > 1:
        raise InputError(
            f"task.folds={folds} cannot each hold task.validation_share={settings.validation_share}"
        )
    # A draw of groups may miss a rare class, and another draw may not.
    for attempt in range(20 if decisions.split == "group" and not own else 1):
        seed = settings.split_seed + attempt * 2**32
        chosen = own or _draw(dataset, decisions, strata, settings.validation_share, folds, seed)
        if settings.folds not in (None, chosen.count):
            raise ValueError(f"task.folds={folds}, but these rows make only {chosen.count} ({chosen.how})")
        held, by_fold = truth[chosen.folds >= 0], chosen.folds[chosen.folds >= 0] if form.ranks_rows else None
        if len(held) and (not form.built_in or np.isfinite(form.measure(held, held, folds=by_fold)).all()):
            return chosen
    raise ValueError(
        f"{decisions.metric} is undefined on the {len(held)} validation rows ({chosen.how}), which hold "
        "too few different labels. Change task.metric, task.split, task.folds or task.validation_share"
    )


def strata_of(form: SubmissionFormat, truth: Array) -> Array | None:
    if form.kind == "other":
        return None
    if form.kind == "number":
        bins = max(1, min(10, len(truth) // 20))
        return np.asarray((ranks(truth[:, 0]) - 1) * bins // len(truth), int)
    if form.kind == "label":
        return truth[:, 0]
    if form.exclusive:
        return np.asarray(truth.argmax(1))
    # With several yes-or-no targets, a row counts under its rarest positive.
    return np.asarray(np.where(truth.any(1), (truth / (truth.sum(0) + 1)).argmax(1) + 1, 0))


def _supplied(dataset: Dataset) -> Partition | None:
    """The user's own validation rows or folds."""
    if not (column := dataset.schema.fold_column):
        return None
    encoded = dataset.train.column(column).take(dataset.labelled).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    if name_key(column) in FOLD_NAMES:
        names = sorted(set(values) - {"", "-1"}, key=lambda value: (len(value), value))
        numbered = [names.index(value) if value in names else NEVER for value in values]
    elif name_key(column) in FLAG_NAMES:
        numbered = [0 if canonical(value) == "1" else NEVER for value in values]
    else:
        numbered = [NEVER if PART_WORDS[value.lower()] == "train" else 0 for value in values]
    if len(set(numbered)) < 2:
        return None
    how = (
        f"as column {column!r} gives them" if max(numbered) else "the validation set that came with the data"
    )
    return Partition(np.array(numbered)[to_numpy(encoded.indices)], None, False, how, True)


def _draw(
    dataset: Dataset, decisions: Decisions, strata: Array | None, share: float | None, folds: int, seed: int
) -> Partition:
    """Draw the validation rows, `share` of all for each fold. Raises ValueError where that cannot be done."""
    split, column = decisions.split, decisions.split_column
    parts = max(folds, round(1 / share)) if share and folds > 1 else folds  # the folds are the first of them
    if split in ("random", "stratified") or column is None:
        stratify = split == "stratified" and strata is not None and np.bincount(strata).max() > 1
        chosen = _by_row(
            strata if stratify else None, random_keys(len(dataset.labelled), seed), share or SHARE, parts
        )
        how = "drawn at random, stratified by the target" if stratify else "drawn at random"
        return Partition(np.where(chosen < folds, chosen, NEVER), None, False, how)
    cells = dataset.train.column(column).take(dataset.labelled)
    if split == "time":
        return _by_time(times(cells, column), column, share, folds, decisions.horizon)
    groups = codes(cells)
    if not groups.max():
        raise ValueError(f"column {column!r} holds one value, so it cannot keep groups apart")
    chosen = _by_group(groups, seed, share or SHARE, parts)
    chosen[chosen >= folds] = NEVER
    counts = f"{len(np.unique(groups[chosen >= 0])):,} of the {groups.max() + 1:,}"
    return Partition(chosen, groups, False, f"whole groups of {column!r}, {counts}")


def _by_row(strata: Array | None, keys: Array, share: float, folds: int) -> Array:
    """Deal out the shuffled rows class by class. A class's only row is always trained on."""
    strata = np.zeros(len(keys), int) if strata is None else strata
    counts = np.bincount(strata)
    order = np.argsort(keys)
    order = order[np.argsort(strata.astype(np.uint16)[order], kind="stable")]
    order = order[counts[strata[order]] > 1]
    place = np.arange(len(order))
    result = np.full(len(keys), NEVER)
    if folds > 1:
        result[order] = place % folds
        return result
    result[order[np.floor((place + 1) * share) > np.floor(place * share)]] = 0
    if len(counts) <= 20:  # metrics such as AUC need every class
        for missed in np.flatnonzero((counts > 1) & (np.bincount(strata, result == 0) == 0)):
            result[order[strata[order] == missed][0]] = 0
    return result


def _by_group(groups: Array, seed: int, share: float, folds: int) -> Array:
    sizes = np.bincount(groups)
    order = np.argsort(random_keys(len(sizes), seed))
    result = np.full(len(sizes), NEVER)
    if folds > 1:
        by_size = order[np.argsort(-sizes[order], kind="stable")]
        turn = np.arange(len(sizes)) % (2 * folds)
        result[by_size] = np.minimum(turn, 2 * folds - 1 - turn)  # back and forth, to even the folds out
    else:
        order = order[sizes[order] <= max(len(groups) / 2, sizes.min())]
        taken = 1 + abs(sizes[order].cumsum() - share * len(groups)).argmin()
        result[order[: min(taken, len(sizes) - 1)]] = 0
    return np.asarray(result[groups])


def _by_time(moments: Array, column: str, share: float | None, folds: int, horizon: int | None) -> Partition:
    """The latest rows. One moment is never on both sides, and rows without a time are trained on."""
    known = np.sort(moments[~np.isnan(moments)])
    if not len(known) or known[0] == known[-1]:
        raise ValueError(f"column {column!r} holds fewer than two different times")
    held = min(0.5, (share or SHARE) * folds)
    starts = known[(len(known) * (1 - held + held * np.arange(folds) / folds)).astype(int)]
    if horizon and not share:  # each fold is as long as the forecast
        moments_known = np.unique(known)
        most = max(1, len(moments_known) // 2)
        window = min(most, max(horizon, MIN_WINDOW_ROWS * len(moments_known) // len(known)))
        starts = moments_known[-window * np.arange(1, min(folds, most // window) + 1)]
    starts = np.unique(np.maximum(starts, known[known > known[0]][0]))
    moments = np.nan_to_num(moments, nan=known[0])
    scored = known[known >= starts[0]]
    edges = scored[len(scored) * np.arange(TIME_BLOCKS) // TIME_BLOCKS]
    blocks = np.searchsorted(edges, moments, "right")
    return Partition(np.searchsorted(starts, moments, "right") - 1, blocks, True, f"the latest by {column!r}")
