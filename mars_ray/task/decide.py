"""Turning decisions into a form of prediction, and guessing the decisions by rule."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.settings import Split
from mars_ray.task.combine import canonical
from mars_ray.task.dataset import Dataset
from mars_ray.task.dialect import all_match, present
from mars_ray.task.facts import Decisions
from mars_ray.task.files import words
from mars_ray.task.form import Form, Kind
from mars_ray.task.metrics import METRICS, Metric, named_in
from mars_ray.task.recipe import listed
from mars_ray.task.split import looks_like_dates, times
from mars_ray.task.tables import Array, numbers, positions, texts

MAX_CLASSES = 20_000
TIME_WORDS = {
    "date",
    "time",
    "timestamp",
    "datetime",
    "year",
    "month",
    "week",
    "day",
    "period",
    "step",
    "era",
}
GROUP_WORDS = {"group", "speaker", "patient", "subject", "participant"}
UNSEEN = r"\b(not (in|appear|among)|unseen|new|different|other|never|disjoint|no overlap)\b"


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+|\n\s*\n", text)


def _has_fractions(values: Array) -> bool:
    return bool((values > np.floor(values)).any())


def _distinct(dataset: Dataset) -> pa.Array:
    return pc.unique(pa.concat_arrays([pc.unique(dataset.labels(name)) for name in dataset.targets]))


def classes_of(dataset: Dataset) -> list[str] | None:
    """In order, with one spelling each (1 and 1.0 are one class). None for numbers and free text."""
    distinct = _distinct(dataset)
    if len(distinct) > min(MAX_CLASSES, max(20, 0.8 * len(dataset.labelled))):
        return None
    names = sorted(distinct.to_pylist(), key=lambda name: (len(name), name))
    values = numbers(texts(names))
    if np.isnan(values).any():
        return sorted(names, key=lambda name: (name.lower(), name))
    return [names[index] for index in np.unique(values, return_index=True)[1]]


def _is_categorical(dataset: Dataset) -> bool:
    values = numbers(_distinct(dataset))
    if np.isnan(values).mean() > 0.5:
        return True
    if _has_fractions(values):
        return False
    is_named = {"label", "class", "category"} & set(words(dataset.recipe.targets[0]))
    most = max(2, len(dataset.labelled) / 5)
    return not dataset.recipe.sources.train or len(values) <= (most if is_named else min(20, most))


def _sample_is_fractional(dataset: Dataset) -> bool:
    sample = dataset.sample
    outputs = [column for column in sample.columns if column not in dataset.recipe.keys] if sample else []
    return bool(sample and _has_fractions(numbers(sample.head[outputs[0]])))


def form_for(dataset: Dataset, decisions: Decisions, metric: Metric | None, goal: str) -> Form:
    """ValueError where the metric does not fit the targets."""
    recipe, classes = dataset.recipe, classes_of(dataset)
    outputs, exclusive = recipe.targets, False
    what = f"{decisions.metric} cannot score {listed(recipe.targets, 3)}"
    needs = metric.needs if metric else decisions.prediction or _usual_prediction(dataset, classes, goal)
    kind: Kind = needs
    if recipe.per_class:
        if needs == "number" and metric:
            raise ValueError(f"{what}: the submission has one probability per class")
        kind, classes, outputs = "probabilities", list(recipe.per_class), list(recipe.per_class.values())
    elif needs == "number":
        distinct = _distinct(dataset)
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
    if metric and metric.binary and len(classes) != 2:
        raise ValueError(f"{what}, which has {len(classes)} classes. Use macro_f1 or weighted_f1")
    if metric and metric.name == "micro_f1" and len(recipe.targets) > 1:
        raise ValueError(f"{what}: the built-in one takes one target. Name it otherwise, and write a scorer")
    if metric and metric.name == "quadratic_kappa" and np.isnan(numbers(texts(classes))).any():
        raise ValueError(f"{what}: its classes are not numbers, so their order is unknown")
    if len(classes) == 2 and decisions.positive_class is not None and kind != "probabilities":
        positive = [name for name in classes if canonical(name) == canonical(decisions.positive_class)]
        if not positive:
            raise ValueError(f"positive_class must be one of {listed(classes)}")
        classes = sorted(classes, key=lambda name: name == positive[0])
    form = Form(
        kind=kind, id_column=recipe.id_column, outputs=outputs, classes=classes, metric=metric and metric.name
    )
    if kind == "probability" and len(outputs) > 1:
        exclusive = bool((form.truth([dataset.labels(name) for name in recipe.targets]).sum(1) == 1).all())
    return form.model_copy(update={"exclusive": exclusive or kind == "probabilities"})


def _usual_prediction(dataset: Dataset, classes: list[str] | None, goal: str) -> Kind:
    if not _is_categorical(dataset):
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


def named_metrics(goal: str) -> list[Metric]:
    """Those in a sentence about scoring come first. Everyday words count only there."""
    about = [
        s for s in sentences(goal) if re.search(r"metric|measure|evaluat|judged|scor|(min|max)imi", s, re.I)
    ]
    elsewhere = [metric for metric in named_in(goal) if metric.name not in ("precision", "recall", "gini")]
    return [metric for sentence in about for metric in named_in(sentence)] + elsewhere


def guess(dataset: Dataset, goal: str, with_split: bool) -> Decisions:
    classes = classes_of(dataset)
    usual = _usual_prediction(dataset, classes, goal)
    name = {"number": "rmse", "probability": "roc_auc" if len(classes or []) == 2 else "log_loss"}.get(usual)
    fallback = METRICS["log_loss" if dataset.recipe.per_class else name or "accuracy"]
    named = [
        METRICS["macro_f1"] if m.name == "f1" and len(classes or []) > 2 else m for m in named_metrics(goal)
    ]
    split, column, why = _guess_split(dataset, goal) if with_split else (None, None, "task.split is set.")
    if not _is_categorical(dataset) and len(_distinct(dataset)) > len(dataset.labelled) / 5:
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


def time_columns(dataset: Dataset) -> list[str]:
    head = dataset.train.head
    columns = [column for column in dataset.train.columns if column not in dataset.targets]
    dated = [column for column in columns if looks_like_dates(head[column])]
    named = [column for column in columns if TIME_WORDS & set(words(column)) and column not in dated]
    return (dated + [column for column in named if all_match(present(head[column]), r"^[\d.]+$")])[:10]


def _guess_split(dataset: Dataset, goal: str) -> tuple[Split | None, str | None, str]:
    test, train = dataset.test or dataset.sample, dataset.train
    candidates = time_columns(dataset)
    for column in candidates:
        if test and column in test.columns:
            try:
                moments = times(pa.concat_arrays([train.column(column), test.column(column)]), column)
            except ValueError:
                continue
            before, after = (
                part[~np.isnan(part)] for part in (moments[dataset.labelled], moments[dataset.size :])
            )
            if len(before) and len(after) and np.ptp(before):
                edge = np.quantile(before, 0.99)
                if (after >= edge).mean() >= 0.95 and after.max() > before.max():
                    return "time", column, f"The test rows come after the training rows in {column!r}."
    if candidates and not test and re.search(r"forecast|future|time series|\blater\b", goal, re.I):
        return "time", candidates[0], "The description asks for a forecast."
    if groups := unseen_groups(dataset):
        return "group", groups[0], f"The test rows have other values of {groups[0]!r} than the training rows."
    if group := _named_group(dataset, goal):
        return "group", group, f"New rows are taken to come from other groups of {group!r}."
    return None, None, "Nothing suggests that the test rows differ from the training rows."


def _repeats(cells: pa.Array) -> bool:
    counts = pc.value_counts(cells).field("counts").to_numpy()
    return len(counts) >= 2 and (counts == 1).sum() < len(cells) / 2


def unseen_groups(dataset: Dataset) -> list[str]:
    """Columns whose test values are new, though a random row would repeat a known one. Coarsest first."""
    if not (test := dataset.test):
        return []
    found: list[tuple[bool, int, str]] = []
    for column in dataset.features:
        if pc.is_in(first := test.head[column][:100], dataset.train.head[column]).true_count > len(first) / 2:
            continue
        ours, theirs = dataset.train.head[column], present(test.head[column])
        is_name = (
            len(theirs)
            and all_match(theirs[:100], r"^.{1,64}$")
            and not _has_fractions(numbers(theirs[:100]))
        )
        if is_name and (positions(theirs, ours) < 0).mean() > 0.9 and len(found) < 20:
            ours, theirs = dataset.train.column(column), test.column(column)
            usable = _repeats(ours) and (positions(theirs, ours) < 0).mean() > 0.9
            found.append((not usable, len(pc.unique(ours)), column))
    return [column for unusable, _, column in sorted(found) if not unusable]


def _named_group(dataset: Dataset, goal: str) -> str | None:
    """Where the test data cannot show the groups, go by the description and by the column's name."""
    told = [set(words(s)) for s in sentences(goal) if re.search(UNSEEN, s, re.I) and "test" in s.lower()]
    for column in dataset.train_only if dataset.test_size else dataset.features:
        own = set(words(column)) - {"id"}
        is_told = own and any(all({word, f"{word}s"} & sentence for word in own) for sentence in told)
        if is_told or (own and own <= GROUP_WORDS):
            cells = dataset.train.column(column)
            if _repeats(cells) and (is_told or len(pc.unique(cells)) >= 5):
                return column
    return None
