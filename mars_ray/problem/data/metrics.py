"""The built-in metrics.

Each takes a matrix of row weights and gives one score per row of it, so a whole jackknife is a few
matrix products. scikit-learn takes a second to import and a millisecond a call; the tests hold these to it.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mars_ray.problem.data.read.cells import Array

Function = Callable[[Array, Array, Array], Any]  # truth (n,), prediction (n,), weights (b, n) -> (b,)
EPSILON = 1e-15
OTHER_METRICS = (  # common metrics that are not built in, so their names are not typos
    r"^(w?rmsse|[wn]r?m[sa]p?e|wape|mase|rmspe|rr?m?ae|rrmse|mda?pe|maape|wmape|cvrmse|m?ap(@?(k|\d+))?|mrr|n?dcg(@?\w+)?"
    r"|f(0\.?5|[2-9]|beta)|pauc|m?iou|dice|crps|bleu|rouge\S*|[wc]er|mean.?average.?precision)$"
)


@dataclass(frozen=True)
class Metric:
    name: str
    needs: Literal["number", "label", "probability"]
    higher_is_better: bool
    function: Function
    aliases: tuple[str, ...] = ()
    binary: bool = False  # only for two classes

    @property
    def takes_logarithms(self) -> bool:
        return self.name in ("rmsle", "msle")

    def __call__(self, truth: Array, prediction: Array, weights: Array, exclusive: bool = False) -> Array:
        """The mean over columns. `exclusive` says that the columns are the classes of one target."""
        with np.errstate(all="ignore"):
            if exclusive and self.name == "log_loss":
                chances = np.clip(prediction, EPSILON, 1)
                return _mean(-np.log((chances * truth).sum(1) / chances.sum(1)), weights)
            if self.name == "exact_match":
                return _mean((truth == prediction).all(1).astype(float), weights)
            scores = np.array(
                [self.function(y, p, weights) for y, p in zip(truth.T, prediction.T, strict=True)]
            )
            # A rare class may be absent from these rows, which leaves its AUC undefined.
            defined = ~np.isnan(scores) | (self.needs != "probability")
            return np.asarray(np.where(defined, scores, 0).sum(0) / defined.sum(0))


def _mean(values: Array, weights: Array) -> Array:
    return np.asarray(weights @ values / weights.sum(1))


def _ratio(top: Array, bottom: Array) -> Array:
    return np.where(bottom != 0, top / bottom, 0)


def _totals(keys: Array, weights: Array, size: int) -> Array:
    """The weight of each key, for each row of weights."""
    return np.array([np.bincount(keys, row, size) for row in weights], dtype=float)


def _r2(y: Array, p: Array, w: Array) -> Any:
    centred = y - y.mean()
    return 1 - _mean((y - p) ** 2, w) / (_mean(centred**2, w) - _mean(centred, w) ** 2)


def _pearson(y: Array, p: Array, w: Array) -> Any:
    if np.ptp(p) == 0:
        return np.zeros(len(w))
    y, p = y - y.mean(), p - p.mean()
    mean_y, mean_p = _mean(y, w), _mean(p, w)
    spread = np.sqrt((_mean(y * y, w) - mean_y**2) * (_mean(p * p, w) - mean_p**2))
    return _ratio(_mean(y * p, w) - mean_y * mean_p, spread)


def ranks(values: Array) -> Array:
    """Return ranks from 1, with the mean rank for ties."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[inverse])


def _median_error(y: Array, p: Array, w: Array) -> Any:
    errors = abs(y - p)
    order = np.argsort(errors)
    reached = w[:, order].cumsum(1)
    half = reached[:, -1:] / 2
    return (errors[order][(reached >= half).argmax(1)] + errors[order][(reached > half).argmax(1)]) / 2


def _log_loss(y: Array, p: Array, w: Array) -> Any:
    return _mean(-np.log(np.clip(np.where(y == 1, p, 1 - p), EPSILON, 1)), w)


def _by_threshold(y: Array, p: Array, w: Array) -> tuple[Array, Array]:
    """The weight of positives and of negatives at each distinct prediction, highest first."""
    levels, level = np.unique(-p, return_inverse=True)
    both = _totals(2 * level + (y == 1), w, 2 * len(levels))
    return both[:, 1::2], both[:, ::2]


def _roc_auc(y: Array, p: Array, w: Array) -> Any:
    positives, negatives = _by_threshold(y, p, w)
    return (negatives * (positives.cumsum(1) - positives / 2)).sum(1) / (positives.sum(1) * negatives.sum(1))


def _average_precision(y: Array, p: Array, w: Array) -> Any:
    positives, negatives = _by_threshold(y, p, w)
    return (positives * _ratio(positives.cumsum(1), (positives + negatives).cumsum(1))).sum(
        1
    ) / positives.sum(1)


def _of_counts(formula: Callable[[Array, Array, Array], Any]) -> Function:
    """A metric of class numbers, from each class's weight of hits, true rows and predicted rows."""

    def function(y: Array, p: Array, w: Array) -> Any:
        size = max(2, y.max() + 1, p.max() + 1)
        return formula(_totals(y[y == p], w[:, y == p], size), _totals(y, w, size), _totals(p, w, size))

    return function


def _f1s(hits: Array, true: Array, predicted: Array) -> Array:
    return _ratio(2 * hits, true + predicted)


def _macro_f1(hits: Array, true: Array, predicted: Array) -> Any:
    return _f1s(hits, true, predicted).sum(1) / (true + predicted > 0).sum(1)


def _weighted_f1(hits: Array, true: Array, predicted: Array) -> Any:
    return (_f1s(hits, true, predicted) * true).sum(1) / true.sum(1)


def _balanced_accuracy(hits: Array, true: Array, predicted: Array) -> Any:
    return _ratio(hits, true).sum(1) / (true > 0).sum(1)


def _mcc(hits: Array, true: Array, predicted: Array) -> Any:
    total = true.sum(1)
    spread = np.sqrt((total**2 - (predicted**2).sum(1)) * (total**2 - (true**2).sum(1)))
    return _ratio(hits.sum(1) * total - (true * predicted).sum(1), spread)


def _kappa(hits: Array, true: Array, predicted: Array) -> Any:
    total, chance = true.sum(1), (true * predicted).sum(1)
    return _ratio(hits.sum(1) * total - chance, total**2 - chance)


def _quadratic_kappa(y: Array, p: Array, w: Array) -> Any:
    y, p = y.astype(float), p.astype(float)
    chance = _mean(y * y + p * p, w) - 2 * _mean(y, w) * _mean(p, w)
    return _ratio(chance - _mean((y - p) ** 2, w), chance)


def _accuracy(y: Array, p: Array, w: Array) -> Any:
    return _mean((y == p).astype(float), w)


def _squared(y: Array, p: Array, w: Array) -> Any:
    return _mean((y - p) ** 2, w)


# fmt: off
METRICS: Mapping[str, Metric] = {metric.name: metric for metric in (
    Metric("rmse", "number", False, lambda y, p, w: _squared(y, p, w) ** 0.5,
           ("root mean squared error", "root mean square error", "mcrmse")),
    Metric("mse", "number", False, _squared, ("mean squared error", "mean square error")),
    Metric("rmsle", "number", False, lambda y, p, w: _squared(np.log1p(y), np.log1p(p), w) ** 0.5,
           ("root mean squared logarithmic error", "root mean squared log error",
            "root mean square logarithmic error", "root mean square log error")),
    Metric("msle", "number", False, lambda y, p, w: _squared(np.log1p(y), np.log1p(p), w),
           ("mean squared logarithmic error", "mean squared log error")),
    Metric("mae", "number", False, lambda y, p, w: _mean(abs(y - p), w), ("mean absolute error",)),
    Metric("median_ae", "number", False, _median_error, ("median absolute error",)),
    Metric("mape", "number", False, lambda y, p, w: _mean(abs(y - p) / np.maximum(abs(y), 2.0**-52), w),
           ("mean absolute percentage error",)),
    Metric("smape", "number", False, lambda y, p, w: _mean(_ratio(2 * abs(y - p), abs(y) + abs(p)), w),
           ("symmetric mean absolute percentage error",)),
    Metric("r2", "number", True, _r2, ("r squared", "coefficient of determination")),
    Metric("pearson", "number", True, _pearson, ("pearson correlation",)),
    Metric("spearman", "number", True, lambda y, p, w: _pearson(ranks(y), ranks(p), w),
           ("spearman correlation", "rank correlation")),
    Metric("log_loss", "probability", False, _log_loss,
           ("logarithmic loss", "cross entropy", "multi class log loss", "multi class logarithmic loss",
            "binary cross entropy", "mlogloss")),
    Metric("roc_auc", "probability", True, _roc_auc,
           ("auc", "auroc", "auc roc", "area under the roc curve", "area under the curve",
            "area under the receiver operating characteristic", "mean column wise roc auc")),
    Metric("gini", "probability", True, lambda y, p, w: 2 * _roc_auc(y, p, w) - 1, ("normalized gini",)),
    Metric("average_precision", "probability", True, _average_precision,
           ("pr auc", "auc pr", "auprc", "area under the precision recall curve")),
    Metric("brier", "probability", False, _squared),
    Metric("accuracy", "label", True, _accuracy, ("categorization accuracy",)),
    Metric("exact_match", "label", True, _accuracy, ("subset accuracy", "exact match ratio")),
    Metric("balanced_accuracy", "label", True, _of_counts(_balanced_accuracy)),
    Metric("f1", "label", True, _of_counts(lambda *counts: _f1s(*counts)[:, 1]), ("binary f1",), True),
    Metric("macro_f1", "label", True, _of_counts(_macro_f1), ("f1 macro", "macro averaged f1")),
    Metric("weighted_f1", "label", True, _of_counts(_weighted_f1), ("f1 weighted", "weighted averaged f1")),
    Metric("micro_f1", "label", True, _accuracy, ("f1 micro", "micro averaged f1")),
    Metric("precision", "label", True, _of_counts(lambda hits, _, predicted: _ratio(hits, predicted)[:, 1]), (), True),
    Metric("recall", "label", True, _of_counts(lambda hits, true, _: _ratio(hits, true)[:, 1]),
           ("sensitivity",), True),
    Metric("mcc", "label", True, _of_counts(_mcc), ("matthews correlation coefficient", "matthews corrcoef")),
    Metric("kappa", "label", True, _of_counts(_kappa), ("cohen kappa", "cohen's kappa")),
    Metric("quadratic_kappa", "label", True, _quadratic_kappa, ("qwk", "quadratic weighted kappa")),
)}


# fmt: on


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower().replace("²", "2")).removesuffix("score")


_BY_ALIAS = {_bare(alias): metric for metric in METRICS.values() for alias in (metric.name, *metric.aliases)}


def find_metric(name: str) -> Metric | None:
    return _BY_ALIAS.get(_bare(name))


def nearest_metric(name: str) -> str | None:
    """Return the built-in metric of which a name seems to be a misspelling."""
    if find_metric(name) or re.search(OTHER_METRICS, name.lower()):
        return None
    near = [alias for alias in _BY_ALIAS if sorted(alias) == sorted(_bare(name))]
    if not near and not any(mentions(name)):  # weighted_rmse is not a typo
        near = difflib.get_close_matches(_bare(name), _BY_ALIAS, 1, 0.75)
    return _BY_ALIAS[near[0]].name if near else None


def mentions(text: str) -> Iterator[tuple[str, Metric, str]]:
    """Yield each metric that a text names, between the words before and after it. The longest phrase wins."""
    tokens = re.findall(r"[a-z0-9]+", text.lower().replace("²", "2").replace("@", " at "))
    tokens = [token for token in tokens if token != "score"]
    start = 0
    while start < len(tokens):
        for end in range(min(len(tokens), start + 7), start, -1):
            if metric := _BY_ALIAS.get("".join(tokens[start:end])):
                yield " ".join(tokens[max(0, start - 9) : start]), metric, " ".join(tokens[end : end + 30])
                break
        start = end
