"""Where a run stands at one moment: what the live view, `status` and the top of the report share."""

import time
from typing import Any, Literal

from pydantic import BaseModel

from mars_ray.config import flat
from mars_ray.errors import StopReason
from mars_ray.problem.facts import Assessment
from mars_ray.problem.protocol import Purpose
from mars_ray.report import text
from mars_ray.store.events import GIVEN, Node
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State

Status = Literal["running", "stopped", "killed"]
Limit = Literal["time", "usd", "tokens", "nodes"]

REASONS: dict[StopReason, str] = {
    "time": "the time budget had no room for more",
    "nodes": "the node budget was used",
    "usd": "the money budget had no room for more",
    "tokens": "the token budget had no room for more",
    "finished": "`mars-ray finish` asked for the ending",
    "signal": "it was interrupted",
    "model": "the model could not be used",
    "useless": "going on would have gained nothing",
    "disk": "the disk was full",
    "input": "the input could not be used",
    "error": "an error occurred",
}


class Budget(BaseModel):
    name: Limit
    used: float
    limit: float | None
    seconds_left: float | None  # at the run's mean pace so far; None where it will never be reached

    def show(self, value: float) -> str:
        return {"time": text.duration, "usd": text.money}.get(self.name, text.amount)(value)


class Slot(BaseModel):
    slot: int
    purpose: Purpose
    expansion: int | None
    seconds: float
    plan: str
    line: str  # the last that it was seen to print


class Overview(BaseModel):
    status: Status
    model: str
    updated: float  # the time of the journal's last line
    budgets: list[Budget]
    ends_by: Limit | None
    slots: int
    running: list[Slot]
    waiting: list[int]  # expansions that are being written, or wait for a slot


def status_of(state: State, alive: bool) -> Status:
    return "stopped" if state.stopped else "running" if alive else "killed"


def load(folder: RunFolder) -> tuple[State, Status]:
    # The lock is checked first, or a run that stops between the two reads would look killed.
    alive = folder.is_alive()
    state = folder.load()
    return state, status_of(state, alive)


def overview(state: State, status: Status) -> Overview:
    live, updated = status == "running", state.updated
    now = state.seconds + (max(0, time.time() - updated) if live else 0)
    budgets = _budgets(state, now)
    ahead = [budget for budget in budgets if live and budget.seconds_left is not None]
    running = [
        Slot(
            slot=execution.slot,
            purpose=execution.purpose,
            expansion=execution.expansion,
            seconds=max(0, now - execution.start),
            plan=_plan(state, execution.expansion),
            line=execution.line,
        )
        for execution in sorted(state.running.values(), key=lambda execution: execution.slot)
        if live
    ]
    busy = {slot.expansion for slot in running}
    in_flight = [e.id for e in state.expansions.values() if live and e.status == "in_flight"]
    return Overview(
        status=status,
        model=models(state),
        updated=updated,
        budgets=budgets,
        ends_by=min(ahead, key=lambda budget: budget.seconds_left or 0).name if ahead else None,
        slots=state.slots if live else 0,
        running=running,
        waiting=[expansion for expansion in in_flight if expansion not in busy],
    )


def _plan(state: State, number: int | None) -> str:
    expansion = state.expansions.get(number or 0)
    return (expansion.plan or expansion.theme or expansion.action) if expansion else ""


def _budgets(state: State, seconds: float) -> list[Budget]:
    def budget(name: Limit, used: float, limit: float | None) -> Budget:
        left = max(0, limit - used) * seconds / used if limit and used else None
        return Budget(name=name, used=used, limit=limit, seconds_left=left)

    limits, spending = state.settings.budget, state.spending
    budgets = [budget("time", seconds, limits.time)]
    if spending.usd or not spending.unpriced_tokens:
        budgets.append(budget("usd", spending.usd, limits.usd))
    if spending.unpriced_tokens:
        budgets.append(budget("tokens", spending.unpriced_tokens, limits.token_limit))
    return [*budgets, budget("nodes", len(state.nodes), limits.nodes)]


def models(state: State) -> str:
    return ", ".join(state.models)


def flat_settings(state: State) -> dict[str, Any]:
    """Return the settings under the dotted names that set them on the command line."""
    return flat(state.settings.model_dump(mode="json", exclude={"typed"}))


def given(state: State) -> Node | None:
    """Return the node that is the user's repository, run unchanged."""
    return next((node for node in state.nodes.values() if node.action == GIVEN), None)


def outcome(state: State, status: Status) -> str:
    if state.stopped:
        return f"Stopped because {REASONS[state.stopped.reason]}. {state.stopped.detail}".strip()
    if status == "running":
        return "Still running."
    return "Killed: its process ended without recording a reason."


def final_score(final: Assessment) -> tuple[str, str]:
    """Return the final score, and its interval in words."""
    has_width = final.interval and final.interval[0] < final.interval[1]
    words = f"95% interval {text.span(final.interval)}" if final.interval and has_width else ""
    return text.rounded(final.score, final.interval), words


def final_baseline(final: Assessment) -> str | None:
    """Say what the baseline scored where the final score was measured, and how far the answer is from it."""
    if final.baseline is None:
        return None
    gain, interval = final.score - final.baseline, final.gain_interval
    words = f"{text.rounded(final.baseline, final.interval)} for {final.baseline_name}"
    if gain:
        words += f"; the answer differs by {'+' * (gain > 0)}{text.rounded(gain, interval)}"
    return words + (f" ({text.span(interval)})" if gain and interval and interval[0] < interval[1] else "")


def ending(state: State) -> str | None:
    """Say what the ending made of the best node: a blend, a rerun, or both."""
    if not (answer := state.answered) or answer.source == "search":
        return None
    made = f"node {next(iter(answer.weights), '')}"
    if "blend" in answer.source:
        made = "a blend of nodes " + ", ".join(f"{n} ({w:.0%})" for n, w in answer.weights.items())
    rerun = ", rerun on all labelled data" if "rerun" in answer.source else ""
    words = f"The answer is {made}{rerun}."
    if answer.blend_score is None:
        return words
    return (
        f"{words} A blend chosen on half of the validation rows scored {text.score(answer.blend_score)} on the rest,"
        f" and the best node {text.score(answer.blend_rival_score)}. It stands unless it loses beyond noise."
    )
