"""An operator and a policy of a test's own, in a real search."""

import re

from author import Author
from harness import assert_whole, events, table
from scripted import search

from mars_ray.report.page import write_report
from mars_ray.search.policy import Decision, MarsPolicy
from mars_ray.store.folder import RunFolder


class Crossing(MarsPolicy):
    def next(self, room):
        if self.scheduler.tree.in_flight:
            return None
        return Decision("draft") if room.nodes < 2 else Decision("loop.crossover.midpoint", parents=(1, 2))


class Halfway(Author):
    def __call__(self, system, user):
        if "halfway between these" not in user:
            return super().__call__(system, user)
        slopes = list(map(float, re.findall(r"^SLOPE = (.*)", user, re.M)))
        return "Meet in the middle.\n" + self.set_slope(user, sum(slopes) / 2)

    def slope(self):
        return 1.0 if len(self.asked("module")) == 1 else 3.0


def test_a_search_uses_an_operator_of_one_module_and_one_template(data, run_dir):
    search(Halfway(), data, run_dir, "budget.nodes=3", policy=Crossing)
    state, crossed = assert_whole(run_dir), table(run_dir)[2]
    assert (crossed["action"], crossed["plan"]) == ("midpoint", "Meet in the middle.")
    assert (crossed["parents"], crossed["parent"]) == ([1, 2], 1)
    assert state.best.id == 3 and state.best.score < state.nodes[1].score / 2
    assert [draft.visits for draft in state.tree.root.children] == [
        2,
        1,
    ]  # the first parent carries the result
    assert state.spending.by_role["midpoint"].calls == 1 and write_report(RunFolder(run_dir)).exists()


class Impatient(MarsPolicy):
    def should_stop(self, job):
        return "Its loss has diverged." if job.line == "loss: nan" else None


class Diverging(Author):
    def improve(self, user):
        return "Go on.\n" + self.set_slope(user, "print('loss: nan') or __import__('time').sleep(600)")


def assert_pruned(run_dir, author):
    state = assert_whole(run_dir)
    pruned = state.nodes[2]
    assert table(run_dir)[1]["status"] == "pruned" and "Its loss has diverged." in pruned.problem
    assert "loss: nan" in (run_dir / "nodes/2/log.txt").read_text() and pruned.seconds < 60
    assert [event["line"] for event in events(run_dir, "progress")][-1] == "loss: nan"
    assert state.expansions[pruned.expansion].status == "failed" and not author.asked("debug")


def test_a_policy_stops_a_job_by_its_progress_and_the_node_is_not_debugged(data, run_dir):
    search(author := Diverging(), data, run_dir, "budget.nodes=2", "search.max_in_flight=1", policy=Impatient)
    assert_pruned(run_dir, author)
