"""What to do after a stop: commands that are ready to paste, and why a run has no valid node."""

import math
import re
import shlex
from collections import Counter

from mars_ray.amending import start_from_command
from mars_ray.errors import CUT_SHORT
from mars_ray.report.overview import Status
from mars_ray.store.doubts import warnings
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State

NEARLY_USED = 0.75  # of a budget. A resume needs room for its own start and ending.
LEAST_TIME = 300  # seconds that are offered to a run with no valid node
NO_TIME, NO_MEMORY = "killed at the time limit", "share of memory"  # in a node's problem


def commonest_faults(state: State) -> list[tuple[str, int, int]]:
    """Return the commonest reasons why nodes were buggy, each with its count and its latest node."""
    buggy = [node for node in state.nodes.values() if node.score is None]
    latest = {re.sub(r"\d+", "", str(node.problem)): node for node in buggy}
    counts = Counter(re.sub(r"\d+", "", str(node.problem)) for node in buggy)
    return [(str(latest[kind].problem), count, latest[kind].id) for kind, count in counts.most_common(3)]


def next_steps(state: State, status: Status, folder: RunFolder, run: str) -> list[tuple[str, str]]:
    """Return labelled commands. `run` is the folder as they should name it."""
    if status == "running":
        return []
    stop, quoted, steps = state.stopped, shlex.quote(run), []
    reason, detail = (stop.reason, stop.detail) if stop else (None, "")
    if state.best and (reason is None or reason in CUT_SHORT):
        steps.append(("Finish", f"mars-ray finish {quoted}"))
    if any("task.exclude" in warning for warning in warnings(state)):
        excluded = ",".join([*state.settings.task.exclude, "COLUMN"])
        change = f"task.exclude=[{excluded}]" if state.settings.task.exclude else "task.exclude=COLUMN"
        settings = state.settings.model_copy(update={"run_dir": folder.path})
        steps.append(("If it leaks", start_from_command(settings, [change])))
    remedies, is_offline = _remedies(state), state.settings.llm.is_offline
    if state.nodes and not state.best and not remedies and not is_offline:
        steps.append(("Hint", f"mars-ray hint {quoted} 'what the authors have missed'"))
    if not state.task and "task.metric" in detail:
        steps.append(("Resume", resume_command(state, run, "task.metric=NAME")))
    elif reason == "input":  # its message names the setting
        steps.append(("Resume", resume_command(state, run, "SETTING=VALUE")))
    if reason == "input" or (reason == "model" and not is_offline):
        steps.append(("Once mended", resume_command(state, run)))
        if reason == "model":
            steps.append(("Or switch", resume_command(state, run, "llm=NAME")))
        return steps
    has_failed = not state.best and (state.nodes or reason == "useless")
    if is_offline and not remedies and (reason == "model" or has_failed):
        return [*steps, ("With an LLM", resume_command(state, run, "llm=gemini"))]
    return [*steps, ("Resume", resume_command(state, run))]


def resume_command(state: State, run: str, *overrides: str) -> str:
    """Return a resume command with these overrides and any remedies. It doubles each budget that is nearly used."""
    given = {each.partition("=")[0] for each in overrides}
    overrides = (*(each for each in _remedies(state) if each.partition("=")[0] not in given), *overrides)
    limits, spending, stop = state.settings.budget, state.spending, state.stopped
    reason, nodes = stop and stop.reason, len(state.nodes)
    is_perfect = stop is not None and "budget.nodes" in stop.detail and reason == "useless"
    seconds = max(2 * limits.time, 2 * state.seconds, 0 if state.best else LEAST_TIME)
    needs_nodes = is_perfect or nodes >= (limits.nodes or math.inf)
    budgets = {  # the share that is used, and the new limit
        "time": (state.seconds / limits.time, _duration(seconds)),
        "nodes": (float(needs_nodes), 2 * max(limits.nodes or 0, nodes)),
        "usd": (spending.usd / limits.usd, f"{max(1, 2 * limits.usd):g}"),
        "tokens": (spending.cost.tokens / limits.token_limit, max(100_000, 2 * limits.token_limit)),
    }
    larger = [
        f"budget.{name}={value}"
        for name, (used, value) in budgets.items()
        if (name == reason or used >= NEARLY_USED)
        and not any(f"budget.{name}=" in each for each in overrides)
    ]
    return shlex.join(["mars-ray", "resume", run, *larger, *overrides])


def _remedies(state: State) -> list[str]:
    """Return the settings that would mend the commonest fault of a run with no valid node."""
    if state.best or not (found := commonest_faults(state)):
        return []
    fault, limits = found[0][0], state.settings.budget
    if NO_TIME in fault:
        needed = state.seconds + 12 * limits.node_seconds
        more = [f"budget.time={_duration(needed)}"] if needed > limits.time else []
        return [f"budget.node_time={_duration(4 * limits.node_seconds)}", *more]
    if NO_MEMORY not in fault:
        return []
    if memory := state.settings.execution.memory:
        return [f"execution.memory={(2 * memory) // 10**6}MB"]
    slots = 1 + max((each.slot for each in state.executions.values()), default=0)
    return [f"resources.slots={slots // 2}"] if slots > 1 else []


def _duration(seconds: float) -> str:
    """Write a time as a setting, in the largest unit that divides it."""
    size, unit = next(((s, u) for s, u in ((3600, "h"), (60, "m")) if seconds % s == 0), (1, "s"))
    return f"{max(1, seconds / size):.0f}{unit}"
