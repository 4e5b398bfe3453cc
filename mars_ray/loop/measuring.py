"""Running a solution and measuring it: the one place where a score, or the reason for none, comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from mars_ray.errors import GaveUp
from mars_ray.execution.runner import JobLost, JobResult
from mars_ray.loop.control import now
from mars_ray.loop.executor import TRIES
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.protocol import Invalid, Lag, OverLimit, Purpose, Scored
from mars_ray.solution.files import Files

# A noisy new best is run again this many times: more than the fewest only within this share of budget.time.
FEWEST_REPEATS, MOST_REPEATS, REPEATS_SHARE = 2, 4, 0.02


@dataclass(frozen=True)
class Measurement:
    results: list[JobResult]  # one for each job that ran; none where the problem has no such job
    problem: str | None = None
    scored: Scored | None = None
    trained: Path | None = None  # a stage with the files that the jobs wrote, where they are worth keeping
    slot_seconds: float = 0
    scoring_seconds: float = 0
    numbers: Mapping[str, float] = field(default_factory=dict)  # also of a solution that breaks a limit
    runs: Sequence[float] = ()
    lag: Lag | None = None  # where it was dropped between folds

    @property
    def log(self) -> str:
        return self.results[-1].outcome.log


async def run_jobs(
    run: Run,
    purpose: Purpose,
    files: Files,
    seconds: float,
    expansion: int | None,
    urgent: bool,
    rival: int | None = None,
) -> Measurement:
    """Run the problem's jobs for one purpose, and have it judge them. They stop once clearly behind node `rival`."""
    if not (jobs := [run.provisions.added_to(job) for job in run.problem.jobs(purpose, files, seconds)]):
        return Measurement([])
    search = run.settings.search
    lag: Lag | None = None

    async def judge(done: Mapping[int, JobResult]) -> str | None:
        nonlocal lag
        if not (search.prune and rival):
            return None
        if not (found := await run.blocking(run.problem.lag, done, run.folder.predictions(rival))):
            return None
        lag, folds = found, run.problem.facts.folds
        return (
            f"It was dropped after {len(done) - len(jobs) + folds} of {folds} folds, on which it scored "
            f"{lag.score:.5g} and its parent {lag.rival_score:.5g}."
        )

    results = await run.executor.run(jobs, purpose, expansion, urgent, judge, search.parallel_folds)
    began, problem, scored = now(), results[-1].problem, None
    numbers: Mapping[str, float] = {}
    if not problem:
        try:
            scored = await run.blocking(run.problem.score, purpose, results)
            numbers = scored.numbers if scored else {}
        except Invalid as error:
            problem, numbers = run.redact(str(error)), error.numbers if isinstance(error, OverLimit) else {}
    slot_seconds = sum(each.seconds for each in results)
    return Measurement(results, problem, scored, None, slot_seconds, now() - began, numbers, lag=lag)


async def try_out(
    run: Run, purpose: Purpose, files: Files, seconds: float, expansion: int, urgent: bool
) -> Measurement:
    """Run a check or a trial. A timeout passes, since slow code may still work, unless the job had hung."""
    measured = await run_jobs(run, purpose, files, seconds, expansion, urgent)
    timed_out = any(result.outcome.end == "time" and not result.outcome.hung for result in measured.results)
    return replace(measured, problem=None) if timed_out else measured


async def measure(
    run: Run, files: Files, expansion: int, expected: float, urgent: bool, rival: int | None
) -> Measurement:
    """Score a solution. One that is `expected` to run long is tried on a sample first, so a bug costs seconds."""
    trial, limit = Measurement([]), run.settings.search.trial_above
    if limit and expected >= limit:
        trial = await try_out(run, "trial", files, min(limit / 2, run.context.seconds), expansion, urgent)
    if trial.problem:
        return replace(trial, problem=f"It was tried on a small sample of the data first. {trial.problem}")
    for _ in range(TRIES):
        urgent = urgent or bool(trial.results)
        measured = await run_jobs(run, "solution", files, run.context.seconds, expansion, urgent, rival)
        if run.problem.is_noisy and measured.scored:
            measured = await _confirmed(run, files, measured, measured.scored, expansion)
        try:
            measured = await _with_trained_files(run, measured, expansion)
        except JobLost as lost:  # a leader must have its trained files
            reason = f"A solution's trained files were lost, so it runs again: {lost}"
            await run.notice(reason)
        else:
            return replace(measured, slot_seconds=measured.slot_seconds + trial.slot_seconds)
    raise GaveUp(reason)


def given_fails(command: str, problem: str, log: str) -> str:
    """Return the message for a user whose own code cannot be scored."""
    return (
        f"`{command}` fails on your own code, in the sandbox. {problem}\nIts output:\n{log[-4000:].rstrip()}"
    )


async def _confirmed(
    run: Run, files: Files, measured: Measurement, first: Scored, expansion: int
) -> Measurement:
    """Run a solution again while it looks like a new best. The first run chose it, so only later ones count."""
    affordable = int(REPEATS_SHARE * run.settings.budget.time / max(measured.slot_seconds, 0.001))
    scores, seconds = list[float](), measured.slot_seconds
    while len(scores) < min(max(FEWEST_REPEATS, affordable), MOST_REPEATS):
        if scores == [first.score] and not await run.tree(TreeActor.run_noise):  # else the tie may be chance
            break
        if not await run.tree(TreeActor.would_be_best, fmean(scores or [first.score])):
            break
        again = await run_jobs(run, "repeat", files, run.context.seconds, expansion, urgent=True)
        seconds += again.slot_seconds
        if not again.scored:
            problem = f"It worked once, and failed when it was run again. {again.problem}"
            return replace(measured, problem=problem, scored=None, slot_seconds=seconds)
        scores.append(again.scored.score)
    if not scores:
        return measured
    scored = replace(first, score=fmean(scores))
    return replace(measured, scored=scored, runs=[first.score, *scores], slot_seconds=seconds)


async def _with_trained_files(run: Run, measured: Measurement, expansion: int) -> Measurement:
    """Collect the files of a solution that will lead, each fold's in a folder of its own. Discard any other's."""
    results, began, stage = measured.results, now(), None
    if not any(result.outputs for result in results):
        return measured
    if measured.scored is not None and await run.tree(TreeActor.would_lead, expansion, measured.scored.score):
        stage = run.folder.new_stage()
    results = [result for result in results if result.outputs]
    for number, result in enumerate(results, 1):
        destination = stage / f"fold-{number}" if stage and len(results) > 1 else stage
        await run.executor.runner.collect(result, destination)
    return replace(measured, trained=stage, scoring_seconds=measured.scoring_seconds + now() - began)
