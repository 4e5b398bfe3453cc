import random
import runpy
import struct
import subprocess
import sys

import numpy as np
import pytest
from problem.builders import column, examples, kaggle, put, read, solve, stored, threshold, to_csv, write

from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.prepare import prepare
from mars_ray.problem.data.score import final, rerun
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.survey import survey
from mars_ray.settings import ExecutionSettings, TaskSettings

TEST = examples(40, start=2001)


def noisy(seed, size=0.1):
    return lambda row: float(row["x"]) + random.Random(f"{seed}{row['x']}").gauss(0, size)


def sloppy(seed):
    return lambda row: "ab"[threshold(row) ^ (random.Random(f"{seed}{row['x']}").random() < 0.2)]


@pytest.fixture
def finish(tmp_path):
    """Task.finish, from bytes to bytes. `searched` is what the search scored."""

    def finish(task, reruns, weights, searched):
        predictions = stored(tmp_path / "searched", dict.fromkeys(weights, searched.predictions))
        task.finish(stored(tmp_path / "finish", reruns), predictions, weights, tmp_path / "final.csv")
        return task.facts.has_test and (tmp_path / "final.csv").read_bytes()

    return finish


@pytest.fixture
def regression(make, data):
    kaggle(data, examples(1000, lambda x: x), TEST)
    return make()


@pytest.fixture
def labelling(make, data):
    kaggle(data, examples(1000, lambda x: "ab"[x > 0.5]), TEST, {"y": "a"})
    return make()


def test_what_a_data_frame_does_to_a_submission_is_accepted(make, data, scratch):
    kaggle(data, examples(), TEST)
    task = make()
    rows = read(solve(task.views[0].build(scratch), threshold))
    scored = task.score([to_csv([{"": 0, "y": float(r["y"]), "id": int(r["id"])} for r in rows[::-1]])])
    assert scored.score == 1
    assert read(scored.submission) == [{"id": row["id"], "y": row["y"]} for row in TEST]


@pytest.mark.parametrize(
    ("metric", "spoil", "message"),
    [
        ("rmse", lambda rows: b"", "not a valid CSV"),
        ("rmse", lambda rows: b"\xff\xfe,y\n1,2\n", "not a valid CSV"),
        ("rmse", lambda rows: to_csv(rows[1:]), "has 59 rows"),
        ("rmse", lambda rows: to_csv([rows[1], *rows[1:]]), "lacks ids"),
        ("rmse", lambda rows: to_csv([{"id": row["id"], "z": 1} for row in rows]), "needs 'id', 'y'"),
        ("rmse", lambda rows: to_csv([rows[0] | {"y": "nan"}, *rows[1:]]), "a finite number"),
        ("rmse", lambda rows: to_csv([row | {"y": 1e300} for row in rows]), "rmse is not finite"),
        ("rmsle", lambda rows: to_csv([row | {"y": -2} for row in rows]), "0 or more"),
        ("log_loss", lambda rows: to_csv([row | {"y": 2} for row in rows]), "a probability"),
        ("accuracy", lambda rows: to_csv([row | {"y": 0.4} for row in rows]), "one of the classes '0', '1'"),
    ],
)
def test_a_malformed_submission_is_explained(make, data, scratch, metric, spoil, message):
    kaggle(data, examples(), TEST)
    task = make(metric=metric)
    with pytest.raises(BadSubmission, match=message):
        task.score([spoil(read(task.views[0].build(scratch) / "sample_submission.csv"))])


@pytest.mark.parametrize(("metric", "expected"), [("mae", 2 / 3), ("accuracy", 1)])
def test_folds_are_averaged_or_vote(make, data, scratch, metric, expected):
    kaggle(data, examples(), TEST)
    task = make(metric=metric, folds=3)
    folders = [view.build(scratch) for view in task.views]
    scored = task.score([solve(folder, lambda row, n=n: min(n, 1)) for n, folder in enumerate(folders)])
    assert list(map(float, column(scored.submission, "y"))) == pytest.approx([expected] * 40)


def test_macro_f1_of_several_yes_or_no_targets_is_over_the_targets(make, attempt, data):
    kaggle(data, [row | {"z": int(float(row["x"]) > 0.8)} for row in examples()], TEST, {"y": 0, "z": 0})
    assert attempt(make(metric="macro_f1"), lambda row: {"y": threshold(row), "z": 0}).score == 0.5


def test_a_ranking_metric_is_averaged_over_folds(make, data, scratch):
    """Each group has its own rate, so the training mean is lowest just where the withheld rate is highest."""
    rows = [row | {"farm": n % 5, "y": int(n // 5 % 10 <= n % 5 * 2)} for n, row in enumerate(examples(500))]
    write(data / "train.csv", rows)
    task = make(target="y", metric="roc_auc", split_column="farm", folds=5)
    folders = [view.build(scratch) for view in task.views]
    means = [np.mean(list(map(int, column(folder / "train.csv", "y")))) for folder in folders]
    scored = task.score(
        [solve(f, lambda row, mean=mean: mean) for f, mean in zip(folders, means, strict=True)]
    )
    assert scored.score == pytest.approx(0.5) == task.facts.baseline


def test_class_probabilities_are_made_to_sum_to_one(make, attempt, finish, data, scratch, tmp_path):
    kaggle(data, examples(label=lambda x: "abc"[int(x * 3)]), TEST, dict.fromkeys("abc", 0.3))
    task = make()

    def predict(row):
        return {"a": row["x"], "b": 0.7, "c": -1e-9}

    reference, full = attempt(task, predict), task.full.build(scratch)
    assert all(
        float(r["a"]) + float(r["b"]) == pytest.approx(1) and r["c"] == "0"
        for r in read(reference.submission)
    )
    put(tmp_path, {"reproduce.py": task.final.reproducer({}), "rerun.csv": solve(full, predict)})
    script = runpy.run_path(str(tmp_path / "reproduce.py"))
    script["combine"](script["SPEC"], full / "test.csv", [tmp_path / "rerun.csv"], [1], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == finish(task, {1: solve(full, predict)}, {1: 1}, reference)
    with pytest.raises(BadSubmission, match="above 0 for some class"):
        attempt(task, lambda row: dict.fromkeys("abc", 0))


def test_an_interval_tells_a_gain_from_noise(regression, attempt):
    good, twin, bad = (attempt(regression, noisy(*how)).predictions for how in ((1,), (2,), (3, 0.2)))
    assert regression.interval(good, bad)[1] < 0 < regression.interval(bad, good)[0]
    assert regression.interval(good, twin)[0] < 0 < regression.interval(good, twin)[1]
    assert regression.interval(good, twin) == regression.interval(good, twin)


@pytest.fixture
def withheld(make, data):
    """So many validation rows, whose labels are all but zero."""

    def withheld(count, group=1):
        rows = [{"x": n, "g": n // group, "y": n % 2 * 1e-9} for n in range(2 * count)]
        write(data / f"{count}-{group}.csv", rows)
        split = {"split_column": "g"} if group > 1 else {}
        return make(
            data=data / f"{count}-{group}.csv", target="y", metric="rmse", validation_share=0.5, **split
        ).validation

    return withheld


def test_an_interval_over_a_part_of_many_rows_has_the_width_of_all(withheld, monkeypatch):
    monkeypatch.setattr("mars_ray.problem.data.score.withheld.MAX_CELLS", 2000)
    new, old = np.random.default_rng(0).normal(size=(2, 10_000, 1))
    assert withheld(10_000).half_width(new, old) == pytest.approx(1.96 / 10_000**0.5, rel=0.25)


def test_a_change_to_one_row_is_never_beyond_noise(withheld):
    rows = withheld(300)
    for seed in range(20):
        old = np.random.default_rng(seed).normal(size=(300, 1))
        new = np.vstack([[0], old[1:]])
        assert rows.half_width(new, old) > abs(rows.score(new) - rows.score(old))


def test_an_interval_is_wider_where_rows_come_in_groups(withheld):
    new, old = np.random.default_rng(0).normal(size=(2, 20, 1)).repeat(25, axis=1)
    assert withheld(500, group=25).half_width(new, old) > 3 * withheld(500).half_width(new, old)


def test_a_blend_is_kept_only_where_it_wins(regression, attempt, tmp_path):
    predictors = {7: noisy(0), 8: noisy(1), 9: noisy(2), 1: noisy(9, 5)}
    nodes = stored(tmp_path, {node: attempt(regression, how).predictions for node, how in predictors.items()})
    out = tmp_path / "blend.csv"
    assert regression.blend({7: nodes[7], 1: nodes[1]}, bool, out) is None
    assert regression.blend({7: nodes[7], 8: nodes[7]}, bool, out) is None
    assert not out.exists()
    assert set(regression.blend(nodes, lambda ids: 8 not in ids, out).weights) == {7, 9}
    assert len(regression.blend(nodes, lambda ids: len(ids) <= 2, out).weights) == 2
    blend = regression.blend(nodes, bool, out)
    assert set(blend.weights) == {7, 8, 9}
    assert sum(blend.weights.values()) == pytest.approx(1)
    assert blend.held_out_score < 0.8 * blend.rival_score
    as_node = attempt(regression, lambda row: sum(w * predictors[n](row) for n, w in blend.weights.items()))
    assert blend.score == pytest.approx(as_node.score) != blend.held_out_score
    written, expected = (list(map(float, column(source, "y"))) for source in (out, as_node.submission))
    assert written == pytest.approx(expected)


def test_labels_are_blended_by_vote(labelling, attempt, tmp_path):
    nodes = stored(tmp_path, {seed: attempt(labelling, sloppy(seed)).predictions for seed in range(5)})
    blend = labelling.blend(nodes, bool, tmp_path / "blend.csv")
    assert blend.held_out_score > blend.rival_score
    assert set(column(tmp_path / "blend.csv", "y")) == {"a", "b"}


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda row: 0.5, "the same for every row"),
        (lambda row: 1 - float(row["x"]), "disagree"),
        (lambda row: 100 * float(row["x"]), "disagree"),
        (lambda row: float(row["x"]) + 0.25, "disagree"),
        (lambda row: "", "a finite number"),
    ],
)
def test_a_rerun_that_looks_wrong_is_refused(regression, attempt, finish, scratch, predict, message):
    reference = attempt(regression, noisy(0))
    with pytest.raises(BadSubmission, match=message):
        finish(regression, {1: solve(regression.full.build(scratch), predict)}, {1: 1}, reference)


def test_a_rerun_is_refused_for_a_shift_in_its_smallest_column(regression):
    truth, noise = np.random.default_rng(0).normal(size=(2, 200, 2)) * [1000, 1]
    old = truth + noise / 10
    with pytest.raises(BadSubmission, match="disagree"):
        rerun.check_rerun(regression.form, old + np.array([0, 5]), old, old, truth, forward=False)


def test_a_rerun_may_differ_as_two_fits_do(regression, attempt, finish, scratch):
    for seed in range(1, 10):
        again = solve(regression.full.build(scratch), noisy(seed))
        assert finish(regression, {1: again}, {1: 1}, attempt(regression, noisy(0)))


def test_a_large_rerun_is_compared_on_a_sample(make, attempt, finish, data, scratch, monkeypatch):
    monkeypatch.setattr(rerun, "MAX_CELLS", 50)
    monkeypatch.setattr(final, "PIECE_CELLS", 1)
    test = [row | {"id": 'a "b"\n' * (n % 3) + row["id"]} for n, row in enumerate(examples(600, start=2001))]
    kaggle(data, examples(100, lambda x: x), test)
    task = make()
    searched, full = attempt(task, noisy(0)), task.full.build(scratch)
    assert column(searched.submission, "id") == [row["id"] for row in test]
    assert finish(task, {1: solve(full, noisy(0))}, {1: 1}, searched) == searched.submission
    with pytest.raises(BadSubmission, match="disagree"):
        finish(task, {1: solve(full, lambda row: 1 - float(row["x"]))}, {1: 1}, searched)


def test_without_test_rows_a_rerun_is_checked_and_makes_no_submission(
    make, attempt, finish, data, scratch, tmp_path
):
    write(data / "table.csv", examples(300))
    task = make(target="y")
    full, searched = task.full.build(scratch), attempt(task, threshold)
    assert searched.submission is None and len(read(full / "train.csv")) == 300
    finish(task, {1: solve(full, threshold)}, {1: 1}, searched)
    assert not (tmp_path / "final.csv").exists()
    for predict, message in (
        (lambda row: 7, "one of the classes"),
        (lambda row: 1 - threshold(row), "disagree"),
    ):
        with pytest.raises(BadSubmission, match=message):
            finish(task, {1: solve(full, predict)}, {1: 1}, searched)


MAIN = """
import csv
rows = list(csv.DictReader(open("input/test.csv")))[::-1]
with open("submission.csv", "w") as file:
    file.write("id,y\\n" + "".join(f"{{int(row['id'])}},{{{}}}\\n" for row in rows for x in [float(row["x"])]))
"""


@pytest.mark.parametrize(
    ("kind", "formulas"),
    [
        ("regression", ["x / 1.1"]),
        ("regression", ["x", "x * x"]),
        ("labelling", [f"'ab'[x > {edge}]" for edge in (0.3, 0.5, 0.7)]),
    ],
)
def test_the_reproducer_writes_what_finish_writes(request, attempt, finish, tmp_path, kind, formulas):
    task, best = request.getfixturevalue(kind), tmp_path / "best"
    weights = {node: 0.3 + node / 10 for node in range(len(formulas))}
    folders = {node: f"members/{node}" if len(weights) > 1 else "." for node in weights}
    put(best, {f"{folders[node]}/main.py": MAIN.format(formula) for node, formula in enumerate(formulas)})
    put(
        best,
        {"reproduce.py": task.final.reproducer({folders[n]: (weights[n], ["main.py"]) for n in weights})},
    )
    task.full.export(best / "input", tmp_path / "scratch")
    reference = attempt(task, noisy(0) if kind == "regression" else sloppy(0))
    for _ in range(2):  # -S: no site-packages, so no mars_ray
        subprocess.run([sys.executable, "-S", best / "reproduce.py"], check=True)
    reproduced = (best / "submission.csv").read_bytes()
    reruns = {}
    for node, folder in folders.items():
        subprocess.run([sys.executable, "-S", "main.py"], cwd=best / folder, check=True)
        reruns[node] = (best / folder / "submission.csv").read_bytes()
    assert finish(task, reruns, weights, reference) == reproduced
    assert column(reproduced, "id") == [row["id"] for row in TEST]


@pytest.fixture
def both_merges(attempt, finish, scratch, tmp_path):
    """What Task.finish and reproduce.py make of these members, each a function from a row to its outputs."""

    def merge(task, members, weights):
        full, weights = task.full.build(scratch), dict(enumerate(weights))
        reruns = {node: solve(full, predict) for node, predict in enumerate(members)}
        put(tmp_path, {"reproduce.py": task.final.reproducer({})})
        script, paths = runpy.run_path(str(tmp_path / "reproduce.py")), stored(tmp_path, reruns)
        out = tmp_path / "reproduced.csv"
        script["combine"](script["SPEC"], full / "test.csv", [*paths.values()], [*weights.values()], out)
        constant = attempt(task, lambda row: 0)  # which any rerun may differ from
        return finish(task, reruns, weights, constant), out.read_bytes()

    return merge


def awkward_float(draw):
    bits = draw.randrange(0x7FD << 52)  # low enough that a weighted sum is finite
    size = draw.choice(
        [
            struct.unpack("<d", struct.pack("<Q", bits))[0],
            2.0 ** draw.randint(-1074, 1020),
            float(f"{draw.choice([1, 1.5, 9.999999999999999])}e{draw.randint(-12, 24)}"),
            draw.random() * 10 ** draw.randint(-9, 18),
            draw.randrange(10 ** draw.randint(1, 20)),
            draw.choice([0.0, 0.0, 5e-324, 2.2250738585072014e-308]),
        ]
    )
    return draw.choice(["{}", "{}", "{:.20e}", " {} ", "{:+}"]).format(draw.choice([size, -size]))


@pytest.mark.parametrize("weights", [[0.3], [0.5, 0.5], [5 / 13, 4 / 13, 3 / 13, 1 / 13], [1, 2, 0.1]])
def test_the_reproducer_agrees_on_awkward_floats(make, both_merges, data, weights):
    kaggle(data, examples(50, lambda x: x), examples(3000, start=2001))
    draws = [random.Random(seed) for seed in (0, 0, 1, 2)]  # two alike, so that -0 meets -0
    members = [lambda row, draw=draw: awkward_float(draw) for draw in draws[: len(weights)]]
    finished, reproduced = both_merges(make(), members, weights)
    assert finished.splitlines() == reproduced.splitlines()
    assert finished == reproduced


@pytest.mark.parametrize("keys", [[], ["shop", "item"]])
def test_the_reproducer_agrees_on_awkward_text(make, both_merges, data, keys):
    train, test = (
        [
            {"shop": f" s,{n % 4}" + " " * (n % 2), "item": n // 4, "x": r["x"], "y": f"it is {r['x']}"}
            for n, r in rows
        ]
        for rows in (enumerate(examples()), enumerate(TEST))
    )
    kaggle(data, train, test)
    write(data / "sample_submission.csv", [{key: row[key] for key in keys} | {"y": "?"} for row in test])
    draw = random.Random(0)
    members = [lambda row: draw.choice(["", " x ", 'a "b",\r\nc', "NA", "007", "é"])] * 3
    finished, reproduced = both_merges(make(), members, [0.25, 0.25, 0.5])
    assert finished == reproduced
    assert len(read(finished)) == len(TEST)


def test_the_final_baseline_under_f1_is_the_rare_class(tmp_path):
    (tmp_path / "data.csv").write_text(
        "x,y\n" + "".join(f"{n},{'left' if n % 3 else 'stayed'}\n" for n in range(300))
    )
    seen = survey(
        TaskSettings(data=tmp_path / "data.csv", target="y", metric="f1", positive_class="stayed"), tmp_path
    )
    task = prepare(seen, seen.guess, Sandbox(ExecutionSettings(sandbox="none")), tmp_path, node_seconds=60)
    held = task.sealed_rows()
    assert held.score(task.sealed_baseline(held)[1]) == pytest.approx(0.5, abs=0.02)
