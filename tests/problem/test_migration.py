"""A format-1 run must go on from its own folder, with the user's data gone."""

import json
import os
import random
import shutil
import tarfile
from datetime import date, timedelta
from pathlib import Path

import pytest
from problem.builders import examples, kaggle, put, read, solve, tree, without, write
from problem.test_scripts import OWN_METRIC, SCORER, SPLITTER

from mars_ray.errors import InputError
from mars_ray.problem.data import migration
from mars_ray.problem.data.migration import migrate
from mars_ray.problem.data.task import Task

TRAIN, TEST = examples(), examples(20, start=101)
FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA_RUNS = [FIXTURES / f"format-1{name}.tar.gz" for name in ("", "-folds", "-table")]
LAYOUTS = []


def layout(function):
    """Registers a function that writes some data, and returns the settings of its task."""
    LAYOUTS.append(function)
    return function


def extended(rows, **columns):
    return [row | {name: cell(n) for name, cell in columns.items()} for n, row in enumerate(rows)]


@layout
def plain(data):
    kaggle(data, TRAIN, TEST)
    write(data / "sample_submission.csv", [{"ID": row["id"], "Prediction": 0} for row in TEST[::-1]])
    return {}


@layout
def folds_and_odd_cells(data):
    cells = ["222.360", "007", "NA", " x ", "", 'a "b",\r\nc', "é"]
    columns = {"note": lambda n: cells[n % 7], "price": lambda n: ["222.360", "1,234.5"][n % 2]}
    kaggle(data, extended(TRAIN, **columns, later=lambda n: n % 3), extended(TEST, **columns))
    return {"folds": 3, "target": "y"}


@layout
def one_table_with_unlabelled_rows_and_fresh_ids(data):
    rows = [row | {"y": "NA"} if n % 9 == 0 else row for n, row in enumerate(TRAIN)]
    write(data / "table.csv", [rows[0] | {"id": ""}, *rows[1:]])
    return {"target": "y"}


@layout
def one_table_without_ids(data):
    write(data / "table.csv", without([TRAIN[0] | {"y": ""}, *TRAIN[1:]], "id"))
    return {"target": "y", "folds": 2}


@layout
def compound_keys_and_a_column_per_class(data):
    keys = {"shop": lambda n: f"s{n % 4}", "item": lambda n: f"{n // 4:03}"}
    train, test = (
        without(extended(r, **keys), "id") for r in (examples(label=lambda x: "abc"[int(x * 3)]), TEST)
    )
    write(data / "train.csv", train)
    write(data / "test.csv", without(test, "y"))
    guess = {"is_c": 0.3, "is_a": 0.3, "is_b": 0.3}
    write(
        data / "sample_submission.csv", [{"Item": r["item"], "shop": r["shop"]} | guess for r in test[::-1]]
    )
    return {}


@layout
def an_unnamed_id_and_free_text(data):
    kaggle(
        data,
        *([{"": r["id"], "x": r["x"], "y": f"it is, {r['x']}"} for r in rows] for rows in (TRAIN, TEST)),
        {"y": "?"},
    )
    return {}


@layout
def a_submission_without_keys(data):
    kaggle(data, TRAIN, TEST)
    write(data / "sample_submission.csv", [{"y": 0}] * len(TEST))
    return {}


@layout
def by_time_with_a_trial_view(data):
    def days(first):
        return lambda n: str(date(2000, 1, 1) + timedelta(first + n // 2))

    kaggle(data, extended(examples(3100, start=200), day=days(0))[::-1], extended(TEST, day=days(2000)))
    return {"split": "time", "split_column": "day", "folds": 2}


@layout
def by_group(data):
    kaggle(data, extended(TRAIN, farm=lambda n: f"f{n % 12}"), extended(TEST, farm=lambda n: "new"))
    return {"split": "group", "split_column": "farm"}


@layout
def by_a_group_that_solutions_do_not_get(data):
    kaggle(data, extended(examples(3100, start=200), fold=lambda n: n % 12), TEST)
    return {"split": "group", "split_column": "fold"}


@layout
def the_users_validation_table(data):
    kaggle(data, TRAIN[:70], TEST)
    write(data / "valid.csv", TRAIN[70:])
    return {}


@layout
def files_named_in_a_table(data):
    for part, rows in (("train", TRAIN), ("test", TEST)):
        put(data, {f"{kind}/{r['x']}.{kind}": kind + r["x"] for r in rows for kind in ("png", "wav")})
        named = [{"id": r["id"], "image": f"png/{r['x']}.png", "sound": f"wav/{r['x']}.wav"} for r in rows]
        write(data / f"{part}.csv", extended(named, y=lambda n: n % 2) if part == "train" else named)
    return {}


@layout
def a_folder_per_row_and_no_test_rows(data):
    write(data / "train.csv", without(TRAIN, "x"))
    put(data, {f"train/{row['id']}/scan/{n}.dcm": row["x"] for row in TRAIN for n in (1, 2)})
    return {"target": "y"}


@layout
def class_folders(data):
    put(data, {"train/{y}/{id}.jpg".format(**row): row["x"] for row in TRAIN})
    put(data, {f"test/{row['id']}.jpg": row["x"] for row in TEST})
    return {}


@layout
def side_tables_and_colliding_ids(data):
    test = extended(TEST, id=lambda n: f"{n + 1:05}")
    kaggle(data, *(extended(rows, shop=lambda n: n % 3) for rows in (TRAIN, test)))
    for part, rows in (("train", TRAIN), ("test", test)):
        write(data / f"{part}_meta.csv", [{"id": r["id"], "size": n % 7} for n, r in enumerate(rows * 2)])
    write(data / "shops.csv", [{"shop": n, "area": f"00{n}"} for n in range(3)])
    return {}


@layout
def a_splitter_and_a_scorer(data):
    names = {"class{y}_{id}.wav".format(**row): row for row in TRAIN}
    put(data, {f"clips/{name}": row["x"] for name, row in names.items()})
    put(data, {f"clips/new_{row['id']}.wav": row["x"] for row in TEST})
    put(data, {"annotations.json": json.dumps({"labels": {name: row["y"] for name, row in names.items()}})})
    put(data, {"description.md": "Label the clips.", "vocabulary.txt": "words"})
    write(data / "sample_submission.csv", [{"id": row["id"], "y": 0} for row in TEST])
    return {"splitter": SPLITTER, "proposal": OWN_METRIC, "scorer_source": SCORER}


def guess(task, scratch):
    """Scores seeded random predictions."""
    draw, form = random.Random(0), task.facts.layout
    options = form.classes if form.prediction == "label" else [0.1, 0.25, 0.9]

    def predict(row):
        return {name: draw.choice(options) for name in form.outputs}

    return task.score([solve(view.build(scratch), predict) for view in task.views])


def behaviour(task, scratch):
    views = [tree(view.build(scratch)) for view in [*task.views, task.full, task.trial] if view]
    return task.facts, views, guess(task, scratch), task.extremes(), task.reproducer({1: 1})


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def start(make, data, run, scratch):
    """Writes a format-1 run folder with one valid node."""

    def start(layout):
        task = make(**layout(data))
        task.save(run / "task")
        task.full.export(run / "input", scratch)
        scored = guess(task, scratch)
        nodes = [{"id": 1, "score": None}, {"id": 2, "score": scored.score}]
        put(run, {"journal.jsonl": "".join(json.dumps({"event": "node", "node": n}) + "\n" for n in nodes)})
        put(run / "nodes/2", {"predictions.parquet": scored.predictions, "submission.csv": scored.submission})
        put(run, {"best/reproduce.py": task.reproducer({2: 1}) + "raise SystemExit('it was run')\n"})
        return task

    return start


@pytest.fixture
def resume(script_sandbox, tmp_path):
    def resume(run):
        migrate(run, script_sandbox, tmp_path / "later")
        return Task.load(run / "task", script_sandbox, tmp_path / "later")

    return resume


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_migrated_task_behaves_as_before(start, resume, run, data, scratch, tmp_path, layout):
    before = behaviour(start(layout), scratch)
    shutil.rmtree(data)
    shutil.rmtree(scratch)
    assert resume(run).data_paths == []
    saved = tree(run / "task")
    assert json.loads(saved["task.json"])["format"] == 2
    assert str(tmp_path) not in str(saved)
    moved = run.rename(tmp_path / "moved")
    resume(moved)
    assert tree(moved / "task") == saved
    shutil.rmtree(moved / "input")
    assert behaviour(resume(moved), scratch) == before


def test_a_split_by_row_number_keeps_its_rows(start, resume, run, data, scratch):
    def numbered(data):
        kaggle(data, extended(TRAIN, index=lambda n: n), TEST)
        return {"split": "time", "split_column": "index"}

    old = start(numbered)
    shutil.rmtree(data)
    new = resume(run)
    assert list(new.views[0].test_rows) == list(old.views[0].test_rows)


def test_only_data_in_the_run_folder_is_fetched(start, resume, run, data, tmp_path):
    old = start(class_folders)
    assert old.data_paths == [data]
    before = tree(old.views[0].build(tmp_path / "one", fetch=pytest.fail))
    view = resume(run).views[0]
    driver = run.rename(tmp_path / "driver")

    def fetch(folder):
        return shutil.copytree(driver / folder.relative_to(run), tmp_path / "copy", copy_function=shutil.copy)

    assert tree(view.build(tmp_path / "two", fetch)) == before
    view.build(tmp_path / "two", fetch=pytest.fail)


def test_files_on_another_file_system_are_copied(start, resume, run, data, scratch, monkeypatch):
    def refuse(*paths):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    before = behaviour(start(class_folders), scratch)
    assert all(path.is_symlink() for path in (run / "input/train").iterdir())
    resume(run)
    shutil.rmtree(data)
    shutil.rmtree(scratch)
    assert behaviour(resume(run), scratch) == before


@pytest.mark.parametrize("lacking", ["input", "nodes", "best"])
def test_an_incomplete_run_keeps_reading_the_users_data(start, resume, run, data, lacking):
    start(plain)
    shutil.rmtree(run / lacking)
    assert resume(run).data_paths == [data]


@pytest.mark.parametrize("step", ["_write_own_ids", "_verify"])
def test_an_interrupted_migration_starts_again(start, resume, run, scratch, monkeypatch, step):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    before, saved = behaviour(start(plain), scratch), tree(run / "task")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(migration, step, interrupt)
        resume(run)
    assert saved.items() < tree(run / "task").items()
    assert behaviour(resume(run), scratch) == before


def edited(name, change):
    return lambda folder: write(folder / name, change(read(folder / name)))


@pytest.mark.parametrize(
    ("layout", "spoil", "reason"),
    [
        (plain, edited("train.csv", lambda rows: rows[1:]), "has 99 rows"),
        (plain, edited("test.csv", lambda rows: rows[::-1]), "its ids are not those"),
        (plain, edited("train.csv", lambda rows: [rows[0] | {"y": "1.0"}, *rows[1:]]), "labels have changed"),
        (plain, lambda folder: (folder / "test.csv").write_text(""), "cannot replace it"),
        (one_table_without_ids, edited("train.csv", lambda rows: extended(rows, y=lambda n: 0)), "scores"),
        (class_folders, lambda folder: next((folder / "train").iterdir()).unlink(), "is missing"),
    ],
)
def test_a_damaged_export_is_not_used(start, resume, run, data, layout, spoil, reason):
    start(layout)
    saved = tree(run / "task")
    spoil(run / "input")
    assert resume(run).data_paths == [data]
    shutil.rmtree(data)
    with pytest.raises(InputError, match=f"changed or moved.*{reason}"):
        resume(run)
    assert tree(run / "task") == saved


def test_a_change_to_the_stored_data_is_noticed(start, resume, run):
    start(plain)
    resume(run)
    (run / "task/data/train.arrow").write_bytes(b"cut short")
    with pytest.raises(InputError, match="has changed"):
        resume(run)


@pytest.mark.parametrize("archive", DATA_RUNS, ids=lambda path: path.name)
def test_a_released_run_is_migrated(archive, resume, run, scratch, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="tar")
    task = resume(run)
    assert task.data_paths == []
    assert tree(task.full.build(scratch)) == tree(run / "input")
    assert task.extremes()[1] == pytest.approx(task.facts.baseline)
    old, new = read(run / "submission.csv"), read(guess(task, scratch).submission)
    output = list(old[0])[-1]
    assert (list(new[0]), without(new, output)) == (list(old[0]), without(old, output))


def test_a_released_runs_nodes_blend_as_they_did(resume, run, tmp_path):
    with tarfile.open(FIXTURES / "format-1-folds.tar.gz") as tar:
        tar.extractall(tmp_path, filter="tar")
    result = json.loads((run / "result.json").read_text())
    nodes = {node: run / f"nodes/{node}/predictions.parquet" for node in result["submission_nodes"]}
    blend = resume(run).blend(nodes, tmp_path / "blend.csv")
    assert blend.weights == pytest.approx(result["submission_nodes"])
    assert blend.held_out_score == pytest.approx(result["blend_score"])
    assert blend.rival_score == pytest.approx(result["blend_rival_score"])
