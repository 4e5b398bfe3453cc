"""What the targets are, and so which form a prediction takes under a metric."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.labels import class_key
from mars_ray.problem.data.metrics import METRICS, Metric
from mars_ray.problem.data.read.cells import has_fractions, numbers, texts
from mars_ray.problem.data.read.names import listed, words
from mars_ray.problem.data.reproduce import canonical
from mars_ray.problem.data.score.submission import Kind, SubmissionFormat
from mars_ray.problem.facts import Decisions

MAX_CLASSES = 20_000


def distinct_labels(dataset: Dataset) -> pa.Array:
    return pc.unique(pa.concat_arrays([pc.unique(labels) for labels in dataset.answers()]))


def classes_of(dataset: Dataset) -> list[str] | None:
    """In order, with one spelling each (1 and 1.0 are one class). None for numbers and free text."""
    distinct = distinct_labels(dataset)
    if len(distinct) > min(MAX_CLASSES, max(20, 0.8 * len(dataset.labelled))):
        return None
    names = sorted(distinct.to_pylist(), key=lambda name: (len(name), name))
    values = numbers(texts(names))
    if np.isnan(values).any():
        return sorted(names, key=lambda name: (name.lower(), name))
    shortest: dict[str, str] = {}
    for index in np.argsort(values, kind="stable"):
        shortest.setdefault(class_key(names[index]), names[index])
    return list(shortest.values())


def is_categorical(dataset: Dataset) -> bool:
    values = numbers(distinct_labels(dataset))
    if np.isnan(values).mean() > 0.5:
        return True
    if has_fractions(values):
        return False
    is_named = {"label", "class", "category"} & set(words(dataset.recipe.targets[0]))
    most = max(2, len(dataset.labelled) / 5)
    return not dataset.recipe.sources.train or len(values) <= (most if is_named else min(20, most))


def _sample_is_fractional(dataset: Dataset) -> bool:
    sample = dataset.sample
    outputs = [column for column in sample.columns if column not in dataset.recipe.keys] if sample else []
    return bool(sample and has_fractions(numbers(sample.head[outputs[0]])))


def form_for(dataset: Dataset, decisions: Decisions, metric: Metric | None, goal: str) -> SubmissionFormat:
    """ValueError where the metric does not fit the targets."""
    recipe, classes = dataset.recipe, classes_of(dataset)
    outputs, exclusive = recipe.targets, False
    what = f"{decisions.metric} cannot score {listed(recipe.targets, 3)}"
    needs = metric.needs if metric else decisions.prediction or usual_prediction(dataset, classes, goal)
    kind: Kind = needs
    if recipe.per_class:
        if needs == "number" and metric:
            raise ValueError(f"{what}: the submission has one probability per class")
        kind, classes, outputs = "probabilities", list(recipe.per_class), list(recipe.per_class.values())
    elif needs == "number":
        distinct = distinct_labels(dataset)
        values = numbers(distinct)
        if not np.isfinite(values).all():
            odd = distinct.filter(~np.isfinite(values))[:3].to_pylist()
            raise ValueError(f"{what}, which holds values that are not numbers: {listed(odd)}")
        if metric and metric.takes_logarithms and values.min() < 0:
            raise ValueError(f"{what}, which holds negative values")
    elif needs == "label" and not classes:
        if metric and metric.name != "accuracy":
            raise ValueError(f"{what}: nearly every row has a value of its own")
        kind = "other"
    elif needs == "probability" and len(classes or []) != 2:
        if not classes or dataset.sample or len(outputs) > 1:
            raise ValueError(f"{what}: it needs two classes, or one column per class in the submission")
        kind, outputs = "probabilities", classes
    if kind in ("number", "other") or not classes:
        classes = []
    metric = metric and _fitted(metric, classes, len(recipe.targets), what)
    if len(classes) == 2 and decisions.positive_class is not None and kind != "probabilities":
        positive = [name for name in classes if canonical(name) == canonical(decisions.positive_class)]
        if not positive:
            raise ValueError(f"positive_class must be one of {listed(classes)}")
        classes = sorted(classes, key=lambda name: name == positive[0])
    form = SubmissionFormat(
        kind=kind, id_column=recipe.id_column, outputs=outputs, classes=classes, metric=metric and metric.name
    )
    if kind == "probability" and len(outputs) > 1:
        exclusive = bool((form.truth(dataset.answers()).sum(1) == 1).all())
    return form.model_copy(update={"exclusive": exclusive or kind == "probabilities"})


def _fitted(metric: Metric, classes: list[str], targets: int, what: str) -> Metric:
    """The metric to compute for these classes. ValueError where there is none."""
    if metric.binary and len(classes) != 2:
        raise ValueError(f"{what}, which has {len(classes)} classes. Use macro_f1 or weighted_f1")
    if metric.name == "quadratic_kappa" and np.isnan(numbers(texts(classes))).any():
        raise ValueError(f"{what}: its classes are not numbers, so their order is unknown")
    # With several yes-or-no targets, an average of F1 is over the targets, and not over yes and no.
    is_multilabel = targets > 1 and len(classes) == 2
    if (metric.name == "micro_f1" and targets > 1) or (metric.name == "weighted_f1" and is_multilabel):
        raise ValueError(f"{what}: the built-in one takes one target. Name it otherwise, and write a scorer")
    return METRICS["f1"] if metric.name == "macro_f1" and is_multilabel else metric


def usual_prediction(dataset: Dataset, classes: list[str] | None, goal: str) -> Kind:
    if not is_categorical(dataset):
        return "number"
    wants_chances = _sample_is_fractional(dataset) or "probabilit" in goal.lower()
    if classes and wants_chances and (len(classes) == 2 or not dataset.sample):
        return "probability"
    if _sample_is_fractional(dataset):
        return "number"
    # Several words in a cell may be a set of labels, which solutions may combine in new ways.
    return (
        "label" if classes and (len(classes) <= 20 or not any(" " in name for name in classes)) else "other"
    )
