"""Guessing the metric and the split by rule, for the model to review."""

import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.decide.horizon import guess_horizon
from mars_ray.problem.data.decide.structure import guess_split
from mars_ray.problem.data.decide.targets import (
    Unscorable,
    classes_of,
    distinct_labels,
    form_for,
    is_categorical,
    usual_prediction,
)
from mars_ray.problem.data.goal import NamedMetric, named_metric
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.metrics import METRICS
from mars_ray.problem.data.read.cells import NUMBER, all_match
from mars_ray.problem.facts import Decisions
from mars_ray.settings import Split, TaskSettings

WITH_UNIT = r"^([A-Z]{3} )?[-+]?\d[\d.,']*( \d{3}[\d.,]*)*( ?%| [A-Za-z]{1,4})?$"


def guess(found: Found, settings: TaskSettings, goal: str) -> Decisions:
    dataset, has_classes = found.dataset, is_categorical(found, goal)
    metric, why_metric = _metric(found, settings, goal)
    split: Split | None = None
    column, horizon, why = None, None, "task.split is set."
    if ahead := guess_horizon(dataset, settings, goal, has_classes):
        split, (column, horizon), why = "time", ahead, "It is a forecast."
    elif settings.split not in ("random", "stratified") and not (settings.split and settings.split_column):
        split, column, why = guess_split(dataset, found.others, goal)
    is_number = metric.built_in.needs == "number" if metric.built_in else not has_classes
    return Decisions(
        metric=metric.name,
        higher_is_better=metric.higher_is_better,
        split=split or ("random" if is_number else "stratified"),
        split_column=column,
        horizon=horizon,
        reason=f"{why_metric} {why}",
    )


def _metric(found: Found, settings: TaskSettings, goal: str) -> tuple[NamedMetric, str]:
    """Return the metric that the description names, which is never swapped for another, or else the usual one."""
    dataset = found.dataset
    named = None if settings.metric or settings.scorer else named_metric(goal)
    is_continuous = (
        not is_categorical(found, goal) and len(distinct_labels(dataset)) > len(dataset.labelled) / 5
    )
    if not named or (is_continuous and not named.is_firm):
        _refuse_units(found, settings)
        metric = METRICS[_usual_metric(found, goal)]
        why = f"No metric is named, and the target suggests {metric.name}."
        return NamedMetric(metric.name, metric, metric.higher_is_better), why
    if not named.built_in:
        return named, f"The description names {named.name}, which is not built in."
    try:
        if is_continuous and named.name == "accuracy":
            raise ValueError("accuracy cannot score numbers that seldom repeat")
        decisions = Decisions(metric=named.name, higher_is_better=True, split="random")
        form_for(found, decisions, named.built_in, goal)
    except Unscorable as error:
        raise InputError(
            f"The description names {named.name}, but {error}. Set task.metric or task.scorer"
        ) from None
    except ValueError as error:  # the task may mean a variant, which the model can name or write a scorer for
        variant = NamedMetric(f"{named.name} as described", None, named.higher_is_better)
        return variant, f"The built-in {error}."
    return named, f"The description names {named.name}."


def _usual_metric(found: Found, goal: str) -> str:
    if found.dataset.schema.per_class:
        return "log_loss"
    kind = usual_prediction(found, goal)
    if kind == "probability":
        return "roc_auc" if len(classes_of(found.dataset) or []) == 2 else "log_loss"
    return "rmse" if kind == "number" else "accuracy"


def _refuse_units(found: Found, settings: TaskSettings) -> None:
    """Refuse to take amounts such as 22.5% for classes."""
    labels = distinct_labels(found.dataset)
    odd = labels.filter(pc.invert(pc.match_substring_regex(labels, NUMBER)))
    is_many = len(odd) > max(20, len(found.dataset.labelled) / 10)
    if is_many and not (settings.metric or settings.scorer) and all_match(odd, WITH_UNIT):
        raise InputError(
            f"the target holds amounts such as {odd[0].as_py()!r}, which are not plain numbers: remove any unit, "
            "and check task.decimal. If they are classes, set task.metric"
        )
