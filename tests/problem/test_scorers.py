"""Scorers, as scripted text, through the real sandbox."""

import pytest
from problem.builders import examples, kaggle, put, stored, threshold

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.problem.data.score.submission import BadSubmission

TRAIN, TEST = examples(), examples(20, start=101)
OWN_METRIC = {"metric": "share wrong", "higher_is_better": False}
SCORER = """
import csv
truth, guess = ([row["y"] for row in csv.DictReader(open(name))] for name in ("answers.csv", "submission.csv"))
print(sum(a != b for a, b in zip(truth, guess)) / len(truth))
"""


def test_a_scorer_script_scores_and_blends(make, attempt, data, tmp_path):
    kaggle(data, examples(300, start=200), TEST)
    task = make(OWN_METRIC, scorer_source=SCORER)
    assert attempt(task, threshold).score == 0 < task.facts.baseline

    def wrong_in_third(third):
        return lambda row: threshold(row) ^ (int(row["x"][-2]) % 3 == third)

    nodes = {third: attempt(task, wrong_in_third(third)).predictions for third in range(3)}
    assert task.interval(nodes[0], nodes[1]) is None
    assert task.blend(stored(tmp_path, nodes), bool, tmp_path / "blend.csv").score == 0


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (SCORER.replace("!=", "=="), "lower should be better"),
        ("print(0.5)", "lower should be better"),
        ("print('nan')", "not a finite number"),
        ("import no_such_package", "no_such_package"),
    ],
)
def test_a_scorer_is_checked(make, data, source, reason):
    kaggle(data, TRAIN, TEST)
    with pytest.raises(ScriptRejected, match=reason):
        make(OWN_METRIC, scorer_source=source)


def test_a_scorers_crash_does_not_quote_the_answers(make, attempt, data):
    kaggle(data, TRAIN, TEST)
    task = make(OWN_METRIC, scorer_source=SCORER + "assert guess == truth or len(set(guess)) == 1, truth")
    with pytest.raises(BadSubmission) as caught:
        attempt(task, lambda row: 1 - threshold(row))
    assert str(caught.value) == "the scorer could not score submission.csv (AssertionError)"


def test_the_users_scorer(make, attempt, data, tmp_path):
    kaggle(data, TRAIN, TEST)
    put(tmp_path, {"mistakes.py": SCORER})
    task = make(scorer=tmp_path / "mistakes.py", higher_is_better=False)
    assert (task.facts.metric, attempt(task, lambda row: 1 - threshold(row)).score) == ("mistakes", 1)
    with pytest.raises(InputError, match=r"task\.scorer: .* higher should be better"):
        make(scorer=tmp_path / "mistakes.py", higher_is_better=True)
