"""The tree actor as a plain object, on a real journal and real git."""

import errno
import random
import resource
from contextlib import closing

import pytest

from mars_ray.execution.machine import Machine
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.facts import TaskFacts
from mars_ray.solution.files import fingerprint
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.journal import encode
from mars_ray.store.solutions import Solutions
from mars_ray.store.storage import Artifacts, FolderStorage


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


def opened(folder):
    return TreeActor(lambda: FolderStorage(folder), clock=lambda: 0)


def start(tree, expansion, parent=0, operator="improve"):
    tree.record(
        e.ExpansionStarted(expansion=expansion, operator=operator, parents=[parent] if parent else [])
    )


@pytest.fixture
def tree(folder):
    with closing(opened(folder)) as tree:
        yield tree


def tell(tree, expansion, score, files, trained=None, **fields):
    fields = {"action": "draft", "plan": "A plan.", "seconds": 1} | fields
    node = e.Node(
        expansion=expansion,
        score=score,
        fingerprint=fingerprint(files),
        exec_start=0,
        exec_end=1,
        **fields,
    )
    return tree.tell(node, Artifacts(files, "log", b"predictions", b"submission", trained))


def test_a_call_repeated_after_a_restart_changes_nothing(folder):
    notice, files = e.Notice(text="once"), {"main.py": "x = 1", 'a "b"/é.py': "y\r\n"}
    answers, stage = [], folder.new_stage()
    (stage / "model.bin").touch()
    for _ in range(2):
        with closing(opened(folder)) as tree:
            tree.record(notice)
            tree.ask(1, 1, 100)
            answers.append((tree.pick_theme(1, "ab")[0], tell(tree, 1, 0.5, files, stage)))
            assert (folder.trained(1) / "model.bin").exists()
            assert tree.files(answers[-1][1][0]) == files
            assert (len(tree.state.notices), len(tree.state.nodes), tree.state.tree.root.visits) == (1, 1, 1)
    assert answers[0] == answers[1]


def test_code_that_has_run_or_is_running_is_refused(tree):
    tree.ask(1, 2, 100), tree.ask(2, 2, 100)
    code = fingerprint({"main.py": "x = 1"})
    assert tree.claim(1, code) is None and "already running" in tree.claim(2, code)
    tell(tree, 1, 0.5, {"main.py": "x=1  # the same"})
    assert "scored 0.5" in tree.claim(2, code)


def test_siblings_see_each_others_plans_and_take_different_themes(tree):
    tree.ask(1, 1, 100)
    tell(tree, 1, 0.5, {"main.py": "a"})
    first, second = tree.ask(2, 4, 100), tree.ask(3, 4, 100)
    assert (first.brief.unplanned, second.brief.unplanned) == (0, 1)
    assert [tree.pick_theme(expansion, "ab")[0] for expansion in (2, 3)] == ["a", "b"]
    tree.record(e.Planned(expansion=2, plan="More trees."))
    brief = tree.assignment(3).brief
    assert [(other.plan, other.outcome) for other in brief.siblings] == [("More trees.", "in progress")]
    assert not brief.unplanned


def test_a_parent_that_the_model_cannot_change_gives_way_to_a_draft(tree):
    tree.ask(1, 1, 100)
    tell(tree, 1, 0.5, {"main.py": "a"})
    operators = []
    for expansion in range(2, 8):
        operators.append(tree.ask(expansion, 1, 100).expansion.operator)
        tree.give_up(expansion, "Refused.")
    assert operators == ["improve"] * 5 + ["draft"]


@pytest.mark.parametrize("seed", range(3))
def test_the_leaders_are_those_that_a_ranking_of_all_nodes_gives(tree, seed):
    generator = random.Random(seed)
    for expansion in range(1, 25):
        start(tree, expansion, generator.choice([0, *range(1, expansion)]))
        leads = tree.would_lead(expansion, score := generator.randint(1, 30))
        node, leaders = tell(tree, expansion, score, {"main.py": str(expansion)})
        ranked = sorted(tree.state.nodes.values(), key=lambda node: -node.score)
        branches = [tree.state.expansions[node.expansion].branch for node in ranked]
        places = {node.id: branches[:index].count(branches[index]) for index, node in enumerate(ranked)}
        assert leaders == sorted(ranked, key=lambda node: places[node.id])[:4] and leads == (node in leaders)


@pytest.mark.parametrize(("seconds", "patience"), [(9, 4.5), (5, 0)])
def test_a_sibling_waits_for_a_plan_only_where_a_twin_would_cost_more(tree, seconds, patience):
    for expansion in (1, 2, 3, 4, 5):
        start(tree, expansion, min(expansion - 1, 1))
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
    assert [tree.assignment(number).brief.patience for number in (3, 4, 5)] == [0, patience, 0]
    tree.record(e.Planned(expansion=3, plan="More trees."))
    assert tree.assignment(4).brief.patience == 0


def test_a_prompt_gets_the_time_of_one_fold_and_the_draft_behind_a_long_line(tree):
    for step in range(1, 14):
        start(tree, step, step - 1)
        tell(tree, step, step, {"main.py": str(step)}, plan=f"Step {step}.", seconds=10)
    result = tree.reflection_brief(13).subject.result
    assert (result.seconds, result.plan) == (2, "Step 13.")
    assert [step.plan for step in result.history] == [f"Step {step}." for step in (1, *range(5, 13))]


def test_the_blend_is_offered_each_branchs_best_before_any_runner_up(tree):
    for expansion, parent, score in ((1, 0, 0.8), (2, 0, 0.5), (3, 1, 0.9), (4, 1, 0.7), (5, 1, 0.6)):
        start(tree, expansion, parent)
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
