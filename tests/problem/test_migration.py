"""A format-1 run must go on from its own folder, with the user's data gone.

format-1-layouts.tar.xz holds generated data in each layout, and what release 0.2.0 prepared from it: the task,
input/, and one node that predicted as `guess` does. Its task.data is /proc/self/cwd/data.
"""

import json
import os
import shutil
import tarfile
import zlib
from pathlib import Path

import pytest
from problem.builders import put, read, solve, tree, without, write

from mars_ray.errors import InputError
from mars_ray.problem.data import migration
from mars_ray.problem.data.migration import migrate
from mars_ray.problem.data.table_task import TableTask

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA_RUNS = [FIXTURES / f"format-1{name}.tar.gz" for name in ("", "-folds", "-table")]
with tarfile.open(FIXTURES / "format-1-layouts.tar.xz") as archive:
    LAYOUTS = [name for name in archive.getnames() if "/" not in name]


def guess(task, scratch):
    """Scores predictions that depend on a row's x or on its file, and on nothing else."""
    form = task.facts.layout
    options = form.classes if form.prediction == "label" else [0.1, 0.25, 0.9]

    def submission(folder):
        def predict(row):
            path = folder / next((row[c] for c in ("file", "image", "clip") if c in row), "none")
            seen = row.get("x") or str(tree(path) if path.is_dir() else path.read_bytes())
            return {name: options[zlib.crc32((name + seen).encode()) % len(options)] for name in form.outputs}

        return solve(folder, predict)

    return task.score([submission(view.build(scratch)) for view in (*task.views, task.ahead) if view])


def score_of_sample(task, scratch):
    views = filter(None, [*task.views, task.ahead])
    return task.score([(view.build(scratch) / "sample_submission.csv").read_bytes() for view in views]).score


def assert_as_before(task, run, scratch):
    scored = guess(task, scratch)
    assert scored.score == pytest.approx(
        json.loads((run / "journal.jsonl").read_text().split("\n")[1])["node"]["score"]
    )
    assert score_of_sample(task, scratch) == pytest.approx(task.facts.baseline)
    if not task.facts.has_test:
        assert scored.submission is None
        return
    old, new = read(run / "nodes/2/submission.csv"), read(scored.submission)
    outputs = list(old[0])[-len(task.facts.layout.outputs) :]
    assert (list(new[0]), without(new, *outputs)) == (list(old[0]), without(old, *outputs))
    assert new == old or task.facts.layout.prediction == "probabilities"  # which now sum to 1


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def layouts(tmp_path_factory):
    with tarfile.open(FIXTURES / "format-1-layouts.tar.xz") as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("layouts"), filter="tar")
    return folder


@pytest.fixture
def start(layouts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda layout: shutil.copytree(layouts / layout, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def resume(script_sandbox, tmp_path):
    def resume(run):
        migrate(run, script_sandbox, tmp_path / "later")
        return TableTask.load(run / "task", script_sandbox, tmp_path / "later")

    return resume


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_migrated_task_behaves_as_before(start, resume, run, data, scratch, tmp_path, layout):
    start(layout)
    shutil.rmtree(data)
    assert resume(run).data_paths == []
    saved, exported = tree(run / "task"), tree(run / "input")
    assert json.loads(saved["task.json"])["format"] == 2
    assert str(tmp_path) not in str(saved)
    moved = run.rename(tmp_path / "moved")
    shutil.rmtree(moved / "input")
    task = resume(moved)
    assert tree(moved / "task") == saved
    assert tree(task.full.build(scratch)) == exported
    assert_as_before(task, moved, scratch)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_run_without_its_export_is_read_from_the_users_data(start, resume, run, scratch, layout):
    start(layout)
    shutil.rmtree(run / "input")
    assert_as_before(resume(run), run, scratch)


@pytest.mark.parametrize("lacking", ["nodes", "best"])
def test_so_is_one_without_a_valid_node(start, resume, run, data, scratch, lacking):
    start("plain")
    shutil.rmtree(run / lacking)
    assert tree(resume(run).full.build(scratch)) == tree(run / "input")


def test_only_data_in_the_run_folder_is_fetched(start, resume, run, data, tmp_path):
    start("class_folders")
    shutil.rmtree(data)
    view = resume(run).views[0]
    before = tree(view.build(tmp_path / "one"))
    driver = run.rename(tmp_path / "driver")

    def fetch(folder):
        return shutil.copytree(driver / folder.relative_to(run), tmp_path / "copy", copy_function=shutil.copy)

    assert tree(view.build(tmp_path / "two", fetch)) == before
    view.build(tmp_path / "two", fetch=pytest.fail)


def test_files_on_another_file_system_are_copied(start, resume, run, data, scratch, monkeypatch):
    def refuse(*paths):
        raise OSError("Invalid cross-device link")

    start("class_folders")
    monkeypatch.setattr(os, "link", refuse)
    for path in (run / "input/train").iterdir():
        path.symlink_to(path.rename(data / path.name))
    resume(run)
    shutil.rmtree(data)
    assert_as_before(resume(run), run, scratch)


def test_an_interrupted_migration_starts_again(start, resume, run, scratch, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    start("plain")
    saved = tree(run / "task")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(migration, "_verify", interrupt)
        resume(run)
    assert saved.items() < tree(run / "task").items()
    assert_as_before(resume(run), run, scratch)


def edited(name, change):
    return lambda folder: write(folder / name, change(read(folder / name)))


@pytest.mark.parametrize(
    ("layout", "spoil", "reason"),
    [
        ("plain", edited("train.csv", lambda rows: rows[1:]), "has 99 rows"),
        ("plain", edited("test.csv", lambda rows: rows[::-1]), "labels have changed"),
        (
            "plain",
            edited("train.csv", lambda rows: [rows[0] | {"y": "1.0"}, *rows[1:]]),
            "labels have changed",
        ),
        ("plain", lambda folder: (folder / "test.csv").write_text(""), "input"),
        ("one_table_without_ids", edited("train.csv", lambda rows: [r | {"y": 0} for r in rows]), "scores"),
        ("class_folders", lambda folder: next((folder / "train").iterdir()).unlink(), "No such file"),
    ],
)
def test_a_damaged_export_is_not_used(start, resume, run, data, tmp_path, scratch, layout, spoil, reason):
    start(layout)
    saved = tree(run / "task")
    spoil(run / "input")
    data.rename(tmp_path / "away")
    with pytest.raises(InputError, match=f"changed or moved.*{reason}"):
        resume(run)
    assert tree(run / "task") == saved
    (tmp_path / "away").rename(data)
    assert_as_before(resume(run), run, scratch)


def test_a_change_to_the_stored_data_is_noticed(start, resume, run):
    start("plain")
    resume(run)
    put(run, {"task/data/0.arrow": b"cut short"})
    with pytest.raises(InputError, match="has changed"):
        resume(run)


@pytest.mark.parametrize("archive", DATA_RUNS, ids=lambda path: path.name)
def test_a_released_run_is_migrated(archive, resume, run, scratch, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="tar")
    task = resume(run)
    assert task.data_paths == []
    assert tree(task.full.build(scratch)) == tree(run / "input")
    assert score_of_sample(task, scratch) == pytest.approx(task.facts.baseline)
    samples = [(view.build(scratch) / "sample_submission.csv").read_bytes() for view in task.views]
    if not task.facts.has_test:
        assert task.score(samples).submission is None
        return
    old, new = read(run / "submission.csv"), read(task.score(samples).submission)
    output = list(old[0])[-1]
    assert (list(new[0]), without(new, output)) == (list(old[0]), without(old, output))


def test_a_released_runs_nodes_blend_as_they_did(resume, run, tmp_path):
    with tarfile.open(FIXTURES / "format-1-folds.tar.gz") as tar:
        tar.extractall(tmp_path, filter="tar")
    result = json.loads((run / "result.json").read_text())
    nodes = {node: run / f"nodes/{node}/predictions.parquet" for node in result["submission_nodes"]}
    blend = resume(run).blend(nodes, bool, tmp_path / "blend.csv")
    assert blend.weights.keys() == result["submission_nodes"].keys()
    assert blend.held_out_score == pytest.approx(result["blend_score"])
    assert blend.rival_score == pytest.approx(result["blend_rival_score"])
