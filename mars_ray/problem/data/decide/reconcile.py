"""Checking decisions against the user's settings and the data."""

from mars_ray.errors import InputError
from mars_ray.problem.data.decide.structure import time_columns
from mars_ray.problem.data.decide.targets import form_for
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.metrics import Metric, find_metric
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.split import choose_rows
from mars_ray.problem.facts import Decisions
from mars_ray.settings import TaskSettings


def built_in(settings: TaskSettings, decisions: Decisions) -> Metric | None:
    return None if settings.scorer else find_metric(decisions.metric)


def reconcile(settings: TaskSettings, dataset: Dataset | None, goal: str, proposed: Decisions) -> Decisions:
    """The user's settings win. ValueError where the result cannot work."""
    name = (settings.metric or proposed.metric).strip()
    if not name:
        raise ValueError("the metric has no name")
    higher = proposed.higher_is_better if settings.higher_is_better is None else settings.higher_is_better
    if settings.scorer:
        if settings.higher_is_better is None and not (settings.metric and find_metric(name)):
            raise InputError("task.scorer needs task.higher_is_better=true or false")
        name = settings.metric or settings.scorer.stem
    if (metric := find_metric(name)) and not (settings.scorer and settings.higher_is_better is not None):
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
    dated = time_columns(dataset) if dataset and (split == "time" or settings.split_column) else []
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
        form = form_for(dataset, decisions, built_in(settings, decisions), goal)
        choose_rows(settings, dataset, decisions, form, settings.folds or 1)
    return decisions
