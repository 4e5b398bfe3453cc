"""The answer in best/ is replaced only by a whole and better one."""

import os
import signal
import threading

import pytest
from author import Author
from harness import assert_whole, contents, events, notices, wait_until
from scripted import finish, resume, search

from mars_ray.loop import publishing
from mars_ray.problem.data.problem import DataProblem
from mars_ray.store import best

# Each solution saves the number of rows that it trained on. On all 200, it does what the file `gate` says.
TRAIN = """
rows = len(open("input/train.csv").readlines()) - 1
open("fitted.txt", "w").write(str(rows))
if rows == 200:
    exec(open("{gate}").read())
"""
ONE_BY_ONE = "search.max_in_flight=1"


class Slopes(Author):
    """Writes these slopes in turn. The true one is 2, so a blend wins where they lie on both sides of it."""

    def __init__(self, gate, *slopes):
        super().__init__(extra=TRAIN.format(gate=gate))
        self.slope = iter(slopes).__next__


@pytest.fixture
def gate(tmp_path):
    (tmp_path / "gate").mkdir()
    (gate := tmp_path / "gate/gate").write_text("")
    return gate


@pytest.fixture
def run(data, run_dir, gate):
    def run(*slopes, more=()):
        settings = f"budget.nodes={len(slopes)}", f"execution.read={gate.parent}", ONE_BY_ONE, *more
        return search(Slopes(gate, *slopes), data, run_dir, *settings)

    return run


def fitted(run_dir):
    return sorted(int(path.read_text()) for path in (run_dir / "best").rglob("fitted.txt"))


@pytest.mark.parametrize("more", [(), ("ending.rerun=false",)])
def test_a_blend_with_no_rerun_has_its_members_trained_files(run, run_dir, gate, more):
    gate.write_text("raise MemoryError")
    assert run(1.5, 2.4, more=more).submission_source == "blend" and assert_whole(run_dir)
    assert fitted(run_dir) == [138, 138] and ("MemoryError" in notices(run_dir)) == (not more)


def test_a_blend_may_take_a_node_that_does_not_lead(run, run_dir):
    result = run(1.6, 1.55, 1.5, 3.1, more=["ending.blend=2"])
    assert list(result.submission_nodes) == [1, 4] and 4 not in {n.id for n in assert_whole(run_dir).leaders}
    assert result.submission_source == "blend_rerun" and fitted(run_dir) == [200, 200] and result.final_score


def test_where_such_a_blends_rerun_fails_the_best_node_still_gets_its_own(run, run_dir, gate):
    gate.write_text("import model; assert model.SLOPE < 3")
    result = run(1.6, 1.55, 1.5, 3.1, more=["ending.blend=2"])
    assert (result.submission_source, list(result.submission_nodes)) == ("rerun", [1])
    assert fitted(run_dir) == [200] and result.final_score and "Node 4" in notices(run_dir)


def test_finish_completes_an_ending_that_failed_and_then_changes_nothing(run, run_dir, gate):
    gate.write_text("raise MemoryError")
    run(1.5, 2.4)
    gate.write_text("")
    result = finish(run_dir)
    assert (result.submission_source, result.stop_reason) == ("blend_rerun", "nodes") and fitted(run_dir) == [
        200,
        200,
    ]
    before, executions = contents(run_dir / "best"), len(events(run_dir, "execution_started"))
    assert finish(run_dir).submission_source == "blend_rerun" and assert_whole(run_dir)
    assert contents(run_dir / "best") == before and len(events(run_dir, "execution_started")) == executions


@pytest.mark.parametrize("second_rerun", ["raise MemoryError", "print('waiting'); time.sleep(600)"])
def test_a_finished_answer_outlasts_a_second_ending_that_fails_or_is_interrupted(
    run, run_dir, gate, second_rerun
):
    def interrupt():
        wait_until(lambda: any(event["line"] == "waiting" for event in events(run_dir, "progress")))
        os.kill(os.getpid(), signal.SIGINT)

    assert run(1.6).submission_source == "rerun"
    before = contents(run_dir / "best")
    gate.write_text(second_rerun)
    if "waiting" in second_rerun:
        threading.Thread(target=interrupt, daemon=True).start()
    result = resume(Slopes(gate, 2.6), run_dir, "budget.nodes=2")
    assert result.stop_reason == ("signal" if "waiting" in second_rerun else "nodes")
    assert contents(run_dir / "best") == before and assert_whole(run_dir).answered.source == "rerun"
    gate.write_text("")
    assert finish(run_dir).submission_source == "blend_rerun" and fitted(run_dir) == [200, 200]


def test_a_new_best_node_replaces_a_finished_blend_only_if_it_beats_the_blend(run, run_dir, gate):
    assert run(1.2, 2.7).submission_source == "blend_rerun"
    gate.write_text("raise MemoryError")
    result = resume(Slopes(gate, 1.5), run_dir, "budget.nodes=3")
    assert (
        result.best_node == 3 and result.submission_source == "blend_rerun" and fitted(run_dir) == [200, 200]
    )


def test_a_better_node_replaces_a_finished_answer_with_its_own_files(run, run_dir, gate):
    run(1.2, more=["ending.blend=1"])
    gate.write_text("raise MemoryError")
    assert resume(Slopes(gate, 2), run_dir, "budget.nodes=2").submission_nodes == {2: 1}
    assert fitted(run_dir) == [138] and assert_whole(run_dir)
    assert [path.parent.name for path in run_dir.glob("nodes/*/trained")] == ["2"]


def test_a_stop_between_installing_an_answer_and_recording_it_loses_nothing(run, run_dir, monkeypatch):
    def install_then_stop(folder, stage, answer):
        install(folder, stage, answer)
        if answer.rerun:
            raise SystemExit

    install = best.install
    with monkeypatch.context() as patch:
        patch.setattr(best, "install", install_then_stop)
        patch.setattr(publishing.Publisher, "repair", lambda self, state: None)  # as after kill -9
        assert run(1.5).submission_source == "search"
    assert finish(run_dir).submission_source == "rerun" and assert_whole(run_dir) and fitted(run_dir) == [200]
    assert [event["purpose"] for event in events(run_dir, "execution_started")].count("rerun") == 1


def test_an_error_in_the_blend_leaves_the_best_node_its_rerun(run, run_dir, monkeypatch):
    monkeypatch.setattr(DataProblem, "blend", lambda *_: 1 / 0)
    assert run(1.5, 2.4).submission_source == "rerun" and "ZeroDivisionError" in notices(run_dir)


def test_the_search_leaves_the_time_that_scoring_was_measured_to_take(data, run_dir, monkeypatch):
    def slowly(method):
        def call(self, *args):
            threading.Event().wait(0 if args[0] in ("explore", "check", "rerun") else 3)
            return method(self, *args)

        monkeypatch.setattr(DataProblem, method.__name__, call)

    slowly(DataProblem.score)
    slowly(DataProblem.merge)
    result = search(Author(seconds=0.2), data, run_dir, "budget.time=20s", "ending.blend=1")
    assert (result.stop_reason, result.submission_source) == ("time", "rerun") and result.seconds < 20
