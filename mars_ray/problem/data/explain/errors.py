"""Where an answer errs on the validation rows: its worst slices, and the plot that suits its task."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa

from mars_ray.problem.data.read.cells import Array, is_missing, numbers, random_keys, to_numpy
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.explanation import Confusion, Slice, Slices

BINS, CATEGORIES = 5, 12  # of one feature
FEWEST_ROWS, WORST = 20, 6  # in a slice; slices shown
CLASSES, POINTS = 12, 400  # in a confusion matrix; in a residual plot
Binned = tuple[Array, list[str]]  # each row's bin or -1, and each bin's rule


def binned(cells: pa.Array) -> Binned:
    """Divide rows by a feature: ranges of its numbers or dates, or its commonest values, and its blanks."""
    blank, encoded = is_missing(cells), cells.dictionary_encode()
    values = numbers(cells) if len(encoded.dictionary) > CATEGORIES else None
    if values is not None and np.isnan(values[~blank]).any():
        try:
            values = times(cells, "")
        except ValueError:
            values = None
    if values is None or blank.all():
        own = to_numpy(encoded.indices)
        common = np.argsort(-np.bincount(own, ~blank), kind="stable")[:CATEGORIES]
        places = np.full(len(encoded.dictionary), -1)
        places[common] = np.arange(len(common))
        bins, rules = places[own], [f"is {encoded.dictionary[code].as_py()[:40]}" for code in common.tolist()]
    else:
        edges = np.unique(np.quantile(values[~blank], np.arange(1, BINS) / BINS, method="lower"))
        bins, rules = np.searchsorted(edges, values), []
        for number in range(len(edges) + 1):
            rows = np.flatnonzero((bins == number) & ~blank)
            low = high = ""
            if len(rows):
                low = cells[int(rows[values[rows].argmin()])].as_py()
                high = cells[int(rows[values[rows].argmax()])].as_py()
            rules.append(f"is {low}" if low == high else f"is from {low} to {high}")
    return np.where(blank, len(rules), bins), [*rules, "is blank"]


def by_influence(features: Mapping[str, Binned], values: Array) -> list[str]:
    """Order features by how much of the predictions' variance their bins explain."""
    if values.dtype == object:
        return list(features)
    first = values[:, 0] - values[:, 0].mean()

    def explained(name: str) -> float:
        bins = features[name][0] + 1
        return float((np.bincount(bins, first) ** 2 / np.maximum(1, np.bincount(bins))).sum())

    return sorted(features, key=explained, reverse=True)


def slices(
    form: SubmissionFormat, truth: Array, values: Array, features: Mapping[str, Binned], units: Array | None
) -> Slices:
    """Return the bins whose mean error is above the rest's beyond chance, one for each feature at most."""
    name, errors = _row_errors(form, truth, values)
    tests = sum(len(rules) for _, rules in features.values())
    threshold, worst = NormalDist().inv_cdf(1 - 0.05 / max(1, tests)), []
    units = np.arange(len(errors)) if units is None else np.unique(units, return_inverse=True)[1]
    excess = errors - errors.mean()
    for feature, (bins, rules) in features.items():
        found = []
        for number, rule in enumerate(rules):
            rows = bins == number
            if not FEWEST_ROWS <= (count := int(rows.sum())) <= len(rows) - FEWEST_ROWS:
                continue
            mean = errors[rows].mean()
            # Rows of one unit err together, so the spread is that of the units' sums.
            sums = np.bincount(units[rows], errors[rows] - mean)
            spread = max(np.sqrt((sums**2).sum()), excess.std() * count**0.5)
            if excess[rows].sum() > threshold * spread > 0:
                found.append(Slice(rule=f"{feature} {rule}", rows=count, error=mean))
        worst += sorted(found, key=lambda each: -each.error)[:1]
    return Slices(
        error_name=name, overall=errors.mean(), worst=sorted(worst, key=lambda each: -each.error)[:WORST]
    )


def _row_errors(form: SubmissionFormat, truth: Array, values: Array) -> tuple[str, Array]:
    if not form.exclusive:  # of several targets, the first, as in the plots
        truth, values = truth[:, :1], values[:, :1]
    if not form.numeric:
        return "error rate", (truth != values).mean(1)
    if form.kind != "number":
        return "Brier score", ((truth - values) ** 2).sum(1) / (1 + form.exclusive)
    if form.built_in and form.built_in.takes_logarithms:
        return "mean absolute error of the logarithm", abs(np.log1p(truth) - np.log1p(values)).mean(1)
    return "mean absolute error", abs(truth - values).mean(1)


def plots(form: SubmissionFormat, truth: Array, values: Array) -> dict[str, Any]:
    """Return the fields of an Explanation that suit this kind of prediction. Of several targets, the first's."""
    if form.kind == "number":
        rows = np.argsort(random_keys(len(truth), 0))[:POINTS]
        return {"residuals": np.column_stack([values[rows, 0], truth[rows, 0] - values[rows, 0]]).tolist()}
    if form.kind == "label":
        return {"confusion": _confusion(form.classes, truth[:, 0], values[:, 0])}
    if form.kind == "other":
        return {}
    if form.exclusive:
        actual, chosen = truth.argmax(1), values.argmax(1)
        confusion = _confusion(form.classes or form.outputs, actual, chosen)
        return {
            "confusion": confusion,
            "calibrated": "the likeliest class",
            "calibration": _calibration(values.max(1), actual == chosen),
        }
    classes = form.classes if len(form.classes) == 2 else ["no", "yes"]
    confusion = _confusion(classes, truth[:, 0] > 0.5, values[:, 0] >= 0.5)
    return {
        "confusion": confusion,
        "calibrated": f"class {confusion.classes[-1]}",
        "calibration": _calibration(values[:, 0], truth[:, 0]),
    }


def _confusion(classes: list[str], actual: Array, chosen: Array) -> Confusion:
    """Count true against predicted classes. Beyond the commonest, they count as one."""
    actual, chosen = actual.astype(int), chosen.astype(int)
    shown = np.sort(np.argsort(-np.bincount(actual, minlength=len(classes)), kind="stable")[:CLASSES])
    names = [classes[number][:40] for number in shown]
    if len(classes) > CLASSES:
        names.append("(others)")
    places = np.full(len(classes), len(shown))
    places[shown] = np.arange(len(shown))
    counts = np.bincount(places[actual] * len(names) + places[chosen], minlength=len(names) ** 2)
    return Confusion(classes=names, counts=counts.reshape(len(names), -1).tolist())


def _calibration(probabilities: Array, outcomes: Array) -> list[tuple[float, float, int]]:
    """Return each bin's mean probability, mean outcome and size. Bins are quantiles, to suit a rare class too."""
    count = int(np.clip(len(outcomes) // 30, 2, 10))
    bins = np.searchsorted(np.quantile(probabilities, np.arange(1, count) / count), probabilities)
    parts = [bins == number for number in np.unique(bins)]
    return [(probabilities[rows].mean(), outcomes[rows].mean(), int(rows.sum())) for rows in parts]
