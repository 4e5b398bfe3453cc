"""Guessing the metric and the split by rule, for the model to review."""

import re

import numpy as np

from mars_ray.problem.data.decide.structure import guess_split, sentences
from mars_ray.problem.data.decide.targets import (
    classes_of,
    distinct_labels,
    form_for,
    is_categorical,
    usual_prediction,
)
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.metrics import METRICS, Metric, named_in
from mars_ray.problem.data.read.cells import numbers, texts
from mars_ray.problem.facts import Decisions


def named_metrics(goal: str) -> list[Metric]:
    """The metrics that the goal names, first those in a sentence on scoring. Everyday words count only there."""
    about = [
        s for s in sentences(goal) if re.search(r"metric|measure|evaluat|judged|scor|(min|max)imi", s, re.I)
    ]
    elsewhere = [metric for metric in named_in(goal) if metric.name not in ("precision", "recall", "gini")]
    return [metric for sentence in about for metric in named_in(sentence)] + elsewhere


def guess(dataset: Dataset, goal: str, with_split: bool) -> Decisions:
    classes = classes_of(dataset)
    usual = usual_prediction(dataset, classes, goal)
    name = {"number": "rmse", "probability": "roc_auc" if len(classes or []) == 2 else "log_loss"}.get(usual)
    fallback = METRICS["log_loss" if dataset.recipe.per_class else name or "accuracy"]
    named = [
        METRICS["macro_f1"] if m.name == "f1" and len(classes or []) > 2 else m for m in named_metrics(goal)
    ]
    split, column, why = guess_split(dataset, goal) if with_split else (None, None, "task.split is set.")
    if not is_categorical(dataset) and len(distinct_labels(dataset)) > len(dataset.labelled) / 5:
        named = [metric for metric in named if metric.needs == "number"]  # "prices, with high accuracy"
    for metric in [*named, fallback]:
        source = (
            "The description names"
            if metric in named
            else "No usable metric is named, and the target suggests"
        )
        decisions = Decisions(
            metric=metric.name,
            higher_is_better=metric.higher_is_better,
            split=split or ("random" if metric.needs == "number" else "stratified"),
            split_column=column,
            positive_class=_positive_class(dataset, classes, goal),
            reason=f"{source} {metric.name}. {why}",
        )
        try:
            form_for(dataset, decisions, metric, goal)
        except ValueError:
            continue
        break
    return decisions


def _positive_class(dataset: Dataset, classes: list[str] | None, goal: str) -> str | None:
    if not classes or len(classes) != 2 or not np.isnan(numbers(texts(classes))).all():
        return None
    asked = [sentence for sentence in sentences(goal) if re.search("probabilit|positive", sentence, re.I)]
    for text in [*asked, *(dataset.sample.columns[-1:] if dataset.sample else [])]:
        found = [
            name for name in classes if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text, re.I)
        ]
        if len(found) == 1 and found[0].lower() != "no":
            return found[0]
    return None
