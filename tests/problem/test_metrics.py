import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from mars_ray.problem.data.metrics import METRICS, find_metric, mentions, nearest_metric

REFERENCES = {
    "exact_match": reference.accuracy_score,
    "rmse": reference.root_mean_squared_error,
    "mse": reference.mean_squared_error,
    "rmsle": reference.root_mean_squared_log_error,
    "msle": reference.mean_squared_log_error,
    "mae": reference.mean_absolute_error,
    "median_ae": reference.median_absolute_error,
    "mape": reference.mean_absolute_percentage_error,
    "smape": lambda y, p: np.mean(abs(y - p) / ((abs(y) + abs(p)) / 2)),
    "r2": reference.r2_score,
    "pearson": lambda y, p: stats.pearsonr(y, p)[0],
    "spearman": lambda y, p: stats.spearmanr(y, p)[0],
    "log_loss": reference.log_loss,
    "roc_auc": reference.roc_auc_score,
    "gini": lambda y, p: 2 * reference.roc_auc_score(y, p) - 1,
    "average_precision": reference.average_precision_score,
    "brier": reference.brier_score_loss,
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
    "f1": reference.f1_score,
    "macro_f1": lambda y, p: reference.f1_score(y, p, average="macro"),
    "micro_f1": lambda y, p: reference.f1_score(y, p, average="micro"),
    "weighted_f1": lambda y, p: reference.f1_score(y, p, average="weighted"),
    "precision": reference.precision_score,
    "recall": reference.recall_score,
    "mcc": reference.matthews_corrcoef,
    "kappa": reference.cohen_kappa_score,
    "quadratic_kappa": lambda y, p: reference.cohen_kappa_score(y, p, weights="quadratic"),
}


@pytest.mark.parametrize("name", METRICS)
def test_a_weight_counts_as_repeating_the_row_for_scikit_learn(name):
    metric, random = METRICS[name], np.random.default_rng(0)
    if metric.needs == "number":
        truth, guess = random.uniform(1, 9, (2, 80)).round(1)
    elif metric.needs == "probability":
        truth, guess = random.integers(2, size=80).astype(float), random.uniform(0.1, 0.9, 80).round(1)
    else:
        truth, guess = random.integers(2 if metric.binary else 4, size=(2, 80))
    weights = np.vstack([np.ones(80, int), random.integers(3, size=(3, 80))])
    if name == "spearman":  # resamples keep the ranks of the whole
        weights = weights[:1]
    expected = [REFERENCES[name](truth.repeat(row), guess.repeat(row)) for row in weights]
    assert metric(truth[:, None], guess[:, None], weights.astype(float)) == pytest.approx(expected)


def test_multi_class_log_loss_rescales_each_row():
    chances = np.random.default_rng(0).uniform(0.1, 0.9, (30, 3))
    classes = np.arange(30) % 3
    score = METRICS["log_loss"](np.eye(3)[classes], chances, np.ones((1, 30)), exclusive=True)
    assert score == pytest.approx(reference.log_loss(classes, chances / chances.sum(1, keepdims=True)))


def test_aliases_and_phrases():
    assert [find_metric(name).name for name in ("AUC", "LogLoss", "R²", "f1_score", "F1-macro")] == [
        "roc_auc", "log_loss", "r2", "f1", "macro_f1",
    ]  # fmt: skip
    assert find_metric("jaccard") is None
    text = "Root mean squared logarithmic error, not the macro-averaged F1 or balanced accuracy."
    assert [metric.name for _, metric, _ in mentions(text)] == ["rmsle", "macro_f1", "balanced_accuracy"]


def test_a_slip_of_the_pen_is_told_from_another_metric():
    slips = {
        "rsme": "rmse",
        "acuracy": "accuracy",
        "logloos": "log_loss",
        "f1_marco": "macro_f1",
        "auc_rco": "roc_auc",
    }
    assert {slip: nearest_metric(slip) for slip in slips} == slips
    for name in (
        "rmse",
        "wmae",
        "mase",
        "rmspe",
        "map@5",
        "f2",
        "weighted_rmse",
        "pinball",
        "jaccard",
        "dice",
    ):
        assert nearest_metric(name) is None


def test_exact_match_needs_every_target_right():
    truth, guess = np.zeros((4, 4), int), np.eye(4, dtype=int)
    assert [METRICS[name](truth, guess, np.ones((1, 4)))[0] for name in ("exact_match", "accuracy")] == [
        0,
        0.75,
    ]
