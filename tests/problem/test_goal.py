"""What the rules take from a description."""

import pytest
from problem.builders import examples, kaggle, write

from mars_ray.problem.data.goal import named_class, named_metric, named_target, stated_horizon
from mars_ray.problem.data.prepare import needs_scorer


@pytest.mark.parametrize(
    ("goal", "name", "is_built_in"),
    [
        ("Submissions are evaluated on area under the ROC curve.", "roc_auc", True),
        ("Accuracy misleads here. The metric is **F1 score (macro)**.", "macro_f1", True),
        ("Scored by F1, with weighted averaging.", "weighted_f1", True),
        ("Doses are measured by a nurse. We want a low RMSE.", "rmse", True),
        ("Evaluation metric: macro-averaged ROC AUC", "roc_auc", True),
        ("The metric is normalised RMSE.", "normalised rmse", False),
        ("Scored by MAE weighted by each shop's size.", "mae weighted by", False),
        ("Judged on top-5 accuracy.", "top 5 accuracy", False),
        ("Submissions are scored by precision at 10.", "precision at 10", False),
        ("Evaluated by mean average precision.", "mean average_precision", False),
        (
            "Evaluated on RMSE between the logarithm of the price and of yours.",
            "rmse between the logarithm",
            False,
        ),
        ("The metric is pinball loss, which is like MAE.", "pinball loss", False),
        ("Forecasts are scored by MASE.", "MASE", False),
    ],
)
def test_a_named_metric_is_never_taken_for_another(goal, name, is_built_in):
    found = named_metric(goal)
    assert (found.name, bool(found.built_in)) == (name, is_built_in)


@pytest.mark.parametrize(
    "goal", ["Patients were evaluated by a doctor.", "The lathes need high precision.", ""]
)
def test_everyday_words_name_no_metric(goal):
    assert named_metric(goal) is None


def test_a_named_metric_that_does_not_fit_goes_to_a_scorer(look, data):
    kaggle(
        data,
        examples(label=lambda x: ["a;b", "b;c", "a", "c"][int(x * 4)]),
        examples(9, start=101),
        {"y": "a"},
    )
    found = look(goal="Give each row's tags. Scored by micro F1.")
    assert needs_scorer(found, found.guess) and "sets of tags" in found.guess.reason


@pytest.mark.parametrize(
    ("goal", "target"),
    [
        ("Predict the `price` of each house from its `area`.", "price"),
        ("Forecast weekly units sold for every shop.", "units_sold"),
        ("Estimate the sale price, given the area.", "price"),
        ("Predict whether the price rises.", None),
        ("Predict the topic of the text.", None),
        ("Predict price and area.", None),
        ("`price` is the target, and `area` is in acres.", "price"),
        ("An export of May. `shop` says whether they bought.", "shop"),
        ("`shop` says whether it is one, and `area` is in acres.", None),
    ],
)
def test_the_target(goal, target):
    assert named_target(goal, ["price", "area", "units_sold", "shop", "text"]) == target


@pytest.mark.parametrize(
    ("goal", "horizon"),
    [
        ("Sales for the next 8 weeks.", (8, "week")),
        ("We need the coming twelve months.", (12, "month")),
        ("Make a 28-day forecast.", (28, "day")),
        ("Predict 48 hours ahead.", (48, "hour")),
        ("Prices over the next 5 trading days.", (5, "business day")),
        ("Forecast next quarter.", (1, "quarter")),
        ("The data covers the last 8 weeks.", None),
    ],
)
def test_the_horizon(goal, horizon):
    assert stated_horizon(goal) == horizon


@pytest.mark.parametrize(
    ("goal", "settings", "common", "rare", "positive"),
    [
        ("Find the Broken parts.", {}, "Broken", "Working", "Broken"),
        ("Scored by recall of not paid.", {}, "not paid", "paid", "not paid"),
        ("", {}, "Stayed", "Left", "Left"),
        ("Use label 0 for healthy people.", {}, "1", "0", "1"),
        ("The positive class is 0.", {}, "1", "0", "0"),
        ("Detect spam.", {"positive_class": "Ham"}, "ham", "spam", "ham"),
    ],
)
def test_the_positive_class_is_named_at_the_start(
    make, attempt, data, goal, settings, common, rare, positive
):
    write(data / "t.csv", examples(label=lambda x: rare if x > 0.8 else common))
    task = make(target="y", metric="recall", goal=goal, **settings)
    assert f"The positive class is {positive!r}" in task.facts.measured
    assert attempt(task, lambda row: positive).score == 1


@pytest.mark.parametrize(
    ("goal", "metric"),
    [("How many calls come in?", "rmse"), ("A regression.", "rmse"), ("Which shelf?", "accuracy")],
)
def test_whole_numbers_are_counts_where_the_description_says_so(look, data, goal, metric):
    write(data / "t.csv", examples(label=lambda x: int(x * 6)))
    assert look(target="y", goal=goal).guess.metric == metric


@pytest.mark.parametrize(
    ("goal", "built_in"),
    [
        ("Metric: AUC (PR).", "average_precision"),
        ("Optimise for sensitivity.", "recall"),
        ("Metric: MAE on log1p(y).", None),
        ("Scored by specificity.", None),
        ("We care about recall at 90% precision.", None),
        ("Entries are ranked by Brier skill score.", None),
    ],
)
def test_a_variant_of_a_metric_is_not_taken_for_it(goal, built_in):
    found = named_metric(goal).built_in
    assert (found and found.name) == built_in


def test_a_class_that_is_denied_names_the_other():
    assert named_class("Give the probability that it is not legit.", ["fraud", "legit"]) == "fraud"
    assert named_class("Predict whether a customer churned.", ["Churned", "Stayed"]) == "Churned"
