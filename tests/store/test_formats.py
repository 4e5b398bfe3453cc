"""A run folder that a release wrote opens in every later one. Never regenerate these archives."""

import json
import shutil
import tarfile
from pathlib import Path
from unittest.mock import ANY

import pandas as pd
import pytest
from author import TwoSteps
from harness import assert_whole, contents, events, mars_ray, table
from scripted import backend

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.loop.in_process import InProcess
from mars_ray.report.page import write_report
from mars_ray.store import migration
from mars_ray.store.folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Each is an offline or scripted run, whose paths start with /proc/self/cwd so that it works anywhere."""

    def unpack(name):
        with tarfile.open(FIXTURES / f"{name}.tar.gz") as tar:
            tar.extractall(tmp_path, filter="tar")
        monkeypatch.chdir(tmp_path)
        return tmp_path / "run"

    return unpack


def stored(run_dir):
    return json.loads((run_dir / "result.json").read_text())


@pytest.mark.parametrize("name", sorted(path.name.split(".")[0] for path in FIXTURES.glob("format-1*.gz")))
def test_a_stored_run_opens_unchanged_and_resumes(unpack, tmp_path, name):
    run_dir = unpack(name)
    files, result, rows, before = contents(run_dir), stored(run_dir), table(run_dir), api.load(run_dir)
    assert before.result.model_dump(mode="json", include=set(result)) == pytest.approx(
        result | {"submission_nodes": ANY, "score_note": ANY}
    )
    assert before.result.final_score is None
    assert {str(node): weight for node, weight in before.result.submission_nodes.items()} == result[
        "submission_nodes"
    ]
    assert before.nodes.drop_columns(["parents", "numbers", "hint"]).to_pylist() == rows and before.files(
        result["best_node"]
    )
    assert (
        before.lessons.drop_columns("origin").to_pylist() == table(run_dir, "lessons")
        and contents(run_dir) == files
    )
    assert write_report(RunFolder(run_dir)).stat().st_size

    shutil.rmtree(tmp_path / "data", ignore_errors=True)  # it resumes from the tables that it exported
    api.resume(run_dir, f"budget.nodes={result['nodes'] + 1}", backend=InProcess())
    nodes = list(assert_whole(run_dir).nodes.values())
    assert [node.commit for node in nodes[:-1]] == [row["commit"] for row in rows] and nodes[-1].score
    assert (run_dir / "journal.format-1.jsonl").read_bytes() == files["journal.jsonl"]
    assert events(run_dir, "started")[0]["format"] == 2
    if "submission.csv" in files:
        old, new = (each["submission.csv"].splitlines() for each in (files, contents(run_dir)))
        assert old[0] == new[0] and [row.split(b",")[0] for row in old] == [row.split(b",")[0] for row in new]


@pytest.mark.parametrize("name", ["table", "forecast", "repository"])
def test_a_stored_run_of_format_2_opens_unchanged_and_resumes(unpack, name):
    run_dir = unpack(f"format-2-{name}")
    files, result, rows, before = contents(run_dir), stored(run_dir), table(run_dir), api.load(run_dir)
    assert before.result.model_dump(mode="json", include=set(result)) == result and result["final_score"]
    assert before.nodes.select(list(rows[0])).to_pylist() == rows and contents(run_dir) == files
    assert write_report(RunFolder(run_dir)).stat().st_size

    is_scripted = name == "table"
    if is_scripted:
        predicted = before.predict("data/test.csv")["y"].tolist()
        assert predicted == pytest.approx(pd.read_csv(run_dir / "submission.csv")["y"].tolist())
    author = TwoSteps()
    author.slope = lambda: 2.01
    after = api.resume(
        run_dir,
        f"budget.nodes={result['nodes'] + 1}",
        backend=backend(author) if is_scripted else InProcess(),
    )
    nodes = list(assert_whole(run_dir).nodes.values())
    assert [node.commit for node in nodes[:-1]] == [row["commit"] for row in rows] and nodes[-1].score
    assert after.result.final_score


def test_a_migration_that_is_killed_starts_again_and_keeps_the_answer(unpack, monkeypatch):
    def until_the_journal(path, content):
        assert path.name != "journal.jsonl", "killed"
        write(path, content)

    run_dir, write = unpack("format-1"), migration.write_atomically
    result, answer = stored(run_dir), contents(run_dir / "best")
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="killed"):
        patch.setattr(migration, "write_atomically", until_the_journal)
        api.finish(run_dir, backend=InProcess())
    assert api.finish(run_dir, backend=InProcess()).result.submission_source == result["submission_source"]
    assert answer.items() <= contents(run_dir / "best").items() and assert_whole(run_dir)


def test_a_stored_run_resumes_on_ray(unpack, tmp_path):
    run_dir = unpack("format-1")
    mars_ray("resume", run_dir, f"budget.nodes={stored(run_dir)['nodes'] + 1}", cwd=tmp_path)
    assert list(assert_whole(run_dir).nodes.values())[-1].score


def test_a_stored_run_takes_a_hint_and_a_new_run_starts_from_it(unpack, tmp_path):
    files = contents(run_dir := unpack("format-1-table"))
    settings = settings_from(
        ["llm=offline", "start_from=run", "task.data=run/input", "run_dir=new", "budget.nodes=1"]
    )
    new = api.start(settings, backend=InProcess())
    assert new.nodes["action"].to_pylist() == ["carried"] and new.result.best_score
    assert new.result.final_score is None and contents(run_dir) == files  # every row has shaped that run
    api.hint(run_dir, "Try trees.")
    api.resume(
        run_dir, f"budget.nodes={stored(run_dir)['nodes'] + 1}", "resources.slots=1", backend=InProcess()
    )
    assert table(run_dir)[-1]["hint"] == 1 and len(assert_whole(run_dir).hints) == 1
