"""The ending: blend nodes where that wins, rerun the answer on all the labelled data, assess it and explain it."""

import asyncio
import math
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mars_ray.errors import GaveUp
from mars_ray.execution.packages import locked, name_of
from mars_ray.execution.runner import JobLost, JobResult, JobSpec
from mars_ray.loop import ending_time
from mars_ray.loop.control import Group, is_disk_full, now
from mars_ray.loop.ending_time import OVERHEAD
from mars_ray.loop.measuring import run_jobs
from mars_ray.loop.publishing import member_folder
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.protocol import Invalid, Member, Purpose, RunJob
from mars_ray.store.events import Answered, Assessed, Explained, Node


async def end(run: Run, deadline: float) -> None:
    """Run the ending. A part of it that fails leaves the answer as it was, and says so."""
    if not (leaders := await run.tree(TreeActor.leaders)):
        return
    await run.publisher.update(leaders, ())
    answer = _current(run)
    with _failure_as_notice(run, "Blending failed, so the answer stands."):
        answer = await _blend(run, leaders, deadline) or answer
    async with Group() as group:
        group.start(explaining := asyncio.ensure_future(_explain(run, answer, deadline)))
        await _ship(run, answer, deadline)
        await explaining
    if _current(run).weights != answer.weights:
        await _explain(run, _current(run), deadline)


async def _ship(run: Run, answer: Answered, deadline: float) -> None:
    """Publish an answer's rerun if that works, and assess whichever answer is then in best/."""
    if await _ship_rerun(run, answer, deadline):
        return
    # A blend whose rerun failed may never have been published. The earlier answer then needs its own rerun.
    may_fall_back = _current(run).weights != answer.weights and now() < deadline - OVERHEAD
    if may_fall_back and await _ship_rerun(run, _current(run), deadline):
        return
    if not await run.tree(TreeActor.is_assessed):
        current = _current(run)
        if assessed := await _assess(run, current, current.rerun, deadline):
            await run.record(assessed)


def _current(run: Run) -> Answered:
    assert run.publisher.current is not None
    return run.publisher.current


def _reruns(run: Run) -> bool:
    return bool(run.settings.ending.rerun and run.problem.rerun_factor)


async def _blend(run: Run, leaders: list[Node], deadline: float) -> Answered | None:
    """Return a blend that beats the current answer. Publish it now if it needs no rerun."""
    # Only leaders have their trained files, and only a rerun can make the others'.
    nodes = {node.id: node for node in (await run.tree(TreeActor.ranked) if _reruns(run) else leaders)}
    predictions, seconds = {id: run.folder.predictions(id) for id in nodes}, deadline - now()

    def fits(ids: Collection[int]) -> bool:
        return ending_time.blend_fits(run, [nodes[id] for id in ids], seconds)

    stage = run.folder.new_stage()
    while blend := await run.blocking(run.problem.blend, predictions, fits, stage):
        clash = await _clashing(run, [node for id, node in nodes.items() if id in blend.weights])
        if clash is None:
            break
        del predictions[clash]
    if not blend:
        return None
    answer = Answered(
        source="blend",
        weights=blend.weights,
        score=blend.score,
        blend_score=blend.held_out_score,
        blend_rival_score=blend.rival_score,
    )
    if not run.publisher.improves(answer):
        return None
    # It waits for its own rerun if it would replace a rerun, or if it lacks trained files.
    if not _current(run).rerun and run.publisher.has_trained_files(answer):
        await run.publisher.offer(answer, stage)
    return answer


async def _clashing(run: Run, members: list[Node]) -> int | None:
    """Return the first node that needs another version of a package than one before it. best/ has one environment."""
    pins: dict[str, str] = {}
    for node in members:
        for pin in locked(run.folder.path, await run.tree(TreeActor.files, node)):
            if pins.setdefault(name_of(pin), pin) != pin:
                return node.id
    return None


async def _ship_rerun(run: Run, answer: Answered, deadline: float) -> bool:
    """Rerun an answer that needs it, and assess it meanwhile in the other slots. Returns whether it was published."""
    if answer.rerun or not _reruns(run):
        return False
    async with Group() as group:
        group.start(assessing := asyncio.ensure_future(_assess(run, answer, True, deadline, after=0.05)))
        with _failure_as_notice(
            run, "The rerun on all the labelled data failed, so the earlier answer stands."
        ):
            async with _until(deadline):
                rerun, stage = await _rerun(run, answer)
            await run.publisher.offer(rerun, stage)
        is_shipped = _current(run).rerun and _current(run).weights == answer.weights
        if is_shipped and (assessed := await assessing):
            await run.record(assessed)
    return is_shipped


def _until(deadline: float) -> asyncio.Timeout:
    return asyncio.timeout(None if math.isinf(deadline) else deadline - now() - OVERHEAD / 4)


async def _assess(
    run: Run, answer: Answered, is_rerun: bool, deadline: float, after: float = 0
) -> Assessed | None:
    """Measure an answer on rows or runs that played no part in choosing it. `after` lets other jobs queue first."""
    await asyncio.sleep(after)
    with _failure_as_notice(run, "The answer has no final score."), _job_runner(run, "final") as execute:
        members = list((await _members(run, answer.weights)).values())
        first = await _member(run, 1, weight=0)
        slot_seconds = (deadline - now() - OVERHEAD) * max(1, run.executor.slots.count)
        async with _until(deadline):
            assessment = await run.problem.assess(members, first, is_rerun, execute, slot_seconds)
        if assessment:
            return Assessed(weights=answer.weights, rerun=is_rerun, assessment=assessment)
    return None


async def _explain(run: Run, answer: Answered, deadline: float) -> None:
    """Record what drives an answer's predictions and where it errs. Its jobs queue behind the ending's others."""
    if not run.settings.ending.explain or await run.tree(TreeActor.is_explained, answer.weights):
        return
    await asyncio.sleep(0.1)
    with (
        _failure_as_notice(run, "The report does not explain the answer."),
        _job_runner(run, "explain") as execute,
    ):

        async def in_time(job: JobSpec) -> JobResult:
            try:
                async with _until(deadline - OVERHEAD / 4):
                    return await execute(job)
            except TimeoutError:
                raise Invalid("The run's time ended first. `mars-ray finish` measures it.") from None

        members = await _members(run, answer.weights)
        wanted = max(map(run.problem.explaining_seconds, members.values()))
        # After a short search, there may be time for the first fold only.
        share = ending_time.EXPLAINING_SHARE * await run.tree(TreeActor.seconds)
        most = ending_time.MOST_EXPLAINING if math.isinf(deadline) else ending_time.explaining_limit(run)
        seconds = min(max(ending_time.LEAST_EXPLAINING, wanted, share), most)
        async with _until(deadline):
            explanation = await run.problem.explain(members, in_time, seconds)
        if explanation:
            await run.record(Explained(weights=answer.weights, explanation=explanation))


async def _members(run: Run, weights: Mapping[int, float]) -> dict[int, Member]:
    return {number: await _member(run, number, weight) for number, weight in weights.items()}


async def _member(run: Run, number: int, weight: float) -> Member:
    node = await run.tree(TreeActor.node, number)
    # Once any solution's runs have differed, equal runs of this one do not show that it is deterministic.
    runs = () if await run.tree(TreeActor.run_noise) else node.runs
    files = await run.tree(TreeActor.files, node)
    return replace(ending_time.as_member(run, node), files=files, weight=weight, runs=runs)


@contextmanager
def _job_runner(run: Run, purpose: Purpose) -> Iterator[RunJob]:
    """Yield a function that runs a job in a slot. Jobs that are still running on exit are cancelled."""
    started: list[asyncio.Future[list[JobResult]]] = []

    async def execute(job: JobSpec) -> JobResult:
        jobs = [run.provisions.added_to(job)]
        started.append(task := asyncio.ensure_future(run.executor.run(jobs, purpose, None, urgent=False)))
        [result] = await task
        if result.problem:
            raise Invalid(result.problem)
        return result

    try:
        yield execute
    finally:
        for task in started:
            task.cancel()


async def _rerun(run: Run, answer: Answered) -> tuple[Answered, Path]:
    """Rerun an answer's nodes. Returns the new answer, and a stage with its trained files and submission."""
    stage, seconds = run.folder.new_stage(), 2 * run.settings.budget.node_seconds
    outputs = run.folder.new_stage()  # several submissions may not fit in memory together
    submissions = {node: outputs / str(node) for node in answer.weights}

    async def rerun(node: Node) -> None:
        ran = await run_jobs(run, "rerun", await run.tree(TreeActor.files, node), seconds, None, urgent=True)
        if not (ran.scored and ran.scored.submission is not None):
            raise GaveUp(f"Node {node.id}: {ran.problem}")
        await run.blocking(submissions[node.id].write_bytes, ran.scored.submission)
        await run.executor.runner.collect(ran.results[0], member_folder(stage, answer.weights, node.id))

    members = [await run.tree(TreeActor.node, node) for node in answer.weights]
    async with Group() as reruns:
        for node in sorted(members, key=lambda node: -node.seconds):
            reruns.start(rerun(node))
        await reruns.join()
    predictions = {node: run.folder.predictions(node) for node in answer.weights}
    doubt = await run.blocking(run.problem.merge, submissions, predictions, answer.weights, stage)
    source = "blend_rerun" if answer.source == "blend" else "rerun"
    changes = {"source": source, "rerun": True, "doubt": doubt}
    return Answered(**answer.model_dump(exclude={"key"}) | changes), stage


@contextmanager
def _failure_as_notice(run: Run, consequence: str) -> Iterator[None]:
    """Turn any failure but a full disk into a notice."""
    try:
        yield
    except TimeoutError:
        run.notice(f"{consequence} It did not finish in time. `mars-ray finish` runs it with no deadline.")
    except (GaveUp, Invalid, JobLost) as error:
        run.notice(f"{consequence} {error}")
    except Exception as error:
        if is_disk_full(error, run.folder.path):
            raise
        run.notice(f"{consequence} An error in the engine:\n{traceback.format_exc()}")
