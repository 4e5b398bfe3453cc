import json
import pickle
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from problem.builders import column, examples, kaggle, put, read, threshold, tree, without, write

import mars_ray
from mars_ray.errors import InputError
from mars_ray.problem.data.read import delimited, tables
from mars_ray.problem.data.table_task import TableTask

TRAIN, TEST = examples(), examples(20, start=101)


def held(task, scratch, train=TRAIN, fold=0):
    """The user's rows that a view withholds, in the order of its test.csv."""
    by_x = {row["x"]: row for row in train}
    return [by_x[x] for x in column(task.views[fold].build(scratch) / "test.csv", "x") if x in by_x]


def dated(rows, first, form="%Y-%m-%d"):
    return [
        row | {"day": f"{date(2024, 1, 1) + timedelta(first + n // 2):{form}}"} for n, row in enumerate(rows)
    ]


def test_a_stratified_holdout_depends_on_its_seed_only(make, data, scratch):
    train = examples(label=lambda x: int(x > 0.9))
    kaggle(data, train, TEST)
    first, again, other = (held(make(split_seed=seed), scratch, train) for seed in (0, 0, 1))
    assert first == again != other
    assert len(first) == 20
    assert sum(row["y"] == "1" for row in first) == pytest.approx(
        sum(r["y"] == "1" for r in train) / 5, abs=1
    )


def test_folds_are_chosen_for_small_cheap_tasks_and_score_each_row_once(make, data, scratch):
    kaggle(data, TRAIN, TEST)
    assert make(node_seconds=60).facts.folds == 1
    task = make(node_seconds=600)
    parts = [held(task, scratch, fold=fold) for fold in range(5)]
    assert sorted(row["id"] for part in parts for row in part) == [row["id"] for row in TRAIN]
    for view, part in zip(task.views, parts, strict=True):
        assert not {row["x"] for row in part} & set(column(view.build(scratch) / "train.csv", "x"))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y"])
def test_later_test_rows_give_a_split_by_time(make, data, scratch, form):
    train = dated(TRAIN, 0, form)
    kaggle(data, train[::-1], dated(TEST, 50, form))
    task = make()
    assert (task.facts.split, task.facts.split_column) == ("time", "day")
    assert [row["day"] for row in held(task, scratch, train)] == [row["day"] for row in train[80:]]


def test_dates_may_start_in_may_and_leave_out_midnight(make, data):
    def timed(rows, first):
        days = dated(rows, first, "%d %b %Y")
        return [row | {"day": row["day"] + " 10:30" * (n % 2)} for n, row in enumerate(days)]

    kaggle(data, timed(TRAIN, 125), timed(TEST, 175))
    assert make().facts.split == "time"


def test_a_plain_series_needs_no_test_table(make, data):
    days = [{"day": str(date(2024, 1, 1) + timedelta(n)), "y": n / 7} for n in range(60)]
    write(data / "train.csv", days[:50])
    write(data / "sample_submission.csv", days[50:])
    assert make().facts.split == "time"


def test_time_folds_train_on_the_past_only(make, data, scratch):
    train = dated(TRAIN, 0)
    kaggle(data, train, dated(TEST, 50))
    task = make(folds=3)
    for fold, view in enumerate(task.views):
        first = min(row["day"] for row in held(task, scratch, train, fold))
        assert max(column(view.build(scratch) / "train.csv", "day")) < first


def test_dates_that_could_be_either_order_are_refused(look, data):
    train = [row | {"day": f"0{n % 3 + 1}/0{n % 4 + 1}/2024"} for n, row in enumerate(TRAIN)]
    kaggle(data, train, [row | {"day": "01/01/2025"} for row in TEST])
    with pytest.raises(InputError, match="day first or month first"):
        look()


@pytest.mark.parametrize("test_has_it", [True, False])
def test_unseen_groups_give_a_split_by_group(make, data, scratch, test_has_it):
    train = [row | {"farm": f"f{n % 10}"} for n, row in enumerate(TRAIN)]
    test = [row | {"farm": "new"} for row in TEST] if test_has_it else TEST
    kaggle(data, train, test, goal="" if test_has_it else "The test rows come from other farms.")
    task = make()
    folder = task.views[0].build(scratch)
    farms = {row["farm"] for row in held(task, scratch, train)}
    assert (task.facts.split, len(farms)) == ("group", 2)
    assert not farms & set(column(folder / "train.csv", "farm"))
    assert ("farm" in read(folder / "test.csv")[0]) == test_has_it


def test_folds_by_group_score_each_group_once(make, data, scratch):
    train = [row | {"farm": f"f{n % 10}"} for n, row in enumerate(TRAIN)]
    kaggle(data, train, TEST)
    task = make(split_column="farm", folds=3)
    farms = [{row["farm"] for row in held(task, scratch, train, fold)} for fold in range(3)]
    assert sorted(map(len, farms)) == [3, 3, 4]
    assert len(set.union(*farms)) == 10


def test_the_users_settings_win_over_the_model(make, data):
    kaggle(data, [row | {"farm": n % 10} for n, row in enumerate(TRAIN)], TEST)
    facts = make({"metric": "f1", "higher_is_better": True}, metric="LogLoss", split_column="FARM").facts
    assert (facts.metric, facts.higher_is_better) == ("log_loss", False)
    assert (facts.split, facts.split_column) == ("group", "farm")
    with pytest.raises(ValueError, match="has no 'shop'"):
        make({"split": "group", "split_column": "shop"})


@pytest.mark.parametrize("source", ["table", "column", "folds"])
def test_the_users_own_validation_rows_are_kept(make, data, scratch, source):
    kaggle(data, TRAIN[:70], TEST)
    if source == "table":
        write(data / "valid.csv", TRAIN[70:])
    else:
        name, marks = ("Split", ("train", "val")) if source == "column" else ("fold", (1, 0))
        write(data / "train.csv", [row | {name: marks[n >= 70]} for n, row in enumerate(TRAIN)])
    task = make()
    assert sorted(row["id"] for row in held(task, scratch)) == [row["id"] for row in TRAIN[70:]]
    assert task.facts.folds == 1 + (source == "folds")
    assert list(read(task.views[0].build(scratch) / "train.csv")[0]) == ["id", "x", "y"]


@pytest.mark.parametrize("shape", ["{:05}", "{:05}_1"])
def test_a_table_sorted_by_class_leaks_through_neither_order_nor_ids(make, data, scratch, shape):
    train = sorted(examples(1000), key=lambda row: row["y"])
    train = [row | {"id": shape.format(n), "index": n, "after": row["y"]} for n, row in enumerate(train)]
    test = [
        r | {"id": shape.format(n), "index": n, "after": ""}
        for n, r in enumerate(examples(200, start=2), 1000)
    ]
    kaggle(data, train, test)
    rows = read(make().views[0].build(scratch) / "test.csv")
    assert list(rows[0]) == ["id", "x"]
    known = {row["x"] for row in train}
    for ordered in (rows, sorted(rows, key=lambda row: row["id"])):
        for secret in ([threshold(row) for row in ordered], [row["x"] in known for row in ordered]):
            assert abs(np.corrcoef(secret, range(len(rows)))[0, 1]) < 0.2


def test_side_tables_follow_their_rows_and_lose_their_labels(make, data, scratch):
    def meta(rows):
        return [
            {
                "id": r["id"],
                "echo": r["x"],
                "y": r["y"],
                "verdict": "ab"[int(r["y"])],
                "at": "/{y}/{id}".format(**r),
            }
            for r in rows
        ]

    kaggle(data, *([row | {"shop": n % 3} for n, row in enumerate(rows)] for rows in (TRAIN, TEST)))
    write(data / "train_meta.csv", meta(TRAIN))
    write(data / "test_meta.csv", meta(TEST))
    write(data / "shops.csv", [{"shop": n, "size": n * 7} for n in range(3)])
    write(data / "boxes.csv", [{"id": row["id"], "left": row["x"]} for row in TRAIN if row["y"] == "1"])
    put(data, {"dump.json": json.dumps({row["id"]: row["y"] for row in TRAIN}), "old.bin": "labels"})
    task = make()
    folder = task.views[0].build(scratch)
    assert set(tree(folder)) == {"train.csv", "test.csv", "sample_submission.csv", "meta.csv", "shops.csv"}
    rows = read(folder / "train.csv") + read(folder / "test.csv")
    assert read(folder / "meta.csv") == [{"id": row["id"], "echo": row["x"]} for row in rows]
    assert "do not get 'boxes.csv'" in task.facts.notes[0]
    assert "'dump.json', 'old.bin'" in task.facts.notes[-1]


def test_a_sparse_column_that_the_test_table_leaves_empty_is_for_training_only(make, data, scratch):
    train = [
        row | {"cancelled_on": row["x"] * int(row["y"])} for row in examples(label=lambda x: int(x > 0.8))
    ]
    kaggle(data, train, [row | {"cancelled_on": ""} for row in TEST])
    (data / "sample_submission.csv").unlink()
    assert list(read(make().views[0].build(scratch) / "test.csv")[0]) == ["id", "x"]


@pytest.mark.parametrize("key", ["id", "x"])
def test_what_another_table_knows_of_labelled_rows_only_is_withheld(make, data, scratch, key):
    kaggle(data, TRAIN, TEST)
    rows = enumerate(TRAIN + TEST)
    write(data / "meta.csv", [{key: r[key], "size": n % 7, "outcome": r["x"] * (n < 100)} for n, r in rows])
    assert list(read(make().views[0].build(scratch) / "meta.csv")[0]) == [key, "size"]


def test_a_copy_of_the_labels_under_several_keys_is_withheld(make, data, scratch):
    rows = [{"a": n % 10, "b": n // 10, "y": row["y"]} for n, row in enumerate(TRAIN)]
    write(data / "train.csv", rows)
    write(data / "original.csv", [{"a": row["a"], "b": row["b"], "outcome": row["y"]} for row in rows])
    assert "original.csv" not in tree(make(target="y").views[0].build(scratch))


def test_descriptions_are_bounded_and_hold_no_withheld_label(look, make, data, scratch):
    wide = {f"a_rather_long_column_name_{n}": "some text " * 30 for n in range(150)}
    train = [row | wide | {"y": f"{1000 + n}.25"} for n, row in enumerate(TRAIN[:30])]
    kaggle(data, train, [row | wide for row in TEST[:5]])
    task = make(validation_share=0.5)
    assert len(look().preview) <= 6010
    assert len(task.facts.contents) <= 5010
    assert not any(row["y"] in task.facts.contents for row in held(task, scratch, train))


def test_a_trial_view_for_larger_data(make, data, scratch):
    kaggle(data, TRAIN, TEST)
    assert make().trial is None
    kaggle(data, examples(4000, lambda x: int(x > 0.998), start=200), TEST)
    task = make()
    folder = task.trial.build(scratch)
    assert len(read(folder / "train.csv")) < 1100
    assert set(column(folder / "train.csv", "y")) == {"0", "1"}
    assert set(column(folder / "train.csv", "x")) < set(
        column(task.views[0].build(scratch) / "train.csv", "x")
    )
    task.read(task.trial, (folder / "sample_submission.csv").read_bytes())


@pytest.mark.parametrize("kind", ["group", "series"])
def test_the_trial_view_keeps_sequences_whole(make, data, scratch, kind):
    def steps(names, days):
        return [
            {"s": s, "day": date(2024, 1, 1) + timedelta(n), "y": (s * n) % 7 + 0.5}
            for s in names
            for n in days
        ]

    write(data / "train.csv", steps(range(30), range(170)))
    test = steps(range(30, 35), range(170)) if kind == "group" else steps(range(30), range(170, 190))
    write(data / "test.csv", without(test, "y"))
    task = make()
    for name in ("train.csv", "test.csv"):
        trial, whole = (
            Counter(column(view.build(scratch) / name, "s")) for view in (task.trial, task.views[0])
        )
        assert 1 < len(trial) < 10 and trial.items() <= whole.items()


def test_a_validation_share_is_that_of_each_fold(make, data):
    kaggle(data, TRAIN, TEST)
    single, several = (make(node_seconds=600, validation_share=0.1, folds=folds).facts for folds in (None, 3))
    assert (single.folds, single.validation_rows, several.folds, several.validation_rows) == (1, 10, 3, 30)


def test_dates_may_mix_fractions_and_zones(make, data):
    def stamped(rows, first):
        ends = ["T10:00:00+01:00", "T23:30:00.250000+02:00", "T11:00:00Z"]
        return [row | {"day": row["day"] + ends[n % 3]} for n, row in enumerate(dated(rows, first))]

    kaggle(data, stamped(TRAIN, 0), stamped(TEST, 50))
    assert make().facts.split == "time"


def test_descriptions_give_ranges_and_every_value_of_a_short_list(look, make, data, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLE_CELLS", 1000)
    monkeypatch.setattr(delimited, "MIN_BLOCK", 1000)
    train = [
        row | {"plan": "gone" if n == 4321 else "abc"[n % 3]}
        for n, row in enumerate(examples(9000, start=200))
    ]
    kaggle(data, train, [row | {"plan": "a"} for row in TEST])
    write(
        data / "events.csv",
        [{"id": row["id"], "kind": "wxyz"[n % 4]} for n, row in enumerate((train + TEST) * 2)],
    )
    for text in (look().preview, make().facts.contents):
        assert "'a', 'b', 'c', 'gone'" in text and "'w', 'x', 'y', 'z'" in text
        assert re.search(r"x: number; from 0\.00\d+ to 0\.99", text)


def test_a_view_travels_and_is_built_once(make, data, scratch, tmp_path):
    kaggle(data, TRAIN, TEST)
    view = make().views[0]
    travelled = pickle.loads(pickle.dumps(view))
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(travelled.build, [tmp_path / "elsewhere"] * 4))
    assert tree(folder) == tree(view.build(scratch))


def test_an_export_outlives_scratch(make, data, scratch, tmp_path, script_sandbox):
    put(tmp_path / "images", {f"{row['y']}/{row['id']}.png": row["x"] for row in TRAIN})
    shutil.make_archive(data / "train", "zip", tmp_path / "images")
    put(data, {f"test/{row['id']}.png": row["x"] for row in TEST})
    make().save(tmp_path / "saved")
    full = TableTask.load(tmp_path / "saved", script_sandbox, scratch).full
    built = tree(full.build(scratch))
    full.export(tmp_path / "a", scratch)
    shutil.rmtree(scratch)
    full.export(tmp_path / "b", scratch)
    shutil.rmtree(scratch)
    assert tree(tmp_path / "a") == tree(tmp_path / "b") == built


def test_a_saved_task_keeps_its_own_copy_of_the_tables(
    make, attempt, data, scratch, tmp_path, script_sandbox
):
    kaggle(data, TRAIN, TEST)
    task = make(folds=2)
    task.save(tmp_path / "saved")
    before = attempt(task, lambda row: int(float(row["x"]) > 0.4))
    shutil.rmtree(scratch)
    write(data / "train.csv", TRAIN)  # the same bytes, written later
    loaded = TableTask.load(tmp_path / "saved", script_sandbox, scratch)
    assert (loaded.facts, loaded.views) == (task.facts, task.views)
    assert attempt(loaded, lambda row: int(float(row["x"]) > 0.4)) == before
    assert loaded.changed_tables() == []
    write(data / "test.csv", without([row | {"x": row["x"][::-1]} for row in TEST], "y"))
    (data / "train.csv").unlink()
    shutil.rmtree(scratch)
    loaded = TableTask.load(tmp_path / "saved", script_sandbox, scratch)
    assert (loaded.changed_tables(), loaded.data_paths) == (["test.csv"], [])
    assert attempt(loaded, lambda row: int(float(row["x"]) > 0.4)) == before


def test_a_saved_task_needs_its_rows_files_unchanged(make, data, scratch, tmp_path, script_sandbox):
    put(data, {f"{row['y']}/{row['id']}.png": row["x"] for row in TRAIN})
    make().save(tmp_path / "saved")
    assert TableTask.load(tmp_path / "saved", script_sandbox, scratch).data_paths == [data]
    next(data.rglob("*.png")).write_text("another picture")
    with pytest.raises(InputError, match="has changed"):
        TableTask.load(tmp_path / "saved", script_sandbox, scratch)


def test_the_bundled_example(make):
    facts = make(data=Path(mars_ray.__file__).parent / "example").facts
    assert (facts.metric, facts.layout.prediction, facts.notes) == ("log_loss", "probability", [])
