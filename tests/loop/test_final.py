"""Two steps, the sealed rows, limits on the model, and predicting new data."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from author import MAIN, MODEL, TwoSteps
from harness import assert_whole, events, mars_ray
from problem.builders import put
from scripted import finish, resume, search

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.errors import InputError
from mars_ray.loop.in_process import InProcess
from mars_ray.problem.data import problem
from mars_ray.solution.blocks import Replace, render

QUICK = "search.max_in_flight=1", "search.modular=false", "memory.k_m=0"
SPY = "print('ids:', *(row['id'] for name in os.listdir('input') for row in csv.DictReader(open(f'input/{name}'))))"


class Either(TwoSteps):
    """Its two solutions err to either side, so they blend."""

    def __init__(self):
        super().__init__()
        self.slopes = [2.4, 1.7]

    def slope(self):
        return self.slopes.pop() if self.slopes else 2


def final_runs(run_dir):
    return sum(event["purpose"] == "final" for event in events(run_dir, "execution_started"))


def test_training_sees_no_row_to_predict_and_predicting_no_label(data, run_dir):
    result = search(TwoSteps(), data, run_dir, "budget.nodes=1", *QUICK)
    assert (
        "predict.py sees ['sample_submission.csv', 'test.csv']" in (run_dir / "nodes/1/log.txt").read_text()
    )
    fit = json.loads((run_dir / "best/model/fit.json").read_text())
    assert (fit["rows"], fit["saw"], result.warnings) == (200, ["train.csv"], [])
    low, high = result.final_interval
    assert low < result.final_score < high < result.final_baseline_score and result.final_gain_interval[1] < 0
    submission = (run_dir / "submission.csv").read_bytes()
    subprocess.run([sys.executable, run_dir / "best/reproduce.py"], check=True)
    assert assert_whole(run_dir) and (run_dir / "best/submission.csv").read_bytes() == submission


def test_nothing_in_the_search_sees_a_sealed_row(data, run_dir):
    class Nosy(TwoSteps):
        def main(self, user):
            return super(TwoSteps, self).main(user)

    result = search(Nosy(extra=SPY), data, run_dir, "budget.nodes=2", "task.folds=3", *QUICK)
    seen = set((run_dir / "nodes/2/log.txt").read_text().split("ids:")[1].split())
    assert len({f"{n:05}" for n in range(200)} - seen) == int(result.final_note.split()[3]) >= 29
    assert "no predict.py" in result.warnings[-1]
    with pytest.raises(InputError, match="holds no model"):
        api.load(run_dir).predict(data)


@pytest.mark.parametrize("more", [(), ("ending.rerun=false",), ("ending.rerun=false", "task.folds=3")])
def test_a_blend_is_assessed_and_predicts_what_it_submitted(data, run_dir, tmp_path, more):
    result = search(Either(), data, run_dir, "budget.nodes=2", *QUICK, *more)
    assert len(result.submission_nodes) == 2 and result.final_score < 1.3
    assert ("as the search trained it" in result.final_note) == bool(more)
    mars_ray("predict", run_dir, data, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == (run_dir / "submission.csv").read_bytes()


def test_a_costly_model_is_not_refitted_for_the_sealed_rows(data, run_dir, monkeypatch):
    monkeypatch.setattr(problem, "CHEAP_SECONDS", 0)
    result = search(TwoSteps(), data, run_dir, "budget.nodes=1", *QUICK)
    assert "as the search trained it" in result.final_note and result.submission_source == "rerun"


def test_the_sealed_rows_are_scored_once_for_an_answer(data, run_dir):
    first = search(author := Either(), data, run_dir, "budget.nodes=1", *QUICK)
    assert finish(run_dir).final_score == first.final_score and final_runs(run_dir) == 1
    second = resume(author, run_dir, "budget.nodes=3")
    assert second.final_score < first.final_score and "scored before" in second.warnings[0]


def test_a_scorer_script_gives_a_final_score_too(data, run_dir, tmp_path):
    scorer = """\
import csv
true, said = ([float(row["y"]) for row in csv.DictReader(open(name))] for name in ("answers.csv", "submission.csv"))
print(sum(abs(a - b) for a, b in zip(true, said)) / len(true))
"""
    put(tmp_path, {"score.py": scorer})
    more = f"task.scorer={tmp_path / 'score.py'}", "task.higher_is_better=false"
    result = search(Either(), data, run_dir, "budget.nodes=1", *QUICK, *more)
    assert (
        0
        < result.final_interval[0]
        < result.final_score
        < result.final_interval[1]
        < result.final_baseline_score
    )


def test_an_answer_that_is_no_better_than_a_constant_says_so(data, run_dir):
    (author := Either()).slopes = [-1]
    assert search(author, data, run_dir, "budget.nodes=1", *QUICK).warnings == [
        "The answer does not beat a constant prediction."
    ]


def test_a_model_over_the_limit_is_repaired_and_a_blend_must_keep_it_too(data, run_dir):
    class Heavy(Either):
        size = 3_000_000

        def debug(self, user):
            return "Save less.\n" + render(Replace("main.py", "bytes(3000000)", "bytes(600000)"))

    result = search(author := Heavy(), data, run_dir, "budget.nodes=3", "task.at_most={model_mb:1}", *QUICK)
    assert "model_mb is 3, and must be at most 1" in author.asked("debug")[0]
    assert (result.valid_nodes, len(result.submission_nodes)) == (2, 1) and 0.6 < result.best_numbers[
        "model_mb"
    ] < 1


def test_a_users_own_predict_py_may_be_a_mere_module(data, run_dir, tmp_path):
    main = MAIN.format(seconds=0, extra="").replace("import model", "import predict as model")
    put(tmp_path / "repo", {"main.py": main, "predict.py": MODEL.format(slope=2)})
    assert (
        search(TwoSteps(), data, run_dir, "budget.nodes=1", f"task.repo={tmp_path / 'repo'}").final_score
        < 1.3
    )


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """A copy of best/, of a run on a table with decimal commas. The run and its data are gone."""
    root = tmp_path_factory.mktemp("shipped")
    put(root / "data", {"t.csv": "id;x;y\n" + "".join(f"{n};{n}.000;{2000 * n},5\n" for n in range(1, 99))})
    (author := Either()).slopes = [2]
    search(author, root / "data", root / "run", "budget.nodes=1", "task.target=y", *QUICK)
    shutil.copytree(root / "run/best", root / "best", symlinks=True)
    shutil.rmtree(root / "run"), shutil.rmtree(root / "data")
    return root / "best"


@pytest.mark.parametrize(
    "content",
    [
        "id;x\n007;1.500\n",
        "Prices\n\n X ;y;ID\n1.500,0;;007\n;;\n",
        "id,x\n007,1500\n",
        "id\tx\r\n007\t1500.0\r\n",
    ],
)
def test_new_rows_are_read_as_the_training_rows_were(shipped, tmp_path, content):
    put(tmp_path, {"new.csv": content.replace("Prices\n", "Prices;;\n")})
    subprocess.run([sys.executable, shipped / "deploy", "new.csv", "out.csv"], cwd=tmp_path, check=True)
    assert (tmp_path / "out.csv").read_text() == "id,y\n007,3000\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,z\n1,2\n", "lacks columns that the model needs: 'x'"),
        ("id,x\n1,far\n", "held numbers in training, but here it has 'far'"),
        ("id,x\n1,2\n1,3\n", "duplicate ids"),
        ("id,x\n", "no rows"),
        ("id,x\n,km\n1,2\n2,3\n", "no id"),
        ("id,x\n1,2\n2,3\n3,4\nTotal,9\n", "summary"),
        ("id,x\n1,\n", "could not convert string to float"),
    ],
)
def test_bad_new_rows_get_a_message_and_no_file(shipped, tmp_path, content, message):
    put(tmp_path, {"new.csv": content})
    assert (
        message in mars_ray("predict", shipped, tmp_path / "new.csv", tmp_path / "out.csv", status=2).stderr
    )
    assert not (tmp_path / "out.csv").exists()


def test_a_frame_keeps_its_index_and_its_ids(data, run_dir):
    (author := Either()).slopes = [2]
    search(author, data, run_dir, "budget.nodes=1", *QUICK)
    rows = pd.DataFrame({"x": [1.5, 2], "id": [9, 3]}, index=["p", "q"])
    assert api.load(run_dir).predict(rows).equals(rows[["id"]].assign(y=[3.0, 4.0]))


def test_a_users_own_solution_for_images_needs_no_model_and_predicts_a_folder(run_dir, tmp_path):
    predict = """\
import csv
rows = [(row["id"], open("input/" + row["file"]).read()[0]) for row in csv.DictReader(open("input/test.csv"))]
csv.writer(open("submission.csv", "w")).writerows([("id", "label"), *rows])
"""
    put(tmp_path / "repo", {"main.py": "", "predict.py": predict})
    put(tmp_path / "data", {f"{name}/{n}.png": f"{name}{n}" for name in "ab" for n in range(50)})
    put(tmp_path / "new", {"one.png": "b?", "two.png": "a?"})
    more = f"task.repo={tmp_path}/repo", f"task.data={tmp_path}/data", f"run_dir={run_dir}"
    run = api.start(settings_from(["llm=offline", *more]), backend=InProcess())
    assert (run.result.stop_reason, run.result.final_score) == ("model", 1)
    assert run.predict(tmp_path / "new").values.tolist() == [["one.png", "b"], ["two.png", "a"]]
