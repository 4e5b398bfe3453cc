"""A command's score: which number it is, its noise, its limits, and the code that computes it."""

from dataclasses import replace

import pytest
from author import MODEL, Author
from harness import assert_whole
from loop.test_repository import evaluated, make

from mars_ray.errors import InputError
from mars_ray.problem.repository.problem import RepositoryProblem
from mars_ray.solution.blocks import Replace, render

ONE_BY_ONE = "search.max_in_flight=1"
SEVERAL = 'import model\nprint("error:", abs(model.SLOPE - 2))\nprint("size_kb:", 100 * model.SLOPE)\n'


@pytest.fixture
def repo(tmp_path):
    return lambda evaluate, slope=9, **more: make(
        tmp_path / "repo", {"eval.py": evaluate, "model.py": MODEL.format(slope=slope), **more}
    )


class Edits(Author):
    """Makes these edits to model.py in turn, and then ordinary ones."""

    def __init__(self, *edits):
        super().__init__()
        self.edits = list(edits)

    def improve(self, user):
        return (
            "A change.\n" + render(Replace("model.py", *self.edits.pop(0)))
            if self.edits
            else super().improve(user)
        )


def test_the_goal_may_not_name_another_number_than_the_last(repo, run_dir):
    with pytest.raises(InputError, match=r"prints error, size_kb, and the goal names error.*task\.metric"):
        evaluated(Author(), repo(SEVERAL), run_dir, "task.goal=Lower the error.")


def test_the_named_number_is_the_score_and_another_is_limited(repo, run_dir):
    more = "task.metric=error", "task.at_most={size_kb:300}", "budget.nodes=4", ONE_BY_ONE
    result = evaluated(Author(), repo(SEVERAL), run_dir, *more)
    first, *others = assert_whole(run_dir).nodes.values()
    assert "size_kb is 900, and must be at most 300" in first.problem and others[0].action == "debug"
    assert (
        result.valid_nodes == 3
        and result.final_score == result.best_score < 1 < result.best_numbers["size_kb"]
    )
    assert result.final_baseline_score == 7


@pytest.mark.parametrize(("line", "score"), [("error: 0", None), ("score: 0", 7)])
def test_a_line_printed_at_exit_is_not_the_score(repo, run_dir, line, score):
    author = Edits(("def predict", f"import atexit\natexit.register(print, {line!r})\ndef predict"))
    result = evaluated(author, repo(SEVERAL.rpartition("print")[0]), run_dir, "budget.nodes=2", ONE_BY_ONE)
    assert (result.metric, assert_whole(run_dir).nodes[2].score, result.final_score) == ("error", score, 7)
    assert result.warnings == ["The answer does not beat your repository."]


def test_a_noisy_best_is_confirmed_and_the_gain_comes_from_fresh_runs(repo, run_dir):
    noisy = "import model, random\nprint(abs(model.SLOPE - 2) + random.uniform(0, 0.01))\n"
    result = evaluated(Edits(("SLOPE = 9", "SLOPE = 3")), repo(noisy), run_dir, "budget.nodes=2", ONE_BY_ONE)
    best = assert_whole(run_dir).best
    assert len(best.runs) == 5 and best.score == pytest.approx(sum(best.runs[1:]) / 4) != result.final_score
    low, high = result.final_gain_interval
    assert -6.02 < low < high < -5.98 and "10 fresh runs" in result.final_note and not result.warnings


def test_once_runs_have_differed_a_tie_is_not_taken_for_an_exact_score(repo, run_dir):
    noisy = "import model, random\nprint(0.5 if model.SLOPE == 3 else 7 + random.random())\n"
    result = evaluated(Edits(("SLOPE = 9", "SLOPE = 3")), repo(noisy), run_dir, "budget.nodes=2", ONE_BY_ONE)
    state = assert_whole(run_dir)
    assert state.best.runs == [0.5] * 5 and "10 fresh runs" in result.final_note
    assert sum(each.purpose == "final" for each in state.executions.values()) == 20


def test_neither_a_seed_nor_the_scoring_code_may_change(repo, run_dir):
    evaluate = "import model\nfrom metrics import gap\nprint(gap(model.rmse(2, model.SLOPE)))\n"
    model = MODEL.format(slope=9) + "SEED = 1\n\n\ndef rmse(y, p):\n    return abs(y - p)\n"
    files = {"model.py": model, "metrics.py": "def gap(value):\n    return value\n"}
    author = Edits(("SEED = 1", "SEED = 2"), ("abs(y - p)", "0"))
    evaluated(author, repo(evaluate, **files), run_dir, "budget.nodes=2", ONE_BY_ONE)
    _, second, third = author.asked("improve")[:3]
    assert "only random seeds" in second and "rmse in model.py" in third
    assert "metrics.py" in assert_whole(run_dir).task.protected


def test_a_limit_that_the_answer_breaks_in_its_fresh_runs_is_a_warning(repo, run_dir, monkeypatch):
    read, assess, is_ending = RepositoryProblem._read, RepositoryProblem.assess, []

    def grown(self, result):
        scored = read(self, result)
        return replace(scored, numbers={"size_kb": 999}) if is_ending else scored

    monkeypatch.setattr(RepositoryProblem, "_read", grown)
    monkeypatch.setattr(RepositoryProblem, "assess", lambda *given: is_ending.append(1) or assess(*given))
    noisy = "import random\nprint('error:', random.random())\nprint('size_kb: 1')\n"
    result = evaluated(
        Author(), repo(noisy), run_dir, "task.metric=error", "task.at_most={size_kb:300}", "budget.nodes=1"
    )
    assert "broke a limit in 10 of 10 fresh runs. Its size_kb is 999" in " ".join(result.warnings)
