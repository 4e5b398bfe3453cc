"""What the driver needs to know of the search for one piece of work, read from the state at a bounded size."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from statistics import median

from mars_ray.llm.requests import Attempt, Result
from mars_ray.search.lessons import Lesson, Pool, window
from mars_ray.search.tree import ROOT
from mars_ray.solution.files import Files
from mars_ray.store.events import Node
from mars_ray.store.state import Expansion, State

SHOWN = 8  # attempts in one list of a prompt
ANGLES = (
    "the inputs: features, cleaning, encoding or augmentation",
    "the model's structure, capacity or regularisation",
    "the training and the output: loss, schedule, averaging of fits, calibration or thresholds",
)
GENERAL_ANGLES = (  # with task.evaluate, the code need not be machine learning
    "how the inputs are prepared or represented",
    "the present method's settings, or where it spends its time; add no new method",
)


@dataclass(frozen=True)
class Assignment:
    """One expansion to carry out."""

    expansion: Expansion
    parent: Result | None  # the valid node that it changes
    files: Files  # of that node or, where a chain is taken up again, of the chain's last node
    chain: list[Node]  # its nodes so far
    best_score: float | None
    siblings: list[Attempt]
    angle: str | None  # an improvement's theme, for as long as it cannot see what it must differ from
    elsewhere: list[Attempt]
    noise: float | None
    lessons: list[Lesson]
    baseline: bool
    expected_seconds: float
    patience: float  # seconds that it may wait for an older sibling's plan; 0 where none is due


@dataclass(frozen=True)
class Evidence:
    """A node as reflection sees it."""

    node: Node
    result: Result | None
    files: Files
    log: str


@dataclass(frozen=True)
class Study:
    subject: Evidence
    repaired: Evidence | None  # the buggy node that it tried to repair
    best: Evidence | None  # the best node before it
    parent: Evidence | None  # the valid node that its expansion set out from


def lessons(state: State, pool: Pool) -> list[Lesson]:
    return window(state.lessons[pool], state.settings.memory.k_m)


def result(state: State, node: Node) -> Result | None:
    if node.score is None:
        return None
    assert state.task is not None
    reflection, (*earlier, own) = state.reflections.get(node.id), state.lineage(node.expansion)
    return Result(
        node.id,
        own.plan,
        node.score,
        node.seconds / state.task.folds,
        reflection.findings if reflection else "",
        _attempts(state, earlier[:1] + earlier[1:][-SHOWN:]),
        [state.nodes[repair].plan for repair in own.nodes[1:]],
    )


def origin(state: State, expansion: Expansion) -> Node | None:
    """The node that an expansion edits. With task.evaluate, even a draft starts from the user's code."""
    if expansion.parent != ROOT:
        return state.last_node(expansion.parent)
    return state.nodes[1] if state.settings.task.evaluate and expansion.action == "draft" else None


def theme(state: State, parent: int) -> str | None:
    """What sets a new expansion apart from siblings whose plans are not written yet."""
    siblings = _siblings(state, parent)
    if parent == ROOT:
        assert state.explored is not None
        used = Counter(sibling.theme for sibling in siblings)
        return min(state.explored.families, key=lambda family: used[family])
    unwritten = Counter(sibling.theme for sibling in siblings if _is_unwritten(sibling))
    angles = GENERAL_ANGLES if state.settings.task.evaluate else ANGLES
    return min(angles, key=lambda angle: unwritten[angle]) if unwritten else None


def _is_unwritten(expansion: Expansion) -> bool:
    return expansion.status == "in_flight" and not expansion.plan


def _siblings(state: State, parent: int) -> list[Expansion]:
    return [state.expansions[child.id] for child in state.tree.vertices[parent].children]


def assignment(state: State, expansion: Expansion, source: Node | None, files: Files) -> Assignment:
    # With task.evaluate, the user's own code is both a draft's origin and its sibling.
    own = expansion.id, source.expansion if source else None
    siblings = [each for each in _siblings(state, expansion.parent) if each.id not in own]
    older = [each for each in siblings[:-SHOWN] if each.status == "valid"]
    older.sort(key=lambda each: state.tree.reward.signed(state.tree.vertices[each.id].score))
    shown = lessons(state, "solution")
    recent = [node.seconds for node in islice(reversed(state.nodes.values()), 50) if node.score is not None]
    intervals = [event.parent_interval for event in islice(reversed(state.reflections.values()), 50)]
    half_widths = [(high - low) / 2 for low, high in filter(None, intervals)]
    usual = median(recent or [state.settings.budget.node_seconds])
    expected = source.seconds if source else usual
    due = [each for each in siblings if each.id < expansion.id and _is_unwritten(each)]
    patience = state.scheduler.patience(expected, state.settings.budget.nodes)
    return Assignment(
        expansion=expansion,
        parent=result(state, source) if source else None,
        files=files,
        chain=[state.nodes[node] for node in expansion.nodes],
        best_score=state.best.score if state.best else None,
        siblings=_attempts(state, older[-3:] + siblings[-SHOWN:]),
        angle=expansion.theme if due or expansion.parent == ROOT else None,
        elsewhere=_attempts(state, _elsewhere(state, expansion)),
        noise=median(half_widths) if half_widths else None,
        lessons=shown,
        baseline=not shown if state.settings.memory.k_m else state.best is None,
        expected_seconds=expected,
        patience=patience if len(due) == 1 else 0,  # so that no queue forms
    )


def _elsewhere(state: State, expansion: Expansion) -> list[Expansion]:
    """Cousins cannot see each other as siblings do, and would make the same change."""
    own = {step.id for step in state.lineage(expansion.id)}
    steps = list(islice(reversed(state.expansions.values()), SHOWN))[::-1]
    if state.best and (best := state.expansions[state.best.expansion]) not in steps:
        steps.append(best)
    others = [step for step in steps if step.id not in own and step.parent != expansion.parent]
    return [step for step in others if step.plan and step.action != "given"]


def _attempts(state: State, expansions: list[Expansion]) -> list[Attempt]:
    def outcome(expansion: Expansion) -> str:
        if expansion.status != "valid":
            return "in progress" if expansion.status == "in_flight" else "failed"
        words = f"scored {state.last_node(expansion.id).score:.5g}"
        if before := origin(state, expansion):
            words += f", from {before.score:.5g}"
        return words + " after repairs" * (len(expansion.nodes) > 1)

    known = [expansion for expansion in expansions if expansion.plan or expansion.theme]
    return [Attempt(each.plan or f"Not written yet: {each.theme}", outcome(each)) for each in known]


def leaders(state: State) -> list[Node]:
    """The nodes that the ending may blend, best first. Each branch's best goes before any runner-up."""
    tree, reward = state.tree, state.tree.reward
    valid = [vertex for vertex in tree.vertices.values() if vertex.status == "valid"]
    valid.sort(key=lambda vertex: (vertex is not tree.best, -reward.signed(vertex.score)))
    taken: Counter[int] = Counter()
    ranked = []
    for vertex in valid[:1] + [other for other in valid[1:] if reward.signed(other.score) > reward.floor]:
        branch = state.expansions[vertex.id].branch
        ranked.append((taken[branch], vertex.id))
        taken[branch] += 1
    ranked.sort(key=lambda pair: pair[0])
    return [state.last_node(expansion) for _, expansion in ranked[: state.settings.ending.blend]]
