"""result.json and the Parquet tables. They are derived from the journal, and can always be rebuilt."""

from collections import Counter
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from mars_ray.errors import StopReason
from mars_ray.problem.protocol import Purpose
from mars_ray.store.doubts import warnings
from mars_ray.store.folder import RunFolder, write_atomically
from mars_ray.store.state import State

INT, FLOAT, TEXT = pa.int64(), pa.float64(), pa.string()
NODES = pa.schema({
    "id": INT, "parent": INT, "expansion": INT, "branch": INT, "action": TEXT, "status": TEXT,
    "score": FLOAT, "reward": FLOAT, "seconds": FLOAT, "exec_start": FLOAT, "exec_end": FLOAT,
    "machine": TEXT, "gpu_ids": pa.list_(TEXT), "commit": TEXT, "plan": TEXT, "problem": TEXT,
    "cited": pa.list_(TEXT), "parents": pa.list_(INT), "numbers": pa.map_(TEXT, FLOAT), "hint": INT,
})  # fmt: skip
LESSONS = pa.schema({
    "id": TEXT, "pool": TEXT, "text": TEXT, "node": INT, "expansion": INT, "branch": INT, "citations": INT,
    "origin": TEXT,
})  # fmt: skip


class Summary(BaseModel):
    """result.json. docs/run-folder.md says what each key means."""

    metric: str | None
    higher_is_better: bool | None
    final_score: float | None
    final_interval: tuple[float, float] | None
    final_baseline_score: float | None
    final_gain_interval: tuple[float, float] | None
    final_note: str | None
    warnings: list[str]
    best_node: int | None
    best_score: float | None
    best_numbers: dict[str, float]
    baseline_score: float | None
    score_note: str | None
    submission_source: str | None
    submission_nodes: dict[int, float]
    blend_score: float | None
    blend_rival_score: float | None
    nodes: int
    valid_nodes: int
    seconds: float
    cost_usd: float
    cost_unanswered_usd: float
    cost_unexecuted_usd: float
    unpriced_tokens: int
    cacheable_share: float | None
    slot_busy_share: float
    slot_check_share: float
    tuning_trials: int
    stop_reason: StopReason | None
    stop_detail: str | None


def summarise(state: State) -> Summary:
    task, best, answered, spending = state.task, state.best, state.answered, state.spending
    final = state.final
    source: str | None = None
    weights: dict[int, float] = {}
    if answered:
        source, weights = answered.source, answered.weights
    elif best:
        source, weights = "search", {best.id: 1.0}
    characters = sum(usage.characters for usage in spending.by_role.values())
    stable = sum(usage.stable_characters for usage in spending.by_role.values())
    return Summary(
        metric=task.metric if task else None,
        higher_is_better=task.higher_is_better if task else None,
        final_score=final.score if final else None,
        final_interval=final.interval if final else None,
        final_baseline_score=final.baseline if final else None,
        final_gain_interval=final.gain_interval if final else None,
        final_note=f"{final.method} The baseline is {final.baseline_name}." if final else None,
        warnings=warnings(state),
        best_node=best.id if best else None,
        best_score=best.score if best else None,
        best_numbers=best.numbers if best else {},
        baseline_score=task.baseline if task else None,
        score_note=_score_note(state),
        submission_source=source,
        submission_nodes=weights,
        blend_score=answered.blend_score if answered else None,
        blend_rival_score=answered.blend_rival_score if answered else None,
        nodes=len(state.nodes),
        valid_nodes=sum(node.score is not None for node in state.nodes.values()),
        seconds=state.seconds,
        cost_usd=spending.usd,
        cost_unanswered_usd=spending.unanswered_usd,
        cost_unexecuted_usd=spending.unexecuted_usd,
        unpriced_tokens=spending.unpriced_tokens,
        cacheable_share=stable / characters if characters else None,
        slot_busy_share=_slot_share(state, "solution", "repeat", "rerun", "final", "explain"),
        slot_check_share=_slot_share(state, "check", "trial", "explore"),
        tuning_trials=len(state.tuned),
        stop_reason=state.stopped.reason if state.stopped else None,
        stop_detail=state.stopped.detail if state.stopped else None,
    )


def _score_note(state: State) -> str | None:
    if not (state.task and state.best):
        return None
    note = [state.task.measured, "The best of many scores is optimistic."]
    if state.answered and "blend" in state.answered.source:
        note.append("It is the best single node's score; the answer blends several nodes.")
    elif state.answered and state.best.id not in state.answered.weights:
        note.append("The answer is not this node's yet: `mars-ray finish` brings it up to date.")
    return " ".join(note)


def _slot_share(state: State, *purposes: Purpose) -> float:
    executions = state.executions.values()
    busy = sum(each.end - each.start for each in executions if each.purpose in purposes and each.end)
    return busy / state.slot_seconds if state.slot_seconds else 0.0


def nodes_table(state: State) -> pa.Table:
    rows: list[dict[str, Any]] = []
    for node in state.nodes.values():
        reward = None if node.score is None else state.tree.reward.of(node.score, node.seconds)
        branch = state.expansions[node.expansion].branch
        derived = {"parent": node.parent, "status": node.status, "reward": reward, "branch": branch}
        rows.append(node.model_dump() | derived | {"hint": state.hint_of(node) if state.hints else None})
    return pa.Table.from_pylist(rows, NODES)


def lessons_table(state: State) -> pa.Table:
    citations = Counter(lesson for node in state.nodes.values() for lesson in node.cited)
    rows = []
    for lesson in chain(*state.lessons.values()):
        branch = lesson.expansion and state.expansions[lesson.expansion].branch
        rows.append(lesson.model_dump() | {"branch": branch, "citations": citations[lesson.id]})
    return pa.Table.from_pylist(rows, LESSONS)


def write_result(folder: RunFolder, state: State) -> None:
    write_atomically(folder.result, summarise(state).model_dump_json(indent=2).encode() + b"\n")


def write_tables(folder: RunFolder, state: State) -> None:
    for name, table in (("nodes", nodes_table(state)), ("lessons", lessons_table(state))):
        write_atomically(folder.path / f"{name}.parquet", parquet_bytes(table))


def parquet_bytes(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    return bytes(buffer.getvalue())
