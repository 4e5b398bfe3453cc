"""Withheld rows stand to the training rows as the test rows do."""

import os
import random

import numpy as np
import pandas as pd
import pytest
from problem.builders import column, examples, kaggle, put, read, write

from mars_ray.errors import InputError


def day(number):
    return str(pd.Timestamp("2024-01-01") + pd.Timedelta(days=number))[:10]


def every_view(task):
    return [*task.views, *task.refit_views]


@pytest.mark.parametrize("seed", range(24))
def test_no_row_is_on_two_sides_and_the_search_has_no_sealed_one(make, data, seed):
    draw = random.Random(seed)
    split, count = draw.choice(["random", "stratified", "group", "time"]), draw.choice([12, 90, 400])
    rows = [row | {"g": draw.randrange(12), "date": day(n // 3)} for n, row in enumerate(examples(count))]
    write(data / "t.csv", rows)
    by = {"group": "g", "time": "date"}.get(split)
    task = make(
        target="y", split=split, split_column=by, sealed_share=None, node_seconds=draw.choice([10, 999])
    )
    sealed = {row for view in task.refit_views for row in view.test_rows}
    assert bool(sealed) != ("too few rows to seal" in str(task.facts.warnings)) and (sealed or count < 90)
    assert not sealed & {row for view in task.views for row in (*view.train_rows, *view.test_rows)}
    for view in every_view(task):
        train, test = ({rows[row][by or "id"] for row in part} for part in (view.train_rows, view.test_rows))
        assert train and test and not train & test and (split != "time" or max(train) < min(test))


def test_the_users_validation_rows_give_the_sealed_ones(make, data):
    write(data / "train.csv", examples(200))
    write(data / "valid.csv", examples(80, start=1001))
    task = make(target="y", sealed_share=None)
    (search,), (sealed,) = task.views, task.refit_views
    assert (
        sorted([*search.test_rows, *sealed.test_rows]) == list(range(200, 280))
        and len(sealed.train_rows) == 200
    )


def test_copies_stay_together_unless_the_test_rows_are_copies_too(make, data, scratch):
    def shared(test):
        kaggle(data, [row | {"id": n} for n, row in enumerate(examples(100) * 3)], test)
        task = make(sealed_share=None, folds=3)
        folders = [view.build(scratch) for view in every_view(task)]
        tested = {row["x"] for row in test if row["x"] not in {row["x"] for row in examples(100)}}
        return [
            len(set(column(f / "train.csv", "x")) & set(column(f / "test.csv", "x")) - tested)
            for f in folders
        ]

    assert shared(examples(30, start=1001)) == [0] * 4
    assert shared([row | {"id": 1000 + n} for n, row in enumerate(examples(100)[:30])])[-1] > 20


def test_rows_that_are_equal_by_chance_are_no_copies(make, data):
    write(data / "t.csv", [{"a": n % 3, "b": n % 5, "y": n % 2} for n in range(300)])
    assert "copies" not in make(target="y").facts.measured


def test_withheld_files_keep_neither_their_time_nor_a_twin_in_training(make, data, scratch):
    put(data, {f"{'ab'[n % 2]}/{n}.png": str(n % 30) for n in range(90)})
    for path in data.rglob("*.png"):
        os.utime(path, (0, ord(path.parent.name)))
    folder = make().views[0].build(scratch)
    train, test = (
        {path.read_text(): path.stat() for path in (folder / part).iterdir()} for part in ("train", "test")
    )
    assert test and not train.keys() & test.keys()
    assert all(status.st_mtime > 1000 and status.st_nlink == 1 for status in test.values())


@pytest.mark.parametrize(("gap", "length"), [(0, 1), (0, 7), (5, 3)])
def test_windows_match_the_test_rows_and_are_predicted_apart(make, data, gap, length):
    rows = [
        {"id": f"{n}-{s}", "date": day(n), "shop": s, "y": n * s % 7 + 0.5}
        for n in range(120)
        for s in range(30)
    ]
    kaggle(data, rows[: 30 * 100], rows[30 * (100 + gap) :][: 30 * length])
    task = make(sealed_share=None, node_seconds=999)
    assert len(every_view(task)) >= 6 and len(task.ahead.test_rows) == 30 * length
    for view in every_view(task):
        days, last = np.unique(view.test_rows // 30), view.train_rows.max() // 30
        assert days.tolist() == list(range(last + gap + 1, last + gap + length + 1))


@pytest.mark.parametrize(("ends", "seen"), [(59, -1), (60, 0), (63, 3), (None, -1)])
def test_a_window_sees_a_log_as_far_as_the_test_rows_do(make, data, scratch, ends, seen):
    rows = [
        {"id": 100 * n + c, "date": day(n), "who": f"c{c}", "y": (n * c + n) % 5 + 0.5}
        for n in range(61)
        for c in range(40)
    ]
    kaggle(data, rows[:-40], rows[-40:]) if ends else write(data / "train.csv", rows)
    write(
        data / "log.csv", [{"who": f"c{c}", "at": day(n)} for n in range((ends or 70) + 1) for c in range(40)]
    )
    task = make(target="y", sealed_share=None)
    for view in every_view(task):
        folder = view.build(scratch)
        assert max(column(folder / "log.csv", "at")) == day(view.test_rows.min() // 40 + seen)
    assert max(column(task.full.build(scratch) / "log.csv", "at")) == day(ends or 59)


def test_a_calendar_stays_though_it_has_no_row_in_the_horizon(make, data):
    write(
        data / "sales.csv",
        [{"date": day(n), "shop": s, "units": n % 9 + ord(s) / 2} for n in range(200) for s in "abcdefgh"],
    )
    write(data / "holidays.csv", [{"date": day(n), "name": f"h{n}"} for n in range(0, 400, 30)])
    assert list(make(target="units", horizon=7).facts.layout.sides) == ["holidays.csv"]


@pytest.mark.parametrize(
    ("name", "has_test", "is_cut"),
    [("day", True, True), ("snapshot_date", False, True), ("signup_date", False, False)],
)
def test_events_end_at_their_rows_own_time(make, data, scratch, name, has_test, is_cut):
    rows = [row | {name: day(10 + n % 20)} for n, row in enumerate(examples(150))]
    kaggle(data, rows[:120], rows[120:]) if has_test else write(data / "train.csv", rows)
    offsets = [(row, late) for n, row in enumerate(rows) for late in (-2, -1, 0, 3) if late < 0 or n < 120]
    write(
        data / "events.csv",
        [
            {
                "id": row["id"],
                "opened": day(-int(row["id"])),
                "at": day(10 + (int(row["id"]) - 1) % 20 + late),
            }
            for row, late in offsets
        ],
    )
    task = make(target="y")
    assert len(read(task.views[0].build(scratch) / "events.csv")) == (300 if is_cut else 540)
    parts = [
        {row["id"] for row in read(task.views[0].build_part(part, scratch, lambda path: path)["events.csv"])}
        for part in ("train", "test")
    ]
    assert not parts[0] & parts[1] and len(parts[0] | parts[1]) == 150


def test_a_leak_is_named_and_can_be_excluded(make, data, scratch):
    draw = random.Random(0)
    rows = [
        {"size": n % 17, "Paid Out": y * draw.randrange(1, 999), "y": y}
        for n in range(300)
        for y in [draw.randrange(2)]
    ]
    write(data / "t.csv", rows)
    (warning,) = make(target="y").facts.warnings
    assert "'Paid Out' alone" in warning
    task = make(target="y", exclude="paid_out")
    assert not task.facts.warnings and "Paid" not in task.facts.contents
    assert list(read(task.full.build(scratch) / "train.csv")[0]) == ["id", "size", "y"]
    for name, message in (("payed", "no table has a column"), ("y", "is a target")):
        with pytest.raises(InputError, match=message):
            make(target="y", exclude=name)


def test_a_perfect_score_on_a_handful_of_rows_may_be_luck(make, data):
    write(data / "t.csv", examples())
    assert not make(target="y").is_perfect(1)


def test_a_lag_that_runs_out_in_the_test_rows_is_for_training_only(make, data):
    rows = [
        {
            "id": 9 * n + s,
            "date": day(n),
            "shop": s,
            "lag": n if n <= 60 else "",
            "note": "" if n % 2 else "x",
            "y": n + 1.5,
        }
        for n in range(68)
        for s in range(3)
    ]
    kaggle(data, rows[:180], rows[180:])
    assert make().facts.layout.train_only == ["lag"]


@pytest.mark.parametrize(("key", "known"), [("h{}", 15), ("{}.25", 0)])
def test_mostly_new_subjects_in_the_test_rows_make_a_split_by_group(make, data, key, known):
    def rows(subjects, start):
        return [
            row | {"who": key.format(subjects[n % 60])} for n, row in enumerate(examples(240, start=start))
        ]

    kaggle(data, rows(range(60), 1), rows(range(60 - known, 120 - known), 1001))
    assert make().facts.split_column == "who"


def test_copies_of_a_text_are_found_with_no_test_rows(make, data):
    write(data / "t.csv", [{"text": f"message {n % 100}", "y": n % 2} for n in range(300)])
    assert "200 copies" in make(target="y").facts.measured
