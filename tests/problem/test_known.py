"""Rows that an earlier run knew are never sealed, however the data was exported again."""

import numpy as np
import pandas as pd
import pytest

from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.known import Known
from mars_ray.problem.data.prepare import prepare
from mars_ray.problem.data.survey import survey
from mars_ray.settings import ExecutionSettings, TaskSettings


def frame(rows, seed=0):
    chance = np.random.default_rng(seed)
    return pd.DataFrame({
        "id": np.arange(rows) + 10_000 * seed,
        "day": pd.date_range("2024-01-01", periods=rows).strftime("%Y-%m-%d"),
        "size": chance.normal(size=rows).round(4),
        "kind": chance.choice(["Red", "Blue", "Green"], rows),
        "shop": chance.integers(0, rows // 8, rows),
        "y": chance.normal(size=rows).round(3),
    })  # fmt: skip


@pytest.fixture
def sealed(tmp_path):
    """Prepares a table after the one before it, and returns its sealed rows' places."""
    sandbox, runs = Sandbox(ExecutionSettings(sandbox="none")), []

    def run(table, **settings):
        folder = tmp_path / str(len(runs))
        (folder / "task").mkdir(parents=True)
        table.to_csv(folder / "data.csv", index=False)
        seen = survey(
            TaskSettings(data=folder / "data.csv", target="y", **{"split": "random"} | settings), folder
        )
        known = Known.of_run(runs[-1], folder) if runs else None
        task = prepare(seen, seen.guess, sandbox, folder, node_seconds=600, known=known)
        task.save(folder / "task")
        runs.append(folder)
        return table.index[task.saved.partition.is_sealed]

    return run


def renumbered(table):
    return table.assign(id=np.arange(len(table)))


EXPORTS = {
    "appended": lambda table: table,
    "shuffled and renumbered": lambda table: renumbered(table.sample(frac=1, random_state=0)),
    "without ids": lambda table: table.drop(columns="id")[::-1],
    "respelled": lambda table: renumbered(table[::-1]).assign(
        day=pd.to_datetime(table.day).dt.strftime("%d/%m/%Y"),
        size=table["size"].map("{:.6f}".format),
        kind=table.kind.str.upper(),
    ),
    "a column less and one more": lambda table: (
        renumbered(table[::-1]).drop(columns="size").assign(extra=table.shop % 5)
    ),
    "rescaled": lambda table: renumbered(table[::-1]).assign(size=table["size"] * 1.7),
    "rounded": lambda table: renumbered(table[::-1]).drop(columns="day").round(2),
    "partly edited": lambda table: renumbered(table[::-1]).assign(
        size=table["size"] * np.where(table.id % 3, 1, 12), kind=table.kind.replace("Red", "Rot")
    ),
    "corrected": lambda table: table.assign(
        size=table["size"] + (table.id % 3 == 0), y=table.y + (table.id % 4 == 0)
    ),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_old_rows_are_recognised(sealed, export):
    whole = frame(600)
    known = whole.index[:400].difference(sealed(whole[:400]))
    new = sealed(EXPORTS[export](whole))
    assert len(new) >= 80 and new.intersection(known).empty


def test_wholly_new_rows_under_the_same_ids_may_all_be_sealed(sealed):
    sealed(frame(400).drop(columns="day"))
    assert len(sealed(renumbered(frame(400, seed=1).drop(columns="day")))) == 60


def test_rows_that_nothing_tells_apart_are_not_sealed(sealed):
    table = frame(400)[["kind"]].assign(y=np.arange(400) % 2)
    sealed(table)
    assert sealed(table.sample(frac=1, random_state=0)).empty


def test_no_known_group_is_sealed(sealed):
    old, split = frame(400), {"split": "group", "split_column": "shop"}
    known = set(old.shop.drop(sealed(old, **split)))
    new = frame(800, seed=1).drop(columns="day")
    assert (shops := set(new.shop[sealed(new, **split)])) and not shops & known


@pytest.mark.parametrize("added", [0, 15, 100])
def test_no_known_time_is_sealed(sealed, added):
    whole, split = frame(400 + added)[["day", "y"]], {"split": "time", "split_column": "day", "horizon": 7}
    sealed(whole[:400], **split, sealed_share=0)
    new = sealed(whole.assign(y=whole.y + 1), **split)  # revised, so that only the times tell
    assert len(new) == min(35, added // 7 * 7) and (new >= 400).all()
