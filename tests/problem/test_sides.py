"""Entities beside their events, and ids that other cells refer to."""

import random

import numpy as np
import pytest
from problem.builders import column, examples, read, solve, threshold, tree, without, write


def customers(count=200, key="customer_id"):
    return [{key: n + 1, "x": row["x"], "churn": row["y"]} for n, row in enumerate(examples(count))]


def events(count=220):
    draw = random.Random(0)
    rows = [
        {"customer_id": n, "card": f"c{n}", "amount": draw.randrange(99)}
        for n in range(1, count)
        for _ in range(6)
    ]
    return [{"id": number} | row for number, row in enumerate(draw.sample(rows, len(rows)), 1)]


def in_order(rows):
    return sorted(tuple(map(str, row.values())) for row in rows)


@pytest.mark.parametrize("key", ["customer_id", "id"])
@pytest.mark.parametrize("name", ["events", "test_results", "training_sessions", "submissions"])
@pytest.mark.parametrize("settings", [{"target": "churn"}, {"goal": "Predict churn."}])
def test_events_go_in_whole_under_any_name(make, data, scratch, key, name, settings):
    write(data / "customers.csv", customers(key=key))
    write(data / f"{name}.csv", events())
    task = make(**settings)
    assert (task.facts.layout.sides, task.facts.notes) == ({f"{name}.csv": {"customer_id": key}}, [])
    assert in_order(read(task.views[0].build(scratch) / f"{name}.csv")) == in_order(events())


def test_events_with_a_table_of_labels_are_not_the_examples(make, data):
    write(data / "labels.csv", without(customers(), "x"))
    write(data / "events.csv", events())
    assert "of the 200 labelled rows" in make().facts.measured


def test_a_table_that_lacks_only_the_target_holds_the_test_rows(make, attempt, data):
    write(data / "customers.csv", customers()[:150])
    write(data / "prospects.csv", without(customers()[150:], "churn"))
    write(data / "events.csv", events())
    assert column(attempt(make(target="churn"), threshold).submission, "churn") == [
        r["churn"] for r in customers()[150:]
    ]


def test_lookups_go_in_however_they_join(make, data, scratch):
    rows = [
        row | {"store_id": n % 7 + 1, "day": f"2024-01-{n % 28 + 1:02}"}
        for n, row in enumerate(customers(key="id"))
    ]
    write(data / "train.csv", rows[:150])
    write(data / "test.csv", without(rows[150:], "churn"))
    tables = {
        "stores.csv": [{"id": n, "region": "ns"[n % 2]} for n in range(1, 8)],
        "regions.csv": [{"region": name, "tax": 7} for name in "ns"],
        "holidays.csv": [{"when": f"2024-01-{n:02}", "feast": n} for n in (1, 6, 20)],
    }
    for name, table in tables.items():
        write(data / name, table)
    task = make()
    assert task.facts.layout.sides == {
        "holidays.csv": {"when": "day"},
        "regions.csv": {},
        "stores.csv": {"id": "store_id"},
    }
    assert {name: tree(data)[name] for name in tables}.items() < tree(task.views[0].build(scratch)).items()


def test_a_log_keeps_the_targets_history_but_not_the_target(make, data, scratch):
    rows = [{"customer_id": n, "spend": row["x"]} for n, row in enumerate(examples(), 1)]
    write(data / "customers.csv", rows)
    log = [row | {"spend": n, "booked": n or row["spend"]} for row in rows for n in range(3)]
    write(data / "months.csv", log)
    assert list(read(make(target="spend").views[0].build(scratch) / "months.csv")[0]) == [
        "customer_id",
        "spend",
    ]


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("spell", ["{}", "{}.0", "n{}"])
def test_references_lead_to_the_same_rows_in_every_view(make, data, scratch, is_sorted, spell):
    rows, draw = examples(600), random.Random(0)
    rows[:500] = sorted(rows[:500], key=lambda row: row["y"]) if is_sorted else rows[:500]
    own = spell.removesuffix(".0")
    rows = [
        row | {"id": own.format(n), "parent": spell.format(draw.randrange(600))} for n, row in enumerate(rows)
    ]
    edges = [{"src": own.format(n), "dst": own.format(draw.randrange(600))} for n in range(600)]
    write(data / "train.csv", rows[:500])
    write(data / "test.csv", without(rows[500:], "y"))
    write(data / "edges.csv", edges)

    def links(rows, edges):
        x = {row["id"]: row["x"] for row in rows}
        return {row["x"]: x[row["parent"].removesuffix(".0")] for row in rows}, {
            (x[e["src"]], x[e["dst"]]) for e in edges
        }

    task = make(folds=2)
    for folder in (view.build(scratch) for view in [*task.views, task.full]):
        seen = read(folder / "train.csv") + read(folder / "test.csv")
        assert links(seen, read(folder / "edges.csv")) == links(rows, edges)
        assert is_sorted or in_order(without(seen, "y")) == in_order(
            without([{c: r[c] for c in seen[0]} for r in rows], "y")
        )


@pytest.mark.parametrize("pattern", ["sorted", "in turn", "blocks", "drift"])
def test_ids_that_follow_the_labels_give_none_away(make, data, scratch, pattern):
    draw = random.Random(0)
    label = {
        "sorted": lambda n: n >= 1000,
        "in turn": lambda n: n % 5 == 0,
        "blocks": lambda n: n // 10 % 2,
        "drift": lambda n: draw.random() < 0.3 + n / 5000,
    }[pattern]
    write(data / "t.csv", [{"id": n, "x": draw.random(), "y": int(label(n))} for n in range(2000)])
    task = make(target="y", metric="roc_auc", validation_share=0.5)
    guess = (lambda n: n / 2000) if pattern == "drift" else label
    submission = solve(task.views[0].build(scratch), lambda row: float(guess(int(row["id"]))))
    assert task.score([submission]).score == pytest.approx(0.5, abs=0.05)


def test_colliding_ids_keep_each_tables_references_apart(make, data, scratch):
    train, test = (
        [row | {"id": n, "parent_id": n // 2} for n, row in enumerate(examples(60, start=s))] for s in (1, 2)
    )
    write(data / "train.csv", train)
    write(data / "test.csv", without(test, "y"))
    folder = make().views[0].build(scratch)
    seen = read(folder / "train.csv") + read(folder / "test.csv")
    x = {row["id"]: row["x"] for row in seen}
    expected = {row["x"]: rows[row["parent_id"]]["x"] for rows in (train, test) for row in rows}
    assert {row["x"]: x[row["parent_id"]] for row in seen} == expected and len(np.unique(list(x))) == 120


def test_a_log_joins_by_its_values_and_a_lookup_table_to_the_log(make, data, scratch):
    rows = sorted(customers(key="id"), key=lambda row: row["churn"])
    rows = [row | {"id": n} for n, row in enumerate(rows, 1)]
    orders = [{"buyer": row["id"], "product_id": n, "seen": row["x"]} for row in rows for n in (1, 2)]
    write(data / "customers.csv", rows)
    write(data / "orders.csv", orders)
    write(data / "products.csv", [{"id": n, "name": f"p{n}"} for n in range(1, 21)])
    task = make(target="churn")
    assert task.facts.layout.sides == {"orders.csv": {"buyer": "id"}, "products.csv": {}}
    view = task.views[0].build(scratch)
    seen = {row["buyer"]: row["seen"] for row in read(view / "orders.csv")}
    assert all(seen[row["id"]] == row["x"] for row in read(view / "test.csv"))
