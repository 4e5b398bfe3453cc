"""Folds, trials, limits and the clock, in process."""

import time

import pytest
from author import MODEL, Author, write_task
from harness import assert_whole, events, notices
from scripted import resume, search

from mars_ray.execution.runner import JobLost
from mars_ray.loop.in_process import LocalRunner
from mars_ray.solution.blocks import Write, render

ONE_BY_ONE = "search.max_in_flight=1"
TRAIN = 'open("fitted.txt", "w").write(str(len(open("input/train.csv").readlines()) - 1))'


class Typo(Author):
    def module(self, user):
        return render(Write("model.py", MODEL.format(slope=None)))


def purposes(run_dir):
    return [event["purpose"] for event in events(run_dir, "execution_started")]


def test_long_solutions_are_tried_on_a_sample_and_each_fold_is_an_execution(tmp_path, run_dir):
    data = write_task(tmp_path / "data", rows=4000)
    more = (
        "budget.nodes=2",
        ONE_BY_ONE,
        "task.folds=3",
        "search.trial_above=20s",
        "memory.k_m=0",
        "task.sealed_share=0",
    )
    fails_on_all_rows = f"{TRAIN}; assert len(open('input/train.csv').readlines()) <= 4000"
    result = search(author := Typo(extra=fails_on_all_rows), data, run_dir, *more)
    state = assert_whole(run_dir)
    buggy, valid = state.nodes.values()
    assert "small sample" in buggy.problem and valid.score is not None
    assert purposes(run_dir) == ["explore", "check", "trial", "trial", *["solution"] * 3, "rerun"]
    assert [each.node for each in state.executions.values()] == [None, None, 1, None, 2, 2, 2, None]
    assert result.submission_source == "search" and "answer stands" in notices(run_dir)
    assert sum(int(path.read_text()) for path in run_dir.glob("best/fold-[123]/fitted.txt")) == 8000
    assert not author.asked("solution_lesson") and not author.asked("debug_lesson")


def test_a_lost_fold_runs_again_alone_and_lost_trained_files_are_made_again(data, run_dir, monkeypatch):
    def losing(method, is_due):
        async def lose_once(self, *args):
            if method.__name__ not in lost and is_due():
                lost.add(method.__name__)
                raise JobLost("The machine has gone.")
            return await method(self, *args)

        monkeypatch.setattr(LocalRunner, method.__name__, lose_once)

    lost = set()
    losing(LocalRunner.run, lambda: purposes(run_dir).count("solution") == 2)
    losing(LocalRunner.collect, lambda: True)
    search(Author(extra=TRAIN), data, run_dir, "budget.nodes=1", "task.folds=3", "ending.rerun=false")
    assert purposes(run_dir).count("solution") == (3 + 1) + 3 and assert_whole(run_dir).best.id == 1
    assert len(list(run_dir.glob("best/*/fitted.txt"))) == 3


@pytest.mark.parametrize(
    ("more", "seconds", "reason"),
    [
        (["search.n_d=2"], 0, "after 2 repairs"),
        (["budget.node_time=0.4s"], 60, "after twice budget.node_time"),
    ],
)
def test_a_chain_ends_at_its_limits(data, run_dir, more, seconds, reason):
    class Hopeless(Author):
        def slope(self):
            return [super().slope()]

    search(Hopeless(seconds), data, run_dir, "budget.nodes=4", ONE_BY_ONE, "search.modular=false", *more)
    first = assert_whole(run_dir).expansions[1]
    assert first.status == "failed" and reason in first.reason


def test_a_repair_that_had_no_room_is_made_on_resume(data, run_dir):
    assert search(Typo(), data, run_dir, "budget.nodes=1").stop_reason == "nodes"
    resume(Typo(), run_dir, "budget.nodes=2")
    state = assert_whole(run_dir)
    assert (state.best.action, state.best.parent) == ("debug", 1) and state.expansions[1].status == "valid"


def test_open_chains_never_take_a_resume_past_its_node_budget(data, run_dir):
    search(Typo(), data, run_dir, "budget.nodes=4", "resources.slots=4", "search.n_s=1")
    for limit in (5, 7):
        assert resume(Typo(), run_dir, f"budget.nodes={limit}").nodes == limit


class Slow(Author):
    """Improvements never end, and neither does the model, from the third of them on."""

    def __call__(self, system, user):
        if len(self.asked("improve")) >= 2:
            time.sleep(90)
        return super().__call__(system, user)

    def improve(self, user):
        return "Think.\n" + self.set_slope(user, f"__import__('time').sleep(600 + {self.slope()})")


def test_the_deadline_holds_whatever_is_running(data, run_dir):
    result = search(Slow(), data, run_dir, "budget.time=15s", "budget.node_time=1h", "search.modular=false")
    state = assert_whole(run_dir)
    assert state.stopped.reason == "time" and state.seconds <= 15
    assert all(node.score is not None for node in state.nodes.values())  # the deadline is no solution's fault
    assert result.submission_source in ("rerun", "blend_rerun")


@pytest.mark.parametrize("jump", [86400, -86400])
def test_a_jump_of_the_wall_clock_uses_none_of_the_budget(data, run_dir, monkeypatch, jump):
    class Jumping(Author):
        def improve(self, user):
            monkeypatch.setattr(time, "time", lambda: real() + jump)
            return super().improve(user)

    real, began = time.time, time.monotonic()
    result = search(Jumping(), data, run_dir, "budget.nodes=4", ONE_BY_ONE)
    state = assert_whole(run_dir)
    assert (result.stop_reason, result.nodes) == (
        "nodes",
        4,
    ) and 0 < result.seconds < time.monotonic() - began
    assert all(0 < each.start < each.end <= result.seconds for each in state.executions.values())
    assert resume(Author(), run_dir, "budget.nodes=5").nodes == 5


def test_a_trial_whose_processes_all_wait_until_its_time_ends_has_failed(tmp_path, run_dir):
    data, hangs = write_task(tmp_path / "data", rows=4000), Author(extra="os.fork(); time.sleep(600)")
    search(hangs, data, run_dir, "budget.nodes=1", "search.trial_above=16s")
    assert "It had hung" in assert_whole(run_dir).nodes[1].problem and "solution" not in purposes(run_dir)
