"""Running a solution and measuring it: the one place where a score, or the reason for none, comes from."""

import math
import re
from dataclasses import dataclass, replace

from mars_ray.engine.control import in_thread
from mars_ray.engine.run import Run
from mars_ray.engine.worker import Order, Receipt
from mars_ray.problem.data.task import BadSubmission
from mars_ray.settings import Settings
from mars_ray.solution.files import Files

MAIN = ("python", "main.py")
CHECK_SECONDS = 60
NUMBER = re.compile(r"(?:[^\d:=]*[A-Za-z][\w@ ()-]*[:=]\s*)?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


@dataclass(frozen=True)
class Measurement:
    receipt: Receipt
    log: str  # with no key in it, like the problem
    problem: str | None = None
    score: float | None = None
    predictions: bytes | None = None
    submission: bytes | None = None


def failure(receipt: Receipt, seconds: float, settings: Settings) -> str | None:
    """Why a run did not end well, in words that tell its author what to change."""
    outcome = receipt.outcome
    match outcome.end:
        case "time":
            return f"It was killed at the time limit of {seconds:.0f} seconds."
        case "memory":
            return "It was killed for using more than its share of memory."
        case "disk":
            return f"It was killed for writing more than {settings.execution.disk.human_readable(True)}."
    if outcome.exit_code:
        last = outcome.log.strip().rpartition("\n")[2][:300]
        return f"It exited with status {outcome.exit_code}" + (f": {last}" if last else ".")
    return receipt.problem


def _unscored(run: Run, receipt: Receipt, problem: str | None = None) -> Measurement:
    return Measurement(receipt, run.redact(receipt.outcome.log), problem and run.redact(problem))


def check_seconds(run: Run) -> float:
    return min(CHECK_SECONDS, run.context.seconds)


async def check(run: Run, files: Files, expansion: int, urgent: bool) -> Measurement:
    """Run check.py. Being slow says nothing against the modules, so a check that times out passes."""
    assert run.task is not None
    order = Order(
        files, ("python", "check.py"), check_seconds(run), [(run.task.trial or run.task.views[0]).name]
    )
    receipt = await run.executor.run(order, "check", expansion, urgent)
    timed_out = receipt.outcome.end == "time"
    return _unscored(run, receipt, None if timed_out else failure(receipt, order.seconds, run.settings))


def wants_trial(run: Run, expected_seconds: float) -> bool:
    limit = run.settings.search.trial_above
    return bool(run.task and run.task.trial and limit and expected_seconds >= limit)


async def trial(run: Run, files: Files, expansion: int, urgent: bool) -> Measurement:
    """Run main.py briefly on a small sample, so that a bug costs seconds. A trial that times out passes."""
    assert run.task and run.task.trial and run.settings.search.trial_above
    seconds = min(run.settings.search.trial_above / 2, run.context.seconds)
    order = Order(files, MAIN, seconds, [run.task.trial.name], submits=True)
    receipt = await run.executor.run(order, "trial", expansion, urgent)
    if receipt.outcome.end == "time":
        return _unscored(run, receipt)
    if not (problem := failure(receipt, seconds, run.settings)):
        try:
            await in_thread(run.task.check, run.task.trial, receipt.submissions[0])
        except BadSubmission as error:
            problem = f"Its submission.csv was refused: {error}"
    return _unscored(run, receipt, problem and f"It was tried on a small sample of the data first. {problem}")


async def measure(run: Run, files: Files, expansion: int, urgent: bool) -> Measurement:
    order = Order(
        files, MAIN, run.context.seconds, protected=run.repository.protected if run.repository else ()
    )
    if run.task:
        views = [view.name for view in run.task.views]
        order = replace(order, views=views, submits=True, keep=len(views) == 1)
    else:
        order = replace(order, command=("sh", "-c", str(run.settings.task.evaluate)), keep=True)
    receipt = await run.executor.run(order, "solution", expansion, urgent)
    if problem := failure(receipt, order.seconds, run.settings):
        return _unscored(run, receipt, problem)
    if not run.task:
        return _printed_score(run, receipt)
    try:
        scored = await in_thread(run.task.score, receipt.submissions)
    except BadSubmission as error:
        return _unscored(run, receipt, f"Its submission.csv was refused: {error}")
    return replace(
        _unscored(run, receipt),
        score=scored.score,
        predictions=scored.predictions,
        submission=scored.submission,
    )


def _printed_score(run: Run, receipt: Receipt) -> Measurement:
    """One number, alone or after a label such as `rmse:`. Any other line would leave us to guess."""
    line = receipt.outcome.last_line.strip()
    if len(line) <= 200 and (match := NUMBER.fullmatch(line)) and math.isfinite(score := float(match[1])):
        return replace(_unscored(run, receipt), score=score)
    return _unscored(run, receipt, f"The last line that it printed is not one finite number: {line[:200]!r}")
