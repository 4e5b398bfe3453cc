"""One long table, and the future rows of its series."""

import pandas as pd
import pytest
from problem.builders import examples, read, without, write

from mars_ray.errors import InputError
from mars_ray.problem.data.prepare import settle
from mars_ray.problem.data.survey import survey
from mars_ray.problem.facts import Decisions
from mars_ray.settings import TaskSettings


def dates(start, count, step, form="%Y-%m-%d"):
    return list(pd.date_range(start, periods=count, freq=step).strftime(form))


def sales(times, name="date", shops="ab"):
    return [{"shop": s, name: time, "sales": n % 9 + 0.5} for s in shops for n, time in enumerate(times)]


WEEKS = dates("2022-01-03", 68, "W-MON")


@pytest.fixture
def future(make, attempt):
    return lambda **settings: without(read(attempt(make(**settings), lambda row: 1).submission), "sales")


@pytest.mark.parametrize(
    ("times", "ahead", "goal"),
    [
        (WEEKS, 8, "the next 8 weeks"),
        (dates("2023-01-01", 121, "D", "%d.%m.%Y"), 14, "the next two weeks"),
        (dates("2020-01-01", 42, "MS", "%d/%m/%Y"), 6, "the coming 6 months"),
        (dates("2020-01-31", 38, "ME"), 12, "next year"),
        (dates("2020-01-01", 40, "MS", "%b %Y"), 3, "next quarter"),
        (dates("2020-01-01", 40, "MS", "%Y-%m"), 3, "3 months ahead"),
        (dates("2024-01-01", 60, "B", "%m/%d/%y"), 10, "the next 10 business days"),
        (dates("2024-01-01", 200, "h", "%Y-%m-%dT%H:%M:%S+01:00"), 24, "the next 24 hours"),
        (dates("2024-01-01 09:00", 200, "bh", "%Y-%m-%d %H:%M"), 16, "the next 16 periods"),
        (dates("2023-12-01", 70, "D", "%Y%m%d"), 7, "next week"),
        (dates("2020-01-06", 56, "W-MON", "%G-W%V"), 8, "the next 8 weeks"),
        ([f"{2015 + n // 4}Q{n % 4 + 1}" for n in range(30)], 4, "the next four quarters"),
        ([f"Q{n % 4 + 1} {2015 + n // 4}" for n in range(30)], 4, "next year"),
        (dates("2020-01-06", 56, "W-MON", "%G%V"), 8, "the next 8 weeks"),
        (dates("2024-01-12", 200, "h", "%m/%d/%Y %I:%M %p"), 24, "the next 24 hours"),
        (WEEKS, 8, f"us: forecast them through {WEEKS[-1]}"),
    ],
    ids=range(16),
)
def test_the_answer_is_the_future_of_every_series_in_the_users_own_spelling(future, data, times, ahead, goal):
    write(data / "history.csv", sales(times[:-ahead])[::-1][:-1])
    expected = without(sales(times[-ahead:], shops="ba"), "sales")
    assert future(goal=f"Predict sales for {goal}.") == expected == future(horizon=ahead)


def test_numbered_periods(future, data):
    write(data / "t.csv", sales(range(1, 41), "week"))
    assert future(goal="Forecast sales for the next 2 weeks.") == without(
        sales(["41", "42"], "week"), "sales"
    )
    with pytest.raises(InputError, match=r"set task\.horizon"):
        future(goal="Forecast sales for the next 2 months.")


def test_one_series_alone(future, data):
    write(data / "t.csv", without(sales(WEEKS[:60], shops="a"), "shop"))
    assert future(horizon=2) == [{"date": week} for week in WEEKS[60:62]]


def test_only_what_is_known_ahead_reaches_the_rows_to_predict(make, attempt, data, scratch):
    rows = [
        {"id": f"{shop}{item}{n}", "shop": shop, "city": shop * 2, "item": item, "date": week, "promo": n % 2}
        | ({"visitors": n * 7 + item, "sales": n % 5} if n < 60 else {"visitors": "", "sales": ""})
        for shop in "ab"
        for item in range(3)
        for n, week in enumerate(WEEKS)
    ]
    write(data / "t.csv", rows)
    task = make(target="sales", horizon=8)
    assert (task.facts.metric, task.facts.validation_rows, task.facts.layout.series.columns) == (
        "rmse",
        48,
        ["shop", "item"],
    )
    assert f"8 periods, from {WEEKS[60]} to {WEEKS[67]}, for each of the 6 series" in task.facts.measured
    known = without([row for row in rows if row["sales"] == ""], "id", "visitors", "sales")
    assert without(read(task.full.build(scratch) / "test.csv"), "id") == [
        {k: str(v) for k, v in r.items()} for r in known
    ]
    assert "visitors" not in read(task.views[0].build(scratch) / "test.csv")[0]
    assert list(read(attempt(task, lambda row: 1).submission)[0]) == ["shop", "item", "date", "sales"]


def test_an_id_may_name_the_series(future, make, attempt, data):
    write(data / "t.csv", [{"id": row.pop("shop")} | row for row in sales(WEEKS[:60])])
    assert future(horizon=1) == [{"id": name, "date": WEEKS[60]} for name in "ab"]
    assert make().facts.layout.series.columns == ["id"]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (
            sales(WEEKS) * 2,
            {"goal": "Predict sales for the next 8 weeks."},
            "several rows .* set task.series",
        ),
        (sales(WEEKS), {"horizon": 8, "series": []}, "several rows"),
        (sales(WEEKS), {"horizon": 8, "series": "town"}, "task.series: t.csv has no column 'town'"),
        (sales(WEEKS), {"horizon": 8, "split": "random"}, "need a split by time"),
        (sales(WEEKS), {"horizon": 10**6}, "at most 100,000 periods"),
        (sales([f"2024-01-{n * n:02}" for n in range(1, 6)]), {"horizon": 2}, "not at regular steps"),
        (sales([f"01/0{n}/2024" for n in range(1, 9)]), {"horizon": 2}, "day first or month first"),
        (without(sales(WEEKS), "date"), {"horizon": 2, "target": "sales"}, "no column of times"),
    ],
    ids=range(8),
)
def test_what_cannot_be_forecast_is_refused_with_the_cause(look, data, rows, settings, message):
    write(data / "t.csv", rows)
    with pytest.raises(InputError, match=message):
        look(**{"target": "sales"} | settings)


def test_a_horizon_must_agree_with_the_test_rows(look, data):
    write(data / "train.csv", sales(WEEKS[:60]))
    write(data / "test.csv", without(sales(WEEKS[60:]), "sales"))
    assert look(horizon=8).guess.horizon is None
    with pytest.raises(InputError, match="asks for 8 periods"):
        look(horizon=4)


@pytest.mark.parametrize("label", [lambda x: x, lambda x: int(x > 0.5)])
@pytest.mark.parametrize("days", [100, 7])
def test_a_question_about_each_customer_is_no_forecast(look, data, label, days):
    joined = dates("2024-01-01", days, "D")
    write(data / "t.csv", [row | {"joined": joined[n % days]} for n, row in enumerate(examples(label=label))])
    assert look(target="y", goal="Predict each customer's y in the next 30 days.").guess.horizon is None


def test_the_model_may_correct_the_horizon(look, data):
    write(data / "t.csv", sales(WEEKS))
    found = look(goal="Forecast sales for the next 8 weeks.")
    usual = {"metric": "mae", "higher_is_better": False, "split": "random"}
    proposals = [usual, usual | {"horizon": 3}, usual | {"horizon": None}]
    assert [settle(found, Decisions(**proposal)).horizon for proposal in proposals] == [8, 3, None]


def test_a_plan_beside_the_table_gives_the_future_rows_their_values(make, data, scratch):
    write(data / "history.csv", [row | {"promo": n % 2} for n, row in enumerate(sales(WEEKS[:-2]))])
    write(data / "plan.csv", [{"date": week, "promo": 7} for week in WEEKS[-2:]])
    test = read(make(target="sales", horizon=2).full.build(scratch) / "test.csv")
    assert [row["promo"] for row in test] == ["7"] * 4


def test_what_a_forecast_lacks_is_said(make, data):
    rows = [row | {"promo": n % 2} for n, row in enumerate(sales(WEEKS[:-2]) + sales(WEEKS[:9], shops="c"))]
    write(data / "t.csv", [*rows, {"shop": "a", "date": WEEKS[-2], "sales": "", "promo": 1}])
    notes = " ".join(make(target="sales", horizon=2).facts.notes)
    assert "Only some future rows have 'promo'" in notes and "ended long ago are forecast too: 1" in notes
    assert "set task.horizon" in make(goal="Forecast sales for the spring.").facts.notes[0]
    assert (
        make(
            goal="We meet in the next 2 weeks. Forecast sales for the next 4 weeks."
        ).facts.layout.series.horizon
        == 4
    )
    with pytest.raises(InputError, match=r"set task\.horizon"):
        make(goal="Forecast sales for the next 2 months and 2 weeks.")


def test_many_future_rows_with_no_label_need_no_script(data, scratch):
    rows = [row | {"price": n % 7} for n, row in enumerate(sales(WEEKS[:40]))]
    write(data / "sales.csv", [row | {"sales": ""} if row["date"] >= WEEKS[32] else row for row in rows])
    found = survey(TaskSettings(data=data, goal="Forecast sales for the next 8 weeks."), scratch)
    assert not found.guess.needs_script and "Rows with a blank label: 16. With a horizon" in found.preview
