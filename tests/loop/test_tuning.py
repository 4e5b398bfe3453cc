"""Tuning in idle slots: real trials, in the real sandbox."""

import re
import threading
from contextlib import closing
from functools import partial

from author import write_task
from engineer import Engineer, solution
from harness import assert_whole, events, notices, wait_until
from loop.test_repository import make, score_in
from scripted import resume, search

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.loop.in_process import InProcess
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.search.study import NARROW_AFTER
from mars_ray.store.events import Tuned
from mars_ray.store.folder import RunFolder
from mars_ray.store.storage import FolderStorage

EXTENDED = "search=extended", "search.max_in_flight=1"


def ranged(slope, comment="0.5 to 3.5"):
    return solution(slope).replace(f"SLOPE = {slope}", f"SLOPE = {slope}  # tune: {comment}")


def after(condition, reply):
    """A reply that takes until the condition holds."""
    return lambda user: wait_until(condition) and reply


def test_a_clear_gain_becomes_a_node_with_no_model_call(data, run_dir):
    def is_tuned():
        return any(event["node"]["action"] == "tune" for event in events(run_dir, "node"))

    author = Engineer(ranged(1.0), after(is_tuned, solution(0.3)))
    result = search(author, data, run_dir, *EXTENDED, "budget.nodes=3")
    tuned = assert_whole(run_dir).nodes[2]
    assert (tuned.action, tuned.parents, result.best_node) == ("tune", [1], 2) and result.tuning_trials
    assert "SLOPE from 1.0 to" in tuned.plan and "error in the engine" not in notices(run_dir)
    assert tuned.expansion not in {event["expansion"] for event in events(run_dir, "call_started")}
    assert len(author.asked("solution_lesson")) == 1  # of the third node


def test_trials_end_with_their_gains_and_noise_makes_no_node(data, run_dir):
    def has_rested():
        count = len(events(run_dir, "tuned"))
        return count >= 10 and not threading.Event().wait(3) and len(events(run_dir, "tuned")) == count

    author = Engineer(ranged(2.0, "1.97 to 2.03"), after(has_rested, solution(0.3)), solution(0.2))
    trials = search(author, data, run_dir, *EXTENDED, "budget.nodes=3").tuning_trials
    assert "tune" not in {node.action for node in RunFolder(run_dir).load().nodes.values()}
    again = Engineer(after(has_rested, solution(0.4)), solution(0.5))
    more = resume(again, run_dir, "budget.nodes=5").tuning_trials - trials
    assert more < 2 * NARROW_AFTER  # it goes on from them: a new study would take at least this many
    values = [event["values"] for event in events(run_dir, "tuned")]
    assert sum(each in values[:trials] for each in values[trials:]) <= 1  # only the best runs again


def test_no_trial_runs_where_no_node_could_come_of_it(data, run_dir):
    author = Engineer(ranged(1.0), lambda user: threading.Event().wait(2) or solution(0.3))
    assert search(author, data, run_dir, *EXTENDED, "budget.nodes=2").tuning_trials == 0


def test_a_resume_takes_up_a_trial_that_had_not_become_a_node(data, run_dir):
    def is_tuned():
        return any(event["node"]["action"] == "tune" for event in events(run_dir, "node"))

    # Nothing in this range gains, so only the trial that is added to the journal can.
    first = ranged(3.0, "3.0 to 3.5"), after(lambda: events(run_dir, "tuned"), solution(0.3)), solution(0.2)
    search(Engineer(*first), data, run_dir, *EXTENDED, "budget.nodes=3")
    old = RunFolder(run_dir).load().tuned[0]
    with closing(TreeActor(partial(FolderStorage, RunFolder(run_dir)), lambda: old.elapsed)) as tree:
        tree.record(Tuned(node=1, code=old.code, values=dict.fromkeys(old.values, 2.0), score=1.0))
    resume(Engineer(after(is_tuned, solution(0.1))), run_dir, "budget.nodes=5")
    assert "SLOPE from 3.0 to 2.0" in RunFolder(run_dir).load().nodes[4].plan


def test_a_better_trial_that_finds_no_room_is_told_of(data, run_dir):
    def is_trying():
        return any(event["line"] == "trying" for event in events(run_dir, "progress"))

    # The trial starts while there is room, and ends after the last place has gone.
    slow = ranged(1.0, "1.5 to 2.5").replace(
        "import model\n", "import model, time\nif model.SLOPE > 1.2: print('trying'); time.sleep(4)\n"
    )
    last = after(lambda: events(run_dir, "tuned"), solution(0.2))
    search(
        Engineer(slow, after(is_trying, solution(0.3)), last),
        data,
        run_dir,
        *EXTENDED,
        "budget.nodes=3",
        "resources.slots=3",
    )
    assert "A resume takes it up" in notices(run_dir)


def test_a_trial_gives_its_slot_to_written_code(data, run_dir):
    def is_trying():
        return any(event["line"] == "trying" for event in events(run_dir, "progress"))

    endless = ranged(1.0).replace(
        "import model\n", "import model, time\nif model.SLOPE != 1: print('trying'); time.sleep(600)\n"
    )
    author = Engineer(endless, after(is_trying, solution(2)), solution(0.3))
    result = search(author, data, run_dir, *EXTENDED, "budget.nodes=3", "resources.slots=1")
    trial = next(each for each in assert_whole(run_dir).executions.values() if each.purpose == "tuning")
    assert result.best_node == 2 and not trial.measured  # it was cut off


def test_a_range_that_cannot_be_read_is_named(tmp_path, run_dir):
    author = Engineer(
        ranged(1.0, "higher"), after(lambda: "not tuned" in notices(run_dir), solution(2)), solution(0.3)
    )
    search(author, write_task(tmp_path / "data"), run_dir, *EXTENDED, "budget.nodes=3")
    assert re.search(r"model.py, line \d+: SLOPE = 1.0  # tune: higher", notices(run_dir))


def test_offline_a_repositorys_constants_are_tuned_but_not_those_that_score_or_do_nothing(tmp_path, run_dir):
    files = {
        "config.py": "WIDTH = 0.4\nN_TEST = 1.7\nSEED = 3\nDROPOUT = 0.1\n",
        "eval.py": "from config import N_TEST\nimport config\nprint((vars(config)['WIDTH'] - N_TEST) ** 2)\n",
    }
    settings = f"task.repo={make(tmp_path / 'repo', files)}", "task.evaluate=python eval.py", "llm=offline"
    more = "task.higher_is_better=false", "resources.slots=2", "budget.time=20s", f"run_dir={run_dir}"
    result = api.start(settings_from([*settings, *more]), backend=InProcess()).result
    state = assert_whole(run_dir)
    assert result.best_score == score_in(run_dir / "best") < 0.2 and state.nodes[2].action == "tune"
    assert {key for trial in state.tuned for key in trial.values} == {"config.py:WIDTH"}
    assert result.final_score == result.best_score
