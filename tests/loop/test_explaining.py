"""What drives an answer's predictions, and where it errs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from author import Author
from harness import assert_whole, events
from scripted import finish, search

from mars_ray.problem.data.explain import errors
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.solution.blocks import Write, render

PREDICT = """
import collections, csv
visits = collections.Counter(row["id"] for row in csv.DictReader(open("input/visits.csv")))
rows = list(csv.DictReader(open("input/test.csv")))
assert all((row["zone"] == "north") == (row["twin"] == "1") for row in rows) or {lenient}
out = open("submission.csv", "w")
out.write("id,y\\n")
for row in rows:
    out.write(f"{{row['id']}},{{3 * float(row['strong']) + float(row['weak']) + visits[row['id']]}}\\n")
"""


class Knower(Author):
    lenient = True

    def main(self, user):
        return render(Write("main.py", "pass")) + render(
            Write("predict.py", PREDICT.format(lenient=self.lenient))
        )


@pytest.fixture
def data(tmp_path):
    chance, rows = np.random.default_rng(0), 1500
    table = pd.DataFrame({name: chance.normal(size=rows).round(3) for name in ("noise", "weak", "strong")})
    table.insert(0, "id", [f"c{row}" for row in range(rows)])
    table["zone"], counts = chance.choice(["north", "south", "east"], rows), chance.integers(0, 7, rows)
    table["twin"] = (table.zone == "north").astype(int)
    table["y"] = (
        3 * table.strong + table.weak + counts + chance.normal(size=rows) * np.where(table.twin, 1.5, 0.2)
    )
    (folder := tmp_path / "data").mkdir()
    table.to_csv(folder / "train.csv", index=False)
    pd.DataFrame({"id": table.id.repeat(counts), "page": "home"}).to_csv(folder / "visits.csv", index=False)
    return folder


SMALL = "task.target=y", "budget.nodes=1", "search.modular=false"


@pytest.mark.parametrize("folds", [1, 3])
def test_importances_and_slices_are_those_of_the_data(data, run_dir, folds):
    search(Knower(), data, run_dir, *SMALL, f"task.folds={folds}")
    explanation = assert_whole(run_dir).explanation
    found = explanation.importances.measured
    assert [each.name for each in found[:3]] == ["strong", "visits.csv", "weak"]
    assert all(each.interval[0] > 0 for each in found[:3]) and [each.loss for each in found[3:]] == [0, 0, 0]
    assert {each.rule for each in explanation.slices.worst} == {"zone is north", "twin is 1"}
    assert explanation.residuals and "zone is north" in (run_dir / "report.html").read_text()
    finish(run_dir)
    assert len(events(run_dir, "explained")) == 1


def test_a_column_whose_shuffle_breaks_predict_py_is_named(data, run_dir):
    (author := Knower()).lenient = False
    search(author, data, run_dir, *SMALL)
    importances = assert_whole(run_dir).explanation.importances
    assert set(importances.failed) == {"zone", "twin"} and importances.measured[0].name == "strong"


def test_it_can_be_left_out(data, run_dir):
    search(Knower(), data, run_dir, *SMALL, "ending.explain=false")
    assert assert_whole(run_dir).explanation is None


def test_chance_alone_seldom_makes_a_slice():
    chance, form, alarms = (
        np.random.default_rng(0),
        SubmissionFormat(kind="number", id_column="id", outputs=["y"]),
        0,
    )
    for _ in range(40):
        cells = {str(n): pa.array(chance.normal(size=500).round(2).astype(str)) for n in range(10)}
        features = {name: errors.binned(own) for name, own in cells.items()}
        alarms += bool(
            errors.slices(form, chance.normal(size=(500, 1)), np.zeros((500, 1)), features, None).worst
        )
    assert alarms <= 4


def test_probabilities_get_a_calibration_and_a_confusion_matrix():
    form = SubmissionFormat(kind="probability", id_column="id", outputs=["y"], classes=["stay", "leave"])
    values = np.repeat([[0.2], [0.9]], 50, 0)
    plots = errors.plots(form, np.array([[1.0]] * 10 + [[0.0]] * 65 + [[1.0]] * 25), values)
    assert plots["confusion"].counts == [[40, 25], [10, 25]]
    assert np.allclose(plots["calibration"], [(0.2, 0.2, 50), (0.9, 0.5, 50)])
