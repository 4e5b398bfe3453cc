"""Stopping early, folds side by side, and merges, under search=extended."""

import re

import pytest
from author import write_task
from engineer import Engineer, run, solution
from harness import assert_whole, events, notices
from scripted import search

from mars_ray.report.page import write_report
from mars_ray.search.policy import Decision, ExtendedPolicy
from mars_ray.store.folder import RunFolder

EXTENDED = "search=extended", "search.max_in_flight=1"
DIVERGING = """\
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: print("saving") or sys.exit({status}))
for step in range(1, 5000):
    print(f"progress {{step}}/5000 loss=nan")
    time.sleep(0.05)
"""


def jobs(run_dir, expansion):
    started = events(run_dir, "execution_started")
    return [event for event in started if event["purpose"] == "solution" and event["expansion"] == expansion]


@pytest.mark.parametrize(("more", "folds_run"), [((), 1), (("search.prune=false",), 5)])
def test_a_solution_far_behind_its_parent_is_dropped_and_a_close_one_is_not(
    tmp_path, run_dir, more, folds_run
):
    author = Engineer(*(f"A slope of {slope}.\n{solution(slope)}" for slope in (2, 0.5, 2.02)))
    settings = "task.folds=5", "resources.slots=1", "budget.nodes=3", *more
    search(author, write_task(tmp_path / "data", 1000), run_dir, *EXTENDED, *settings)
    state = assert_whole(run_dir)
    assert [len(jobs(run_dir, expansion)) for expansion in (1, 2, 3)] == [5, folds_run, 5]
    assert state.nodes[2].pruned == (not more) == ("stopped: It was dropped after 1 of 5" in author.heard[2])
    assert [node.action for node in state.nodes.values()] == ["draft", "improve", "improve"]


def test_on_few_rows_nothing_is_dropped(tmp_path, run_dir):
    settings = "task.folds=3", "resources.slots=1", "budget.nodes=2"
    search(
        Engineer(solution(2), solution(0.5)),
        write_task(tmp_path / "data", 120),
        run_dir,
        *EXTENDED,
        *settings,
    )
    assert assert_whole(run_dir).nodes[2].status == "valid"


def test_folds_run_side_by_side_and_give_the_same_node(data, tmp_path):
    found = []
    for parallel in (True, False):
        settings = "task.folds=3", "resources.slots=3", "budget.nodes=1", f"search.parallel_folds={parallel}"
        search(Engineer(solution(2)), data, run_dir := tmp_path / str(parallel), *EXTENDED, *settings)
        assert len({job["slot"] for job in jobs(run_dir, 1)}) == (3 if parallel else 1)
        found.append((assert_whole(run_dir).best.score, (run_dir / "nodes/1/submission.csv").read_bytes()))
    assert found[0] == found[1]


def test_one_failing_fold_ends_the_others_and_is_what_the_repair_sees(data, run_dir):
    failing = solution(2).replace(
        "os.makedirs",
        "assert rows[0]['id'] == '00000', 'my fold'\n__import__('time').sleep(600)\nos.makedirs",
    )
    author = Engineer(failing, solution(2))
    settings = "task.folds=3", "resources.slots=3", "budget.nodes=2", "task.sealed_share=0"
    search(author, data, run_dir, *EXTENDED, *settings)
    assert "my fold" in author.heard[1] and assert_whole(run_dir).best.action == "debug"


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
@pytest.mark.parametrize("status", [0, 1])
def test_a_diverging_job_gets_a_signal_and_is_scored_if_it_saves(data, run_dir, status, sandbox):
    diverging = solution(2).replace(
        "write(bytes(0))\n", "write(bytes(0))\n" + DIVERGING.format(status=status)
    )
    author = Engineer(diverging, solution(1))
    search(author, data, run_dir, *EXTENDED, "budget.nodes=2", f"execution.sandbox={sandbox}")
    state, log = assert_whole(run_dir), (run_dir / "nodes/1/log.txt").read_text()
    assert "saving" in log and "diverged" in (state.nodes[1].problem if status else log)
    assert state.nodes[1].status == ("pruned" if status else "valid") and state.nodes[2].action != "debug"
    assert state.answered.rerun and state.final


class TwoDrafts(ExtendedPolicy):
    def next(self, room):
        decision = super().next(room)
        return Decision("draft") if decision and room.nodes < 2 else decision


def test_a_merge_has_two_parents_in_git_and_in_the_story(data, run_dir):
    reading = run("grep -r ^SLOPE _scratch")
    author = Engineer(solution(1), solution(1.2), reading, "Both.\n" + solution(2))
    settings = "search=extended", "budget.nodes=3", "search.merge_share=0.5", "search.max_in_flight=1"
    search(author, data, run_dir, *settings, policy=TwoDrafts)
    state = assert_whole(run_dir)
    assert (state.best.action, state.best.parents) == ("merge", [2, 1]) and "engine" not in notices(run_dir)
    assert "## A second solution" in author.heard[2] and "node_1/model.py:SLOPE = 1\n" in author.heard[3]
    assert re.search(r"merge · .*node 3.*, with .*node 1", write_report(RunFolder(run_dir)).read_text(), re.I)
