"""Why the winner won, and what the lessons did."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from mars_ray.store.events import Hinted, Node
from mars_ray.store.state import Expansion, State

Verdict = Literal["better", "worse", "within noise", "no change"]


@dataclass(frozen=True)
class Step:
    expansion: Expansion
    node: Node  # the valid node that ended it
    effect: float | None  # its score minus that of the step before
    interval: tuple[float, float] | None  # 95%, of the effect
    verdict: Verdict | None  # None without an interval: the sign alone may be chance
    partners: list[int]  # the other nodes that it merged


@dataclass
class HintOutcome:
    hint: Hinted
    opened: list[Node]  # of its own step, with any repairs
    descendants: list[Node]
    has_winner: bool


@dataclass(frozen=True)
class Rate:
    what: str
    part: int
    whole: int


def story(state: State) -> list[Step]:
    """Return the steps from the winner's draft to the winner."""
    steps: list[Step] = []
    for expansion in state.lineage(state.best.expansion) if state.best else []:
        node = state.last_node(expansion.id)
        effect = (node.score or 0) - (steps[-1].node.score or 0) if steps else None
        reflection = state.reflections.get(node.id)
        interval = reflection.parent_interval if reflection and steps else None
        partners = [state.last_node(parent).id for parent in expansion.parents[1:]]
        steps.append(Step(expansion, node, effect, interval, _verdict(state, effect, interval), partners))
    return steps


def _verdict(state: State, effect: float | None, interval: tuple[float, float] | None) -> Verdict | None:
    if effect == 0:
        return "no change"
    if interval is None:
        return None
    low, high = sorted(map(state.tree.reward.signed, interval))
    return "better" if low > 0 else "worse" if high < 0 else "within noise"


def ancestry(state: State, node: Node) -> list[int]:
    """Return the ids from a node's draft down to the node, buggy nodes included."""
    line = [node.id]
    while (parent := state.nodes[line[-1]].parent) is not None:
        line.append(parent)
    return line[::-1]


def hint_outcomes(state: State) -> list[HintOutcome]:
    """Return the nodes that came of each hint."""
    found = [HintOutcome(hint, [], [], False) for hint in state.hints]
    for node in state.nodes.values() if found else ():
        for step in state.lineage(node.expansion):
            if step.hint:
                own = found[step.hint - 1]
                (own.opened if step.id == node.expansion else own.descendants).append(node)
                own.has_winner |= node is state.best
    return found


def best_curve(state: State) -> list[tuple[float, float]]:
    """Return each new best as its time and score. Times never fall, though nodes can be scored out of order."""
    times = accumulate((state.ended_at[node.id] for node in state.bests), max)
    return [(time, node.score or 0) for time, node in zip(times, state.bests, strict=True)]


def rates(state: State) -> list[Rate]:
    """The three rates that the MARS paper reports."""
    nodes, expansions = state.nodes.values(), state.expansions
    origin = {
        lesson.id: lesson.expansion for pool in state.lessons.values() for lesson in pool if lesson.expansion
    }
    crossing = [
        expansions[origin[lesson]].branch != expansions[node.expansion].branch
        for node in nodes
        for lesson in node.cited
        if lesson in origin
    ]
    return [
        Rate("of solutions set a new best", len(state.bests), len(nodes)),
        Rate("of solutions cite a lesson", sum(bool(node.cited) for node in nodes), len(nodes)),
        Rate("of citations cross branches", sum(crossing), len(crossing)),
    ]
