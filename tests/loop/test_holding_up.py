"""Careless solutions, whose score would not hold for the model that is delivered."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from engineer import Engineer, run
from harness import assert_whole, notices
from package_index import wheel
from scripted import search

from mars_ray import api
from mars_ray.problem.data.read.dates import respelled
from mars_ray.solution.blocks import Write, render

HEAD = "import os, numpy as np, pandas as pd\n"
READ = "rows = pd.read_csv('input/{}.csv', dtype={{'id': str, 'code': str}})\n"


def linear(features="rows.x", fitting="", saving="", predicting="", weights="model/w.npy", **files):
    """A least-squares fit whose predictions go into the sample by position."""
    matrix = f"np.c_[np.ones(len(rows)), {features}]"
    files["main.py"] = (
        f"{HEAD}{READ.format('train')}{fitting}\nos.mkdir('model')\n"
        f"np.save('model/w.npy', np.linalg.lstsq({matrix}, rows.y)[0])\n{saving}"
    )
    files["predict.py"] = (
        f"{HEAD}{READ.format('test')}{predicting}\nsample = pd.read_csv('input/sample_submission.csv', dtype=str)\n"
        f"sample.assign(y={matrix} @ np.load({weights!r})).to_csv('submission.csv', index=False)"
    )
    return "A line.\n" + "".join(render(Write(*each)) for each in files.items())


def examples(count, seed=0):
    x, z, noise = np.random.default_rng(seed).normal(size=(3, count)).round(3)
    return pd.DataFrame(
        {"id": [f"r{seed}-{n}" for n in range(count)], "x": x, "z": z, "y": 3 * x + noise / 10}
    )


def error(predicted, rows):
    return float(np.sqrt(np.mean((predicted.y.to_numpy() - rows.y.to_numpy()) ** 2)))


@pytest.fixture
def go(tmp_path):
    def go(train, *replies, test=None, name="run", more=()):
        (data := tmp_path / f"{name}-data").mkdir()
        (data / "description.md").write_text("Predict `y`. The measure is RMSE.")
        train.to_csv(data / "train.csv", index=False)
        if test is not None:
            test.drop(columns="y").to_csv(data / "test.csv", index=False)
        usual = "search=extended", "search.max_in_flight=1", "budget.nodes=1", "ending.explain=false"
        search(Engineer(*replies), data, tmp_path / name, *usual, *more)
        return api.load(tmp_path / name)

    return go


def first_problem(found):
    return assert_whole(found.path).nodes[1].problem


def daily(stores, days):
    rows = examples(stores * days)
    dates = pd.date_range("2023-01-01", periods=days).strftime("%d/%m/%Y")
    return rows.assign(store=np.repeat(list("abcdef"[:stores]), days), date=np.tile(dates, stores))


BY_DATE = "rows = rows.iloc[np.argsort(pd.to_datetime(rows.date, dayfirst=True), kind='stable')]"


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_windows_are_not_in_order_of_time_if_the_test_rows_are_not(go, is_shuffled):
    rows = daily(6, 100)
    is_test = np.arange(600) % 100 >= 90
    test = rows[is_test].sample(frac=1, random_state=0) if is_shuffled else rows[is_test]
    found = go(rows[~is_test], linear(predicting=BY_DATE), test=test)
    assert found.result.final_score > 2 and error(pd.read_csv(found.path / "submission.csv"), test) > 2


def test_new_rows_reach_the_model_in_the_order_that_it_was_scored_with(go):
    rows = daily(6, 100)
    is_new = np.arange(600) % 100 >= 89  # from the 31st on
    found = go(rows[~is_new], linear(predicting=BY_DATE), more=["task.split=time", "task.split_column=date"])
    new = rows[is_new & (np.arange(600) % 100 > 89)]  # whose days could all be months
    predicted = found.predict(new.drop(columns="y"))
    assert (
        found.result.final_score < 0.2 and error(predicted, new) < 0.2 and list(predicted.id) == list(new.id)
    )


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("(rows.x - rows.x.mean())", "change when predict.py gets those alone"),
        ("rows.x, pd.get_dummies(rows.z > 0)", "predict.py, given a few rows alone, did not end well"),
    ],
)
def test_a_model_that_needs_its_batch_is_buggy_unless_there_are_test_rows(go, features, message):
    assert message in first_problem(go(examples(200), linear(features)))
    assert not first_problem(go(examples(200), linear(features), test=examples(50, 1), name="tested"))


def test_a_later_row_may_not_give_a_label_away(go):
    rows = daily(1, 300).assign(before=lambda rows: rows.y.shift().fillna(0)).drop(columns="store")
    by_time = ["task.split=time", "task.split_column=date"]
    assert "no later row" in first_problem(go(rows, linear("rows.before.shift(-1).fillna(0)"), more=by_time))
    assert not first_problem(go(rows, linear("rows.before.shift().fillna(0)"), name="past", more=by_time))


def test_a_bug_that_only_the_last_training_meets_is_not_shipped(go):
    found, new = go(examples(200), linear(fitting="rows.x *= 1 + (len(rows) == 200)")), examples(100, 1)
    assert found.result.submission_source == "search" and "disagree" in notices(found.path)
    assert error(found.predict(new), new) < 0.2 and found.result.final_score < 0.2


def test_a_model_is_scored_without_the_links_that_it_would_lose(go):
    link = "os.symlink('w.npy', 'model/last.npy')"
    assert "lacked the link model/last.npy" in first_problem(
        go(examples(200), linear(saving=link, weights="model/last.npy"))
    )
    assert not first_problem(go(examples(200), linear(saving=link), name="unused"))


@pytest.mark.parametrize("form", ["{:02}", "{}", "{}.0"])
def test_codes_reach_the_model_as_it_learnt_them(go, form):
    def coded(rows, form):
        return rows.assign(
            code=[form.format(n % 3) for n in range(len(rows))], y=rows.y + 5 * (rows.index % 3 == 1)
        )

    found = go(coded(examples(200), form), linear(f"rows.x, rows.code == {form.format(1)!r}"))
    for other in "{:02}", "{}", "{}.0":
        new = coded(examples(30, 1), other)
        assert error(found.predict(new), new) < 0.2


def test_a_command_may_not_write_the_labels_into_the_code(go):
    table = "python -c \"import pandas; print(dict(pandas.read_csv('input/train.csv').set_index('id').y.items()))\""
    found = go(examples(200), linear() + run(f"{table} >> predict.py"), "Done.", more=["task.folds=3"])
    assert "r0-" not in found.files(1)["predict.py"]
    assert "they put computed values into the code" in (found.path / "nodes/1/commands.txt").read_text()


@pytest.mark.parametrize(("second", "members"), [("holidays==1", 2), ("holidays==2", 1)])
def test_a_blend_needs_one_version_of_each_package(go, index, second, members):
    index.files |= wheel("holidays", "1") | wheel("holidays", "2")
    rows = examples(300).assign(y=lambda rows: rows.y + 3 * rows.z)
    both = (
        linear("rows.x", **{"requirements.txt": "holidays==1"}),
        linear("rows.z", **{"requirements.txt": second}),
    )
    assert len(go(rows, *both, more=["budget.nodes=2"]).result.submission_nodes) == members


def test_a_new_run_keeps_groups_apart_without_the_test_rows_that_showed_the_need(go):
    rows = examples(400).assign(farm=np.repeat([f"f{n}" for n in range(40)], 10))
    first = go(rows[:300], linear(), test=rows[300:])
    again = go(rows, linear(), name="again", more=[f"start_from={first.path}"])
    assert all("whole groups of 'farm'" in each.result.score_note for each in (first, again))


def test_by_time_a_rerun_that_upsets_the_predictions_is_a_warning(go):
    rows = daily(3, 100)
    is_test = np.arange(300) % 100 >= 90
    found = go(rows[~is_test], linear(fitting="rows.x *= -1 if len(rows) == 270 else 1"), test=rows[is_test])
    assert "changed the predictions entirely" in found.result.warnings[-1]


def test_with_no_test_rows_a_solution_must_leave_a_model(go):
    main = f"{HEAD}pd.read_csv('input/sample_submission.csv').to_csv('submission.csv', index=False)"
    assert "must leave a model" in first_problem(
        go(examples(100), "Flat.\n" + render(Write("main.py", main)))
    )


def test_a_date_with_a_time_zone_keeps_its_day():
    cells = pa.array(["2023-05-02T00:00:00+02:00", "2023-05-03T23:00:00-05:00"])
    assert respelled(cells, "date", "%d/%m/%Y").to_pylist() == ["02/05/2023", "03/05/2023"]
