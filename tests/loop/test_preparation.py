"""The model's review of a task, and the scorer that it writes."""

import json

import pytest
from author import Author, TwoSteps
from harness import assert_whole, result
from scripted import search

from mars_ray.errors import InputError
from mars_ray.solution.blocks import Write, render

SCORER = """\
import csv

answers, given = ([float(row["y"]) for row in csv.DictReader(open(name))] for name in ("answers.csv", "submission.csv"))
print({sign}max(abs(a - b) for a, b in zip(answers, given)))
"""


class Preparer(Author):
    """Its first scorer has the wrong sign."""

    def decide(self, user):
        return json.dumps(
            {"metric": "worst_error", "higher_is_better": False, "prediction": "number", "split": "random"}
        )

    def scorer(self, user):
        return render(Write("score.py", SCORER.format(sign="" if "It was refused" in user else "-")))

    def slope(self):
        return 2


def test_the_model_writes_a_scorer_and_it_is_checked(data, run_dir):
    search(author := Preparer(), data, run_dir, "budget.nodes=1")
    state = assert_whole(run_dir)
    assert state.task.metric == "worst_error" and 1 < state.best.score < 4
    assert len(author.asked("scorer")) == 2


def test_the_model_may_refuse_the_rules_reading(data, run_dir):
    author = Author()
    author.decide = lambda user: Author.decide(author, user).replace('script":false', 'script":true')
    author.splitter = lambda user: "UNCLEAR: Which y?"
    with pytest.raises(InputError, match="Which y"):
        search(author, data, run_dir)


def test_a_perfect_score_ends_a_long_search(tmp_path, run_dir):
    class Exact(TwoSteps):
        def slope(self):
            return 2

    (data := tmp_path / "exact.csv").write_text(
        "id,x,y\n" + "".join(f"{n},{n},{2 * n}\n" for n in range(7000))
    )
    more = (
        "task.target=y",
        "task.metric=rmse",
        "budget.time=24h",
        "search.max_in_flight=1",
        "search.modular=false",
    )
    search(Exact(), data, run_dir, *more)
    state = assert_whole(run_dir)
    assert (state.stopped.reason, state.best.score, len(state.nodes)) == ("useless", 0, 1)
    assert "Node 1 has a perfect score" in state.stopped.detail
    warnings = result(run_dir)["warnings"]
    assert "task.exclude=x" in warnings[0] and "all but perfect" in warnings[1]
    kinds = [
        json.loads(line).get("text", line) for line in (run_dir / "journal.jsonl").read_text().splitlines()
    ]
    assert kinds.index(warnings[0]) < next(n for n, line in enumerate(kinds) if '"role":"decide"' in line)
