"""The tree actor as a plain object, on a real journal and real git."""

import errno
import resource
from contextlib import closing

import pytest

from mars_ray.engine.tree_actor import TreeActor
from mars_ray.execution.job import Machine
from mars_ray.problem.facts import TaskFacts
from mars_ray.solution.files import fingerprint
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.journal import encode
from mars_ray.store.solutions import Solutions


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path)
    settings = {
        "task": {},
        "llm": {"model": "m"},
        "run_dir": "/run",
        "search": {"n_d": 2},
        "budget": {"node_time": 10},
    }
    task = TaskFacts(goal="", metric="m", higher_is_better=True, measured="", folds=5)
    machine = Machine(name="m", sandbox="none", python="3.11", packages={}, cpus=1, memory=1)
    lines = (
        e.Started(settings=settings),
        e.Prepared(task=task, machine=machine),
        e.Explored(analysis="", families=["a", "b"]),
    )
    folder.journal.write_bytes(b"".join(map(encode, lines)))
    Solutions.create(folder.solutions)
    return folder


@pytest.fixture
def tree(folder):
    with closing(TreeActor(folder)) as tree:
        yield tree


def tell(tree, expansion, score, files, start=0, **fields):
    fields = {"parent": None, "action": "draft", "plan": "A plan.", "seconds": 1} | fields
    node = e.Node(
        expansion=expansion,
        score=score,
        fingerprint=fingerprint(files),
        exec_start=start,
        exec_end=1,
        **fields,
    )
    return tree.tell(node, files, "log", b"predictions", b"submission")


def test_a_call_repeated_after_a_restart_changes_nothing(folder):
    notice, files = e.Notice(text="once"), {"main.py": "x = 1", 'a "b"/é.py': "y\r\n"}
    answers = []
    for _ in range(2):
        with closing(TreeActor(folder)) as tree:
            tree.record(notice)
            answers.append((tree.ask(1, 1, 100).expansion.theme, tell(tree, 1, 0.5, files)))
            assert tree.files(answers[-1][1][0]) == files
            assert (len(tree.state.notices), len(tree.state.nodes), tree.state.tree.root.visits) == (1, 1, 1)
    assert answers[0] == answers[1]


def test_code_that_has_run_or_is_running_is_refused(tree):
    tree.ask(1, 2, 100), tree.ask(2, 2, 100)
    code = fingerprint({"main.py": "x = 1"})
    assert tree.claim(1, code) is None and "already running" in tree.claim(2, code)
    tell(tree, 1, 0.5, {"main.py": "x=1  # the same"})
    assert "scored 0.5" in tree.claim(2, code)


@pytest.mark.parametrize(
    ("fields", "reason"), [({"repairs": 2}, "after 2 repairs"), ({"seconds": 19}, "twice")]
)
def test_a_chain_ends_at_its_limits(tree, fields, reason):
    tree.ask(1, 1, 100)
    tell(tree, 1, None, {"main.py": "a"})
    assert tree.may_repair(1) and tree.state.tree.in_flight == 1
    tell(tree, 1, None, {"main.py": "b"}, start=5, parent=1, action="debug", **fields)
    assert not tree.may_repair(1) and reason in tree.outcome(1)
    assert (tree.state.tree.in_flight, tree.state.tree.root.visits) == (0, 1)


def test_siblings_see_each_others_plans_or_take_another_angle(tree):
    tree.ask(1, 1, 100)
    tell(tree, 1, 0.5, {"main.py": "a"})
    first, second = tree.ask(2, 4, 100), tree.ask(3, 4, 100)
    assert first.expansion.theme is None and second.expansion.theme
    tree.record(e.Planned(expansion=2, plan="More trees."))
    assert [(other.plan, other.outcome) for other in tree.assignment(3).siblings] == [
        ("More trees.", "in progress")
    ]
    assert second.angle and tree.assignment(3).angle is None


@pytest.mark.parametrize(("seconds", "patience"), [(9, 4.5), (5, 0)])
def test_a_sibling_waits_for_a_plan_only_where_a_twin_would_cost_more(tree, seconds, patience):
    for expansion in (1, 2, 3, 4, 5):
        tree.record(e.ExpansionStarted(expansion=expansion, action="improve", parent=min(expansion - 1, 1)))
        if expansion < 3:
            tell(
                tree,
                expansion,
                0.5,
                {"a": str(expansion)},
                action="improve",
                seconds=seconds,
                writing_seconds=2,
            )
    assert [tree.assignment(number).patience for number in (3, 4, 5)] == [0, patience, 0]
    tree.record(e.Planned(expansion=3, plan="More trees."))
    assert tree.assignment(4).patience == 0


def test_a_prompt_gets_the_time_of_one_fold_and_the_draft_behind_a_long_line(tree):
    for step in range(1, 14):
        tree.record(e.ExpansionStarted(expansion=step, action="improve", parent=step - 1))
        tell(tree, step, step, {"main.py": str(step)}, plan=f"Step {step}.", seconds=10)
    result = tree.study(13).subject.result
    assert (result.seconds, result.plan) == (2, "Step 13.")
    assert [step.plan for step in result.history] == [f"Step {step}." for step in (1, *range(5, 13))]


def test_the_blend_is_offered_each_branchs_best_before_any_runner_up(tree):
    for expansion, parent, score in ((1, 0, 0.8), (2, 0, 0.5), (3, 1, 0.9), (4, 1, 0.7), (5, 1, 0.6)):
        tree.record(e.ExpansionStarted(expansion=expansion, action="draft", parent=parent))
        tell(tree, expansion, score, {"main.py": str(score)})
    assert [node.score for node in tree.leaders()] == [0.9, 0.5, 0.8, 0.7]


def test_a_write_that_fails_midway_leaves_journal_and_state_as_they_were(tree, folder):
    before, limits = folder.journal.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10, limits[1]))
    try:
        with pytest.raises(OSError) as error:
            tree.record(e.Notice(text="lost"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (
        error.value.errno == errno.EFBIG and folder.journal.read_bytes() == before and not tree.state.notices
    )
