"""What one piece of work needs to know of the search, read from the state at a bounded size."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from itertools import islice
from statistics import median

from mars_ray.operators.context import Brief, Digest, Failure, Parent, Result
from mars_ray.prompts.rendering import gist
from mars_ray.prompts.request import Attempt
from mars_ray.search.lessons import Lesson, Pool, revised_window, window
from mars_ray.solution.files import Files
from mars_ray.store.events import CARRIED, GIVEN, Node
from mars_ray.store.state import Expansion, State
from mars_ray.store.storage import Storage

SHOWN = 8  # attempts in one list of a prompt
DIGEST_BEST, DIGEST_LATEST = 10, 20


@dataclass(frozen=True)
class Assignment:
    """One expansion to carry out."""

    expansion: Expansion
    brief: Brief
    chain: list[Node]  # its nodes so far, if it is being resumed
    failure: Failure | None  # of the last of those
    expected_seconds: float


@dataclass(frozen=True)
class Evidence:
    """A node as reflection sees it."""

    node: Node
    result: Result | None
    files: Files
    log: str


@dataclass(frozen=True)
class ReflectionBrief:
    subject: Evidence
    repaired: Evidence | None  # the buggy node that it tried to repair
    best: Evidence | None  # the best node before it
    parent: Evidence | None  # the valid node that its expansion set out from


def lessons(state: State, pool: Pool) -> list[Lesson]:
    memory, held = state.settings.memory, state.lessons[pool]
    return revised_window(held, memory.k_m, state.cited) if memory.revise else window(held, memory.k_m)


def result(state: State, node: Node) -> Result:
    """Describe a valid node for a prompt."""
    assert state.task is not None and node.score is not None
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


def failure(chain: list[Node], files: Files, log: str) -> Failure:
    """Describe a chain's last node, which is buggy, for its repair."""
    return Failure(
        files, str(chain[-1].problem), log, [Attempt(node.plan, "still failed") for node in chain[1:]]
    )


def origins(state: State, expansion: Expansion) -> list[Node]:
    """Return the nodes whose code an expansion starts from."""
    assert state.task is not None
    if state.task.drafts_edit_given and not expansion.parents and expansion.operator not in (GIVEN, CARRIED):
        return state.bests[:1]  # the user's own code, or its repair where that broke a limit
    return [state.last_node(parent) for parent in expansion.parents]


def siblings(state: State, expansion: Expansion) -> list[Expansion]:
    """Return the other expansions at its place in the tree, less any that it starts from."""
    own = {expansion.id, *(node.expansion for node in origins(state, expansion))}
    children = state.tree.vertices[expansion.parent].children
    return [state.expansions[child.id] for child in children if child.id not in own]


def assignment(state: State, storage: Storage, expansion: Expansion) -> Assignment:
    sources, others = origins(state, expansion), siblings(state, expansion)
    older = [each for each in others[:-SHOWN] if each.status == "valid"]
    older.sort(key=lambda each: state.tree.reward.signed(state.tree.vertices[each.id].score))
    expected = max(node.seconds for node in sources) if sources else _usual_seconds(state)
    unplanned = sum(
        each.id < expansion.id and each.status == "in_flight" and not each.plan for each in others
    )
    shown, chain = lessons(state, "solution"), [state.nodes[node] for node in expansion.nodes]
    brief = Brief(
        parents=[Parent(result(state, node), storage.files(node), storage.log(node)) for node in sources],
        best_score=state.best.score if state.best else None,
        siblings=_attempts(state, older[-3:] + others[-SHOWN:]),
        elsewhere=_attempts(state, _elsewhere(state, expansion)),
        noise=_noise(state),
        lessons=shown,
        families=state.explored.families if state.explored else [],
        wants_baseline=not shown if state.settings.memory.k_m else state.best is None,
        unplanned=unplanned,
        # It waits for one sibling only, so that no queue forms.
        patience=state.scheduler.patience(expected, state.settings.budget.nodes) if unplanned == 1 else 0,
        digest=_digest(state, expansion) if state.settings.search.turns > 1 else None,
        common=_common_code(state, storage, expansion),
        hint=state.hints[expansion.hint - 1].text if expansion.hint else None,
    )
    last = failure(chain, storage.files(chain[-1]), storage.log(chain[-1])) if chain else None
    return Assignment(expansion, brief, chain, last, expected)


def _common_code(state: State, storage: Storage, expansion: Expansion) -> Files:
    """Return the last code that both of its parents descend from, if it has two and they share any."""
    if len(expansion.parents) != 2:
        return {}
    first, second = (state.tree.vertices[parent] for parent in expansion.parents)
    common = first.common_ancestor(second)
    return {} if common is state.tree.root else storage.files(state.last_node(common.id))


def _usual_seconds(state: State) -> float:
    recent = [node.seconds for node in islice(reversed(state.nodes.values()), 50) if node.score is not None]
    return median(recent or [state.settings.budget.node_seconds])


def _noise(state: State) -> float | None:
    intervals = [event.parent_interval for event in islice(reversed(state.reflections.values()), 50)]
    half_widths = [(high - low) / 2 for low, high in filter(None, intervals)]
    return median(half_widths) if half_widths else state.run_noise or None


def _elsewhere(state: State, expansion: Expansion) -> list[Expansion]:
    """Return the latest steps from other parents, and the best step, so that cousins do not repeat a change."""
    own = {step.id for step in state.lineage(expansion.id)}
    steps = list(islice(reversed(state.expansions.values()), SHOWN))[::-1]
    if state.best and all(step.id != state.best.expansion for step in steps):
        steps.append(state.expansions[state.best.expansion])
    others = [step for step in steps if step.id not in own and step.parent != expansion.parent]
    return [step for step in others if step.plan and step.operator != GIVEN]


def _digest(state: State, expansion: Expansion) -> Digest:
    tree = state.tree
    tried = [
        each for each in state.expansions.values() if each.status != "dropped" and each.id != expansion.id
    ]
    valid = [each.id for each in tried if each.status == "valid"]
    best = nlargest(DIGEST_BEST, valid, key=lambda id: tree.reward.signed(tree.vertices[id].score))
    shown = {*best, *(each.id for each in tried[-DIGEST_LATEST:])}
    rest = Counter(each.status for each in tried if each.id not in shown)
    attempts = _attempts(state, [state.expansions[id] for id in sorted(shown)], with_causes=True)
    return Digest(attempts, rest["valid"], rest["failed"])


def _attempts(state: State, expansions: Iterable[Expansion], with_causes: bool = False) -> list[Attempt]:
    def outcome(expansion: Expansion) -> str:
        if with_causes and expansion.status == "failed":
            last = state.last_node(expansion.id)
            return f"{'stopped' if last.pruned else 'failed'}: {gist(str(last.problem), 150)}"
        if expansion.status != "valid":
            return "in progress" if expansion.status == "in_flight" else "failed"
        words = f"scored {state.last_node(expansion.id).score:.7g}"
        if before := origins(state, expansion):
            words += f", from {before[0].score:.7g}"
        return f"{words} after repairs" if len(expansion.nodes) > 1 else words

    known = [expansion for expansion in expansions if expansion.plan or expansion.theme]
    return [Attempt(each.plan or f"Not written yet: {each.theme}", outcome(each)) for each in known]
