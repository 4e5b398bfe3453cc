"""What the targets are, and so which form a prediction takes under a metric."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.goal import asks_for_number, named_class
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.layout.labels import class_key
from mars_ray.problem.data.metrics import METRICS, Metric
from mars_ray.problem.data.read.cells import all_match, has_fractions, locate, numbers, texts
from mars_ray.problem.data.read.names import listed, words
from mars_ray.problem.data.score.submission import Kind, SubmissionFormat
from mars_ray.problem.facts import Decisions

AMOUNTS = {"count", "units", "sales", "sold", "quantity", "qty", "amount", "price", "num", "demand", "age"}
AFFIRMATIVE = {"yes", "y", "true", "t", "positive", "pos"}


class Unscorable(ValueError):
    """The labels hold values on which the metric is not defined."""


def distinct_labels(dataset: Dataset) -> pa.Array:
    return pc.unique(pa.concat_arrays([pc.unique(labels) for labels in dataset.answers]))


def classes_of(dataset: Dataset) -> list[str] | None:
    """Return the sorted classes, with one spelling each (1 and 1.0 are one). None for numbers and free text."""
    distinct = distinct_labels(dataset)
    if len(distinct) > max(20, 0.8 * len(dataset.labelled)):
        return None
    names = sorted(distinct.to_pylist(), key=lambda name: (len(name), name))
    values = numbers(texts(names))
    if np.isnan(values).any():
        return sorted(names, key=lambda name: (name.lower(), name))
    shortest: dict[str, str] = {}
    for index in np.argsort(values, kind="stable"):
        shortest.setdefault(class_key(names[index]), names[index])
    return list(shortest.values())


def is_categorical(found: Found, goal: str) -> bool:
    dataset = found.dataset
    values, name = numbers(distinct_labels(dataset)), set(words(dataset.schema.targets[0]))
    if np.isnan(values).mean() > 0.5 or not found.sources.train:
        return True
    is_named = {"label", "class", "category"} & name
    if re.search("(?i)classif", goal) and len(values) <= min(20, len(dataset.labelled) / 5):
        return True
    is_amount = len(values) > 2 and not is_named and (asks_for_number(goal) or AMOUNTS & name)
    if has_fractions(values) or is_amount:
        return False
    most = max(2, len(dataset.labelled) / 5)
    return len(values) <= (most if is_named else min(20, most))


def usual_prediction(found: Found, goal: str) -> Kind:
    if _lists_several(found):
        return "other"
    if not is_categorical(found, goal):
        return "number"
    classes, sample, is_fractional = classes_of(found.dataset), found.sample, False
    if sample:
        first = next(column for column in sample.columns if column not in found.dataset.schema.keys)
        fraction = r"^(-?\d*\.|0,)\d*[1-9]\d*$"
        is_fractional = pc.match_substring_regex(sample.head[first], fraction).true_count > 0
    if classes and (is_fractional or "probabilit" in goal.lower()) and (len(classes) == 2 or not sample):
        return "probability"
    if is_fractional and np.isfinite(numbers(distinct_labels(found.dataset))).all():
        return "number"
    return "label" if classes and not _is_open(found, classes) else "other"


def _lists_several(found: Found) -> bool:
    """Whether the sample submission has several labels in a cell, where training rows have one."""
    if not found.sample:
        return False
    cell = found.sample.head[-1][0].as_py().strip()
    return bool(re.fullmatch(r"\S+( \S+){2,}", cell)) and all_match(distinct_labels(found.dataset), r"^\S*$")


def _is_open(found: Found, classes: list[str]) -> bool:
    """Whether new rows will have labels that training lacks: sets of tags, or words of which many occur once."""
    if _are_sets(classes):
        return True
    labels = found.dataset.answers[0]
    if len(classes) <= 50 or not np.isnan(numbers(texts(classes))).any():
        return False
    return bool(pc.equal(pc.value_counts(labels).field("counts"), 1).true_count > len(labels) / 100)


def _are_sets(classes: list[str]) -> bool:
    """Whether labels are sets of tags, which solutions may combine in new ways."""
    for separator in (r"\s*[,;|]\s*", " "):
        sets = [{tag.strip("'\"") for tag in re.split(separator, name.strip("[]{}()"))} for name in classes]
        tags, alone = set().union(*sets), {tag for own in sets if len(own) == 1 for tag in own}
        repeats = sum(map(len, sets)) >= 2 * len(tags) and max(map(len, sets)) > 1
        if repeats and (separator != " " or tags == alone or len(classes) > 1.5 * len(tags)):
            return True
    return False


def form_for(found: Found, decisions: Decisions, metric: Metric | None, goal: str) -> SubmissionFormat:
    """Return the submission format for a metric. Raises ValueError where the metric does not fit the targets."""
    dataset, schema, classes = found.dataset, found.dataset.schema, classes_of(found.dataset)
    outputs, what = schema.targets, f"{decisions.metric} cannot score {listed(schema.targets, 3)}"
    kind: Kind = metric.needs if metric else decisions.prediction or usual_prediction(found, goal)
    if schema.per_class:
        if kind == "number" and metric:
            raise ValueError(f"{what}: the submission has one probability per class")
        kind, classes, outputs = "probabilities", list(schema.per_class), list(schema.per_class.values())
    elif kind == "number":
        _check_numbers(distinct_labels(dataset), metric, what)
    elif kind == "label" and metric and metric.name in ("accuracy", "exact_match"):
        kind = "other" if decisions.prediction == "other" or not classes or _is_open(found, classes) else kind
    elif kind == "label" and (not classes or _are_sets(classes)) and metric:
        cause = "its labels are sets of tags" if classes else "nearly every row has a value of its own"
        raise ValueError(f"{what}: {cause}. Use exact_match, or a metric under another name with a scorer")
    elif kind == "probability" and len(classes or []) != 2:
        if not classes or found.sample or len(outputs) > 1:
            raise ValueError(f"{what}: it needs two classes, or one column per class in the submission")
        kind, outputs = "probabilities", classes
    kind = "other" if kind == "label" and not classes else kind
    classes = [] if kind in ("number", "other") else classes or []
    metric = metric and _metric_for_classes(metric, classes, len(schema.targets), what)
    positive = _positive_class(found, classes, decisions, metric, goal) if len(classes) == 2 else None
    if kind != "probabilities":
        classes.sort(key=lambda name: name == positive)
    name = metric and metric.name
    form = SubmissionFormat(
        kind=kind, id_column=schema.id_column, outputs=outputs, classes=classes, metric=name
    )
    is_one_hot = (
        kind == "probability" and len(outputs) > 1 and (form.truth(dataset.answers).sum(1) == 1).all()
    )
    return form.model_copy(
        update={"exclusive": bool(is_one_hot) or kind == "probabilities", "positive": positive}
    )


def _check_numbers(distinct: pa.Array, metric: Metric | None, what: str) -> None:
    values = numbers(distinct)
    if not np.isfinite(values).all():
        odd = distinct.filter(~np.isfinite(values))[:3].to_pylist()
        raise ValueError(f"{what}, which holds values that are not numbers: {listed(odd)}")
    if metric and metric.takes_logarithms and values.min() < 0:
        raise Unscorable(f"{what}, which holds negative values")
    if metric and metric.name == "mape" and not values.all():
        raise Unscorable(
            f"{what}, which holds zeros, since it divides by the true value (smape and mae do not)"
        )


def _metric_for_classes(metric: Metric, classes: list[str], targets: int, what: str) -> Metric:
    """Return the metric to compute for these classes. Raises ValueError where there is none."""
    if metric.binary and len(classes) != 2:
        raise ValueError(f"{what}, which has {len(classes)} classes. Use macro_f1 or weighted_f1")
    if metric.name == "quadratic_kappa" and np.isnan(numbers(texts(classes))).any():
        raise ValueError(f"{what}: its classes are not numbers, so their order is unknown")
    # With several yes-or-no targets, an average of F1 is over the targets, and not over yes and no.
    is_multilabel = targets > 1 and len(classes) == 2
    if (metric.name == "micro_f1" and targets > 1) or (metric.name == "weighted_f1" and is_multilabel):
        raise ValueError(f"{what}: the built-in one takes one target. Name it otherwise, and write a scorer")
    return METRICS["f1"] if metric.name == "macro_f1" and is_multilabel else metric


def _positive_class(
    found: Found, classes: list[str], decisions: Decisions, metric: Metric | None, goal: str
) -> str:
    """Return the class that was set or described. Else it is the last, or for F1 and the like a rare one."""
    if decisions.positive_class is not None:
        if (place := locate(texts([decisions.positive_class]), texts(classes))[0]) < 0:
            raise ValueError(f"task.positive_class must be one of {listed(classes)}")
        return classes[int(place)]
    header = ""
    if found.sample and not found.dataset.schema.per_class:
        header = f"Probability of {found.sample.columns[-1]}"
    if named := named_class(goal, classes) or named_class(header, classes):
        return named
    values = dict(zip(classes, numbers(texts(classes)), strict=True))
    order = sorted(classes, key=lambda name: (0 if np.isnan(values[name]) else values[name], name.lower()))
    is_ordered = np.isfinite(list(values.values())).all() or order[1].lower() in AFFIRMATIVE
    is_rare = pc.mean(pc.equal(found.dataset.answers[0], order[0])).as_py() < 0.4
    is_about_one = metric and (metric.binary or metric.name == "average_precision")
    return order[0] if is_about_one and is_rare and not is_ordered else order[1]
