"""report.html. The template holds the words; the page's scripts draw what `_index` gives them."""

from collections import defaultdict
from dataclasses import astuple
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mars_ray.report import overview, text
from mars_ray.report.commands import predict_command, reproduce_command
from mars_ray.report.details import details
from mars_ray.report.html import pack, write_html
from mars_ray.report.next_steps import commonest_faults, next_steps
from mars_ray.report.overview import Status
from mars_ray.report.story import ancestry, best_curve, hint_outcomes, rates, story
from mars_ray.store.events import Node
from mars_ray.store.folder import RunFolder
from mars_ray.store.spending import RoleUsage
from mars_ray.store.state import Execution, State
from mars_ray.store.summary import summarise

TITLE = 90  # characters of a node's plan in a tooltip


def write_report(folder: RunFolder) -> Path:
    return write_page(folder, *overview.load(folder))


def write_page(folder: RunFolder, state: State, status: Status) -> Path:
    usage = state.spending.by_role
    return write_html(
        folder.report,
        "report.html",
        ["charts.js", "node.js", "tree.js", "report.js"] if state.nodes or state.executions else [],
        name=folder.path.name,
        state=state,
        now=overview.overview(state, status),
        updated=datetime.fromtimestamp(state.updated, UTC),
        summary=summarise(state),
        given=overview.given(state),
        final=state.final and overview.final_score(state.final),
        final_baseline=state.final and overview.final_baseline(state.final),
        predict=predict_command(folder, "."),
        outcome=overview.outcome(state, status),
        submission=overview.ending(state),
        reproduce=reproduce_command(state, folder, "."),
        steps=next_steps(state, status, folder, "."),
        causes=[] if state.best else commonest_faults(state),
        hints=hint_outcomes(state),
        outputs=[path.name for path in (folder.submission, folder.patch) if path.exists()],
        story=story(state),
        rates=rates(state),
        usage=sorted(usage.items(), key=lambda item: (-item[1].usd, -item[1].input_tokens)),
        total=RoleUsage(*map(sum, zip(*map(astuple, usage.values()), strict=True))),
        settings=overview.flat_settings(state),
        data={"index": pack(_index(state))} | details(folder, state),
    )


def _index(state: State) -> dict[str, Any]:
    cited_by, explanation = defaultdict(list), state.explanation
    for node in state.nodes.values():
        for lesson in node.cited:
            cited_by[lesson].append(node.id)
    return {
        "higher": bool(state.task and state.task.higher_is_better),
        "baseline": state.task.baseline if state.task else None,
        "seconds": state.seconds,
        "nodes": [_node(state, node) for node in state.nodes.values()],
        "bests": [node.id for node in state.bests],
        "curve": best_curve(state),
        "line": ancestry(state, state.best) if state.best else [],
        "explanation": explanation and explanation.model_dump(include={"calibration", "residuals"}),
        "executions": [_execution(state, execution) for execution in state.executions.values()],
        "lessons": [
            lesson.model_dump() | {"text": text.inert(lesson.text), "cited_by": cited_by[lesson.id]}
            for pool in state.lessons.values()
            for lesson in pool
        ],
    }


def _node(state: State, node: Node) -> dict[str, Any]:
    return node.model_dump(include={"id", "parents", "action", "score", "seconds", "cited"}) | {
        "parent": node.parent,
        "status": node.status,
        "hint": state.expansions[node.expansion].hint,
        "at": state.ended_at[node.id],
        "reward": None if node.score is None else state.tree.reward.of(node.score, node.seconds),
        "title": text.one_line(node.plan, TITLE),
    }


def _execution(state: State, execution: Execution) -> dict[str, Any]:
    return {
        "slot": execution.slot,
        "purpose": execution.purpose,
        "start": execution.start,
        "end": execution.end or state.seconds,
        "node": execution.node,
    }
