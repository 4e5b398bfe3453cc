"""Checking decisions against the user's settings and the data."""

from dataclasses import replace

import numpy as np

from mars_ray.errors import InputError
from mars_ray.settings import TaskSettings
from mars_ray.task import decide
from mars_ray.task.dataset import Dataset
from mars_ray.task.facts import Decisions
from mars_ray.task.form import Form
from mars_ray.task.metrics import Metric, lookup, ranks
from mars_ray.task.recipe import listed
from mars_ray.task.split import NEVER, Partition, partition, supplied
from mars_ray.task.tables import Array


def built_in(settings: TaskSettings, decisions: Decisions) -> Metric | None:
    return None if settings.scorer else lookup(decisions.metric)


def reconcile(settings: TaskSettings, dataset: Dataset | None, goal: str, proposed: Decisions) -> Decisions:
    """The user's settings win. ValueError where the result cannot work."""
    name = (settings.metric or proposed.metric).strip()
    if not name:
        raise ValueError("the metric has no name")
    higher = proposed.higher_is_better if settings.higher_is_better is None else settings.higher_is_better
    if settings.scorer:
        if settings.higher_is_better is None and not (settings.metric and lookup(name)):
            raise InputError("task.scorer needs task.higher_is_better=true or false")
        name = settings.metric or settings.scorer.stem
    if (metric := lookup(name)) and not (settings.scorer and settings.higher_is_better is not None):
        if settings.higher_is_better not in (None, metric.higher_is_better):
            better = "higher" if metric.higher_is_better else "lower"
            raise InputError(f"task.higher_is_better contradicts {metric.name}, where {better} is better")
        name, higher = metric.name, metric.higher_is_better

    split, column = settings.split or proposed.split, settings.split_column
    if column is None and split == proposed.split:
        column = proposed.split_column
    if dataset and column is not None:
        if not (found := dataset.train.find(column)) and (
            settings.split_column or split in ("group", "time")
        ):
            what = "task.split_column" if settings.split_column else "split_column"
            raise ValueError(
                f"{what}: {dataset.train.name} has no {column!r}, only {listed(dataset.train.columns)}"
            )
        column = found
    dated = decide.time_columns(dataset) if dataset and (split == "time" or settings.split_column) else []
    if (
        settings.split_column
        and not settings.split
        and (column != proposed.split_column or split not in ("group", "time"))
    ):
        split = "time" if column in dated else "group"
    if split in ("random", "stratified"):
        if settings.split_column:
            raise InputError(f"task.split_column has no use with task.split={split}")
        column = None
    elif column is None and dataset:
        if split == "group" or len(dated) != 1:
            raise ValueError(f"a split by {split} needs its column: set task.split_column")
        column = dated[0]
    if dataset and column in dataset.targets:
        raise ValueError(f"the split cannot follow the target, {column!r}")

    update = {"metric": name, "higher_is_better": higher, "split": split, "split_column": column}
    decisions = proposed.model_copy(update=update)
    if dataset:
        form = decide.form_for(dataset, decisions, built_in(settings, decisions), goal)
        choose_rows(settings, dataset, decisions, form, settings.folds or 1)
    return decisions


def truth_of(dataset: Dataset, form: Form) -> Array:
    return form.truth([dataset.labels(name) for name in dataset.targets])


def strata_of(form: Form, truth: Array) -> Array | None:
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


def choose_rows(
    settings: TaskSettings, dataset: Dataset, decisions: Decisions, form: Form, folds: int
) -> Partition:
    truth = truth_of(dataset, form)
    strata = strata_of(form, truth)
    own = None if settings.split or settings.split_column else supplied(dataset)
    if own and settings.folds == 1:
        own = replace(own, folds=np.where(own.folds == 0, 0, NEVER))
    if own and settings.folds not in (None, own.count):
        raise InputError(
            f"task.folds={settings.folds}, but the data names its own validation rows ({own.how}). "
            "Leave task.folds unset, or set task.split to split afresh"
        )
    # A draw of groups may miss a rare class, and another draw may not.
    for attempt in range(20 if decisions.split == "group" and not own else 1):
        seed = settings.split_seed + attempt * 2**32
        share = settings.validation_share
        chosen = own or partition(
            dataset, decisions.split, decisions.split_column, strata, share, folds, seed
        )
        held = truth[chosen.folds >= 0]
        if len(held) and (not form.built_in or np.isfinite(form.measure(held, held)).all()):
            return chosen
    raise ValueError(
        f"{decisions.metric} is undefined on the {len(held)} validation rows ({chosen.how}), which hold "
        "too few different labels. Change task.metric, task.split or task.validation_share"
    )
