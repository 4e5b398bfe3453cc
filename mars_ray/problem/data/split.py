"""Stage 4: choosing the validation rows and the sealed rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.columns import FLAG_NAMES, FOLD_NAMES
from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.partition import NEVER, SEALED_SHARE, VALIDATION_SHARE, Partition
from mars_ray.problem.data.read.cells import Array, codes, random_keys, to_numpy
from mars_ray.problem.data.read.names import PART_WORDS, name_key
from mars_ray.problem.data.reproduce import canonical
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.windows import Wanted, by_time
from mars_ray.problem.facts import Decisions
from mars_ray.settings import TaskSettings

AUTO_FOLDS, FOLDS_BELOW_ROWS, FOLDS_FROM_SECONDS = 5, 5000, 300
MIN_SEALED_ROWS, MAX_SEALED_ROWS = 10, 50_000


def choose_rows(
    settings: TaskSettings,
    dataset: Dataset,
    decisions: Decisions,
    form: SubmissionFormat,
    node_seconds: float = 0,
    copies: Array | None = None,
    known: Array | None = None,
) -> Partition:
    """Choose the validation and sealed rows, with as many folds as the data allows. Raises ValueError.

    No row that `known` marks is sealed, and nor is its group, copy or window.
    """
    own = None if settings.split or settings.split_column else _supplied(dataset)
    if own and settings.folds == 1:
        own = replace(own, folds=np.where(own.folds == 0, 0, NEVER))
    if own and (settings.folds not in (None, own.count) or settings.validation_share):
        name = "validation_share" if settings.validation_share else "folds"
        raise InputError(
            f"task.{name} is set, but the data names its own validation rows ({own.how}). "
            "Leave it unset, or set task.split to split afresh"
        )
    if (settings.validation_share or 0) * (settings.folds or 1) > 1:
        raise InputError(
            f"task.folds={settings.folds} cannot each hold task.validation_share={settings.validation_share}"
        )
    truth, fault = form.truth(dataset.answers), ValueError()
    strata, column = strata_of(form, truth), decisions.split_column
    groups = _groups(dataset, column) if decisions.split == "group" and column and not own else None
    attempts = 20 if groups is not None else 8 if column and not own else 1
    for wanted in _requests(settings, dataset, node_seconds):
        wanted = replace(wanted, known=known)
        # A draw of groups or a short window may miss a rare class, and another may not.
        for attempt in range(attempts):
            seed = settings.split_seed + attempt * 2**32
            try:
                if own:
                    chosen = _seal_supplied(own, strata, wanted, seed)
                elif groups is not None:
                    chosen = _by_groups(groups, str(column), wanted, seed)
                elif decisions.split == "time" and column:
                    windows = by_time(dataset, column, decisions.horizon, wanted, stretch=2**attempt)
                    chosen = _unseal_known(windows, known)
                else:
                    classes = strata if decisions.split == "stratified" else None
                    chosen = _by_rows(classes, copies, len(truth), wanted, seed)
                _check(chosen, settings, decisions.metric, form, truth)
            except ValueError as error:
                fault = error
            else:
                return chosen
    raise fault


def _requests(settings: TaskSettings, dataset: Dataset, node_seconds: float) -> Iterator[Wanted]:
    """Yield the splits to try: the ideal one, then with fewer folds or nothing sealed, unless the user set those."""
    # Models of images or sound are never cheap, however few the rows.
    is_cheap = (
        len(dataset.labelled) < FOLDS_BELOW_ROWS and node_seconds >= FOLDS_FROM_SECONDS and not dataset.paths
    )
    is_free = is_cheap and not settings.folds and not settings.validation_share
    for sealed_share in [None, 0] if settings.sealed_share is None else [settings.sealed_share]:
        for usual in [AUTO_FOLDS, 1] if is_free else [1]:
            yield Wanted(settings.folds, settings.validation_share, sealed_share, node_seconds, usual)


def _check(
    chosen: Partition, settings: TaskSettings, metric: str, form: SubmissionFormat, truth: Array
) -> None:
    """Raise ValueError unless a partition follows the settings, and the metric is defined on its rows."""
    if settings.folds not in (None, chosen.count):
        raise ValueError(
            f"task.folds={settings.folds}, but these rows make only {chosen.count} ({chosen.how})"
        )
    if settings.sealed_share and not chosen.sealed:
        raise ValueError(
            f"task.sealed_share: no rows can be sealed beside the validation rows ({chosen.how}) and any that "
            "start_from knew"
        )
    for name, rows in {"validation": chosen.is_validation, "sealed": chosen.is_sealed}.items():
        held, by_fold = truth[rows], chosen.folds[rows] if form.ranks_rows else None
        is_defined = len(held) and (
            not form.built_in or np.isfinite(form.measure(held, held, folds=by_fold)).all()
        )
        if not is_defined and (name == "validation" or chosen.sealed):
            setting = "task.validation_share" if name == "validation" else "task.sealed_share"
            raise ValueError(
                f"{metric} is undefined on the {len(held)} {name} rows ({chosen.how}), which hold "
                f"too few different labels. Change task.metric, task.split, task.folds or {setting}"
            )


def strata_of(form: SubmissionFormat, truth: Array) -> Array | None:
    """Return the number to stratify each row by: its class, or a quantile of its target."""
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
    return Partition(np.array(numbered)[to_numpy(encoded.indices)], None, how, is_supplied=True)


def _sealed_share(wanted: Wanted, rows: int) -> float:
    if wanted.sealed_share is not None:
        return wanted.sealed_share
    return min(SEALED_SHARE, MAX_SEALED_ROWS / rows) if SEALED_SHARE * rows >= MIN_SEALED_ROWS else 0


def _seal_supplied(own: Partition, strata: Array | None, wanted: Wanted, seed: int) -> Partition:
    """Seal up to half of the user's first fold, since only they know what keeps it apart from the rest."""
    first = np.flatnonzero(own.folds == 0)
    rows = first if wanted.known is None else first[~wanted.known[first]]
    count = min(len(first) / 2, _sealed_share(wanted, len(own.folds)) * len(own.folds))
    share = min(1, count / len(rows)) if len(rows) else 0
    if not share or (wanted.sealed_share is None and share * len(rows) < MIN_SEALED_ROWS):
        return own
    folds, keys = own.folds.copy(), random_keys(len(rows), seed)
    folds[rows[_deal_rows(None if strata is None else strata[rows], keys, share, 1) == 0]] = own.count
    return replace(own, folds=folds, sealed=int(folds.max() == own.count))


def _unseal_known(chosen: Partition, known: Array | None) -> Partition:
    """Take the sealed windows that hold known rows, and those before them, out of the final score."""
    if known is None or chosen.eras is None or not (known & chosen.is_sealed).any():
        return chosen
    count, last = chosen.count, int(chosen.folds[known].max())
    lost = last + 1 - count
    folds = np.where(
        chosen.folds > last, chosen.folds - lost, np.where(chosen.is_sealed, NEVER, chosen.folds)
    )
    eras = np.where(chosen.eras > last, chosen.eras - lost, np.minimum(chosen.eras, count - 1))
    return replace(chosen, folds=folds, eras=eras, sealed=chosen.sealed - lost)


def _seal_and_split(
    deal: Callable[[Array, float, int], Array], item_of: Array, sealed_share: float, wanted: Wanted
) -> tuple[Array, int]:
    """Seal some items (rows, copies or groups) and split the rest. Returns each one's fold, and the sealed folds.

    `item_of` gives each row's item. `deal` takes items, a share and a number of folds, and gives each item's fold.
    """
    count = int(item_of.max()) + 1
    folds, share, items = wanted.folds or wanted.usual_folds, wanted.share, np.arange(count)
    parts = max(folds, round(1 / share)) if share and folds > 1 else folds  # the folds are the first of them
    free, is_sealed = items, np.zeros(count, bool)
    if wanted.known is not None:
        free = np.setdiff1d(items, item_of[wanted.known])
        if np.isin(item_of, free).sum() < MIN_SEALED_ROWS:
            sealed_share = 0
    if sealed_share:
        is_sealed[free] = deal(free, min(1, sealed_share * (count / len(free))), 1) != NEVER
    rest = items[~is_sealed]
    own = deal(rest, share or VALIDATION_SHARE, parts)
    own[own >= folds] = NEVER
    chosen = np.full(count, own.max() + 1)
    chosen[rest] = own
    return chosen, int(len(rest) < count)


def _by_rows(strata: Array | None, copies: Array | None, count: int, wanted: Wanted, seed: int) -> Partition:
    # One row stands for all its copies.
    first = np.arange(count) if copies is None else np.unique(copies, return_index=True)[1]
    strata = strata[first] if strata is not None and np.bincount(strata[first]).max() > 1 else None

    def deal(items: Array, share: float, parts: int) -> Array:
        return _deal_rows(
            None if strata is None else strata[items], random_keys(len(items), seed), share, parts
        )

    chosen, sealed = _seal_and_split(
        deal, first if copies is None else copies, _sealed_share(wanted, len(first)), wanted
    )
    how = "drawn at random" if strata is None else "drawn at random, stratified by the target"
    if copies is None:
        return Partition(chosen, None, how, sealed)
    how += f", with the {count - len(first):,} copies beside their originals"
    return Partition(chosen[copies], copies, how, sealed)


def _groups(dataset: Dataset, column: str) -> Array:
    if not (groups := codes(dataset.train.column(column).take(dataset.labelled))).max():
        raise ValueError(f"column {column!r} holds one value, so it cannot keep groups apart")
    return groups


def _by_groups(groups: Array, column: str, wanted: Wanted, seed: int) -> Partition:
    sizes = np.bincount(groups)
    sealed_share = _sealed_share(wanted, len(groups)) if len(sizes) > 2 else 0
    chosen, sealed = _seal_and_split(
        lambda items, *more: _deal_groups(sizes[items], seed, *more), groups, sealed_share, wanted
    )
    partition = Partition(chosen[groups], groups, "", sealed)
    held = len(np.unique(groups[partition.is_validation]))
    return replace(partition, how=f"whole groups of {column!r}, {held:,} of the {len(sizes):,}")


def _deal_rows(strata: Array | None, keys: Array, share: float, folds: int) -> Array:
    """Deal out the shuffled rows class by class. A class's only row is always trained on."""
    strata = np.zeros(len(keys), int) if strata is None else strata
    counts = np.bincount(strata)
    order = np.argsort(keys)
    order = order[np.argsort(strata.astype(np.min_scalar_type(len(counts)))[order], kind="stable")]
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


def _deal_groups(sizes: Array, seed: int, share: float, folds: int) -> Array:
    """Assign groups to folds of about equal size or, with one fold, hold out about `share` of their rows."""
    order = np.argsort(random_keys(len(sizes), seed))
    result = np.full(len(sizes), NEVER)
    if folds > 1:
        by_size = order[np.argsort(-sizes[order], kind="stable")]
        turn = np.arange(len(sizes)) % (2 * folds)
        result[by_size] = np.minimum(turn, 2 * folds - 1 - turn)  # back and forth, to even the folds out
    else:
        order = order[sizes[order] <= max(sizes.sum() / 2, sizes.min())]
        taken = 1 + abs(sizes[order].cumsum() - share * sizes.sum()).argmin()
        result[order[: min(taken, len(sizes) - 1)]] = 0
    return result
