"""What to do after a stop: commands that work as they stand, and why a run without an answer has none."""

import re
import shlex
from collections import Counter
from pathlib import Path

from mars_ray.amending import start_from_command
from mars_ray.errors import CUT_SHORT
from mars_ray.report.overview import Status
from mars_ray.store.doubts import warnings
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State

NEARLY_USED = 0.75  # of a budget. A resume needs room for its own start and ending.
SHORTEST = 300  # seconds that are offered to a run with no valid node
NO_TIME, NO_MEMORY = "killed at the time limit", "share of memory"  # in a node's problem


def causes(state: State) -> list[tuple[str, int, int]]:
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
    mends, is_offline = _mends(state), state.settings.llm.is_offline
    if state.nodes and not state.best and not mends and not is_offline:
        steps.append(("Hint", f"mars-ray hint {quoted} 'what the authors have missed'"))
    if not state.task and "task.metric" in detail:
        steps.append(("Resume", resume_command(state, run, "task.metric=NAME")))
    elif reason == "input":  # its message names the setting
        steps.append(("Resume", resume_command(state, run, "SETTING=VALUE")))
    if reason == "input" or (reason == "model" and not is_offline):
        other = [("Or switch", resume_command(state, run, "llm=NAME"))] * (reason == "model")
        return [*steps, ("Once mended", resume_command(state, run)), *other]
    if (
        is_offline
        and not mends
        and (reason == "model" or (not state.best and (state.nodes or reason == "useless")))
    ):
        return [*steps, ("With an LLM", resume_command(state, run, "llm=gemini"))]
    return [*steps, ("Resume", resume_command(state, run))]


def resume_command(state: State, run: str, *overrides: str) -> str:
    """Return a resume with these overrides. It doubles each budget that would end it at once, and mends faults."""
    given = {each.partition("=")[0] for each in overrides}
    overrides = (*(each for each in _mends(state) if each.partition("=")[0] not in given), *overrides)
    limits, spending, stop = state.settings.budget, state.spending, state.stopped
    reason, nodes = stop and stop.reason, len(state.nodes)
    is_perfect = stop is not None and "budget.nodes" in stop.detail and reason == "useless"
    budgets = {
        "time": (
            state.seconds / limits.time,
            _whole_units(max(2 * limits.time, 2 * state.seconds, 0 if state.best else SHORTEST)),
        ),
        "nodes": (
            1 if is_perfect else nodes // (limits.nodes or nodes + 1),
            2 * max(limits.nodes or 0, nodes),
        ),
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


def _mends(state: State) -> list[str]:
    """Return the settings that would mend the commonest fault of a run with no valid node."""
    if state.best or not (found := causes(state)):
        return []
    limits, slots = (
        state.settings.budget,
        1 + max((each.slot for each in state.executions.values()), default=0),
    )
    if NO_TIME in found[0][0]:
        needed = state.seconds + 12 * limits.node_seconds
        more = [f"budget.time={_whole_units(needed)}"] * (needed > limits.time)
        return [f"budget.node_time={_whole_units(4 * limits.node_seconds)}", *more]
    if NO_MEMORY in found[0][0] and (memory := state.settings.execution.memory):
        return [f"execution.memory={(2 * memory) // 10**6}MB"]
    return [f"resources.slots={slots // 2}"] if NO_MEMORY in found[0][0] and slots > 1 else []


def reproduce_command(state: State, folder: RunFolder, run: str) -> str | None:
    """Return the shell command that runs the answer again, in an environment that has its packages."""
    if not (state.task and state.best and state.machine):
        return None
    best, setup = Path(run, "best"), ""
    python = Path(
        state.machine.executable
        or state.settings.execution.python
        or f"python{state.machine.python.rpartition('.')[0]}"
    )
    if (
        any(path.stat().st_size for path in folder.path.glob("packages/*"))
        and (folder.best / "requirements.txt").exists()
    ):
        env = folder.path / "env"
        setup = f"{shlex.join([str(python), '-m', 'venv', str(env)])} && "
        setup += f"{shlex.join([str(env / 'bin/pip'), 'install', '-r', str(best / 'requirements.txt')])} && "
        python = env / "bin/python"
    if not state.task.command:
        return setup + shlex.join([str(python), str(best / "reproduce.py")])
    path = f"export PATH={shlex.quote(str(python.parent))}:$PATH && " * python.is_absolute()
    return f"{setup}(cd {shlex.quote(str(best))} && {path}{state.task.command})"


def _whole_units(seconds: float) -> str:
    size, unit = next(((s, u) for s, u in ((3600, "h"), (60, "m")) if seconds % s == 0), (1, "s"))
    return f"{max(1, seconds / size):.0f}{unit}"
