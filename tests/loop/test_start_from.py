"""Runs that start from an earlier one."""

import shutil

import pyarrow.parquet as pq
import pytest
from author import Author, write_task
from harness import assert_whole, notices, table
from recordings import Layer, write_recordings
from scripted import resume, search

from mars_ray import api
from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.saved import SavedTask


def sealed_ids(run_dir):
    saved = SavedTask.load(run_dir / "task")
    dataset = Dataset.load(saved.data, run_dir)
    return set(dataset.own_ids.take(dataset.labelled[saved.partition.is_sealed]).to_pylist())


def test_leaders_and_lessons_carry_over_and_no_row_that_shaped_them_is_sealed(tmp_path):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    search(Author(), write_task(tmp_path / "old"), first, "budget.nodes=8", "task.metric=mae")
    old, known = api.load(first), {f"{row:05}" for row in range(200)} - sealed_ids(first)
    more = write_task(tmp_path / "more", rows=300)
    search(Author(), more, second, f"start_from={first}", "budget.nodes=1")
    shutil.rmtree(first)
    resume(author := Author(), second, "budget.nodes=7")
    state, nodes = assert_whole(second), table(second)
    assert state.task.metric == "mae" and [node["action"] for node in nodes[:3]] == ["carried"] * 3
    assert (
        api.load(second).files(1)["model.py"] and f"Node {old.result.best_node} of first" in nodes[0]["plan"]
    )
    assert len(sealed_ids(second)) >= 40 and not sealed_ids(second) & known and state.final
    carried = [lesson for lesson in table(second, "lessons") if lesson["origin"]]
    assert [lesson["text"] for lesson in carried] == old.lessons["text"].to_pylist() != []
    assert "From an earlier search" in author.asked("improve")[0] and str(first) in notices(second)

    search(Author(), write_task(tmp_path / "most", rows=330), third, f"start_from={second}", "budget.nodes=1")
    known |= {f"{row:05}" for row in range(300)} - sealed_ids(second)
    assert sealed_ids(third) and not sealed_ids(third) & known
    assert table(third, "lessons")[0]["origin"] == str(first)


def test_with_no_row_left_unknown_there_is_no_final_score(data, run_dir, tmp_path):
    search(Author(), data, run_dir, "budget.nodes=1", "task.sealed_share=0")
    result = search(
        Author(), None, tmp_path / "new", f"start_from={run_dir}", "budget.nodes=1", "task.sealed_share=null"
    )
    assert result.best_score and result.final_score is None and "Too few rows are new" in result.warnings[0]


def test_a_leader_that_fails_on_the_new_data_is_repaired(data, run_dir, tmp_path):
    fragile = "assert model.SLOPE == 2 or len(open('input/train.csv').readlines()) < 210"

    class Mender(Author):
        def debug(self, user):
            return "It was too fussy.\n" + self.set_slope(user, 2)

    search(Author(extra=fragile), data, run_dir, "budget.nodes=1")
    search(
        Mender(),
        write_task(tmp_path / "more", rows=600),
        new := tmp_path / "new",
        f"start_from={run_dir}",
        "budget.nodes=2",
    )
    assert [(node["action"], node["status"]) for node in table(new)] == [
        ("carried", "buggy"),
        ("debug", "valid"),
    ]


def test_a_repositorys_leader_gets_the_users_later_edits_and_scoring_code(tmp_path, run_dir):
    class Better(Author):
        def improve(self, user):
            return "Nearer.\n" + self.set_slope(user, 1.9)

    (repo := tmp_path / "repo").mkdir()
    (repo / "model.py").write_text("SLOPE = 1\n\n\n\n\nOFFSET = 0\n")
    (repo / "eval.py").write_text("import model\nprint(abs(model.SLOPE - 2) + model.OFFSET)\n")
    task = f"task.repo={repo}", "task.evaluate=python eval.py", "task.higher_is_better=false"
    assert search(Better(), None, run_dir, *task, "budget.nodes=2").best_score == pytest.approx(0.1)
    (repo / "model.py").write_text("SLOPE = 1\n\n\n\n\nOFFSET = 5\n")
    (repo / "eval.py").write_text("import model\nprint(10 * abs(model.SLOPE - 2) + model.OFFSET)\n")
    search(Author(), None, new := tmp_path / "new", f"start_from={run_dir}", "budget.nodes=2")
    assert [(node["action"], round(node["score"])) for node in table(new)] == [("given", 15), ("carried", 6)]
    assert "OFFSET = 0" not in (new / "best.patch").read_text()


def test_what_is_no_run_or_another_kind_of_task_is_refused(data, run_dir, tmp_path):
    with pytest.raises(InputError, match=r"start_from: .* holds no run"):
        search(Author(), data, run_dir, f"start_from={data}")
    search(Author(), data, run_dir, "budget.nodes=1")
    with pytest.raises(InputError, match="one of the two runs"):
        task = f"task.repo={data}", "task.evaluate=make", "task.higher_is_better=true"
        search(Author(), None, tmp_path / "new", f"start_from={run_dir}", *task)


def test_a_layout_script_is_used_again_and_its_known_units_are_not_sealed(tmp_path, run_dir):
    def units(run, sealed):
        rows = pq.read_table(run / "task/units.parquet").to_pylist()
        return {row["id"] for row in rows if (row["fold"] >= 1) == sealed}

    write_recordings(tmp_path / "old")
    write_recordings(tmp_path / "more", count=180)
    search(Layer(), tmp_path / "old", run_dir, "budget.nodes=1", "search.modular=false")
    result = search(
        author := Layer(),
        tmp_path / "more",
        new := tmp_path / "new",
        f"start_from={run_dir}",
        "budget.nodes=1",
    )
    assert not author.asked("splitter") and table(new)[0]["action"] == "carried" and result.final_score
    assert units(new, sealed=True) and not units(new, sealed=True) & units(run_dir, sealed=False)
