"""The ending: blend nodes where that wins, rerun the answer on all the labelled data, assess it and explain it."""

import asyncio
import heapq
import math
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mars_ray.errors import GaveUp
from mars_ray.execution.runner import JobLost, JobResult, JobSpec
from mars_ray.loop.control import Group, is_disk_full, now
from mars_ray.loop.measuring import run_jobs
from mars_ray.loop.provisions import provided
from mars_ray.loop.publishing import member_folder
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.protocol import Invalid, Member, Purpose, RunJob, first_that_fit
from mars_ray.solution.files import Files
from mars_ray.store.events import Answered, Assessed, Explained, Node

MARGIN = 1.3  # on a measured time, beyond what the added rows explain
OVERHEAD = 2.0  # seconds, for starting the reruns and writing the result
# Of budget.time, for the ending of a blend of two and of more. The second member gains the most.
PAIR_SHARE, BLEND_SHARE = 0.4, 0.25
EXPLAINING = 0.05, 5, 300  # its slot time: a share of the run's, and the fewest and the most seconds


def reserve(run: Run, leaders: list[Node]) -> float:
    """Return the seconds that the search must leave for the ending."""
    if not leaders:
        return 0

    def fits(places: Collection[int]) -> bool:
        share = PAIR_SHARE if len(places) == 2 else BLEND_SHARE
        return _fits(run, [leaders[n] for n in places], share * run.settings.budget.time)

    return OVERHEAD + _seconds(run, [leaders[n] for n in first_that_fit(len(leaders), fits)])


def _seconds(run: Run, members: list[Node]) -> float:
    """Estimate an ending with these nodes, from what each took in the search.

    Blending a node's predictions, and merging its rerun's, each cost about as much as scoring it did.
    """
    scoring = sum(node.scoring_seconds for node in members)
    jobs = [seconds for node in members for seconds in run.problem.ending_seconds(_member(run, node, 1, {}))]
    jobs += filter(
        None, [min(_explaining_limit(run), run.problem.explaining_seconds(_member(run, members[0], 1, {})))]
    )
    slots = [0.0] * max(1, run.executor.slots.count)
    for seconds in sorted(jobs, reverse=True):
        heapq.heapreplace(slots, slots[0] + seconds)
    running = run.executor.input_seconds + max(slots) + scoring if jobs else 0
    return MARGIN * (scoring * (len(members) > 1) + running)


def _explaining_limit(run: Run) -> float:
    share, _, most = EXPLAINING
    return min(share * run.settings.budget.time, most) * run.settings.ending.explain


def _reruns(run: Run) -> bool:
    return bool(run.settings.ending.rerun and run.problem.rerun_factor)


def _member(run: Run, node: Node, weight: float, files: Files) -> Member:
    predictions, trained = run.folder.predictions(node.id), run.folder.trained(node.id)
    return Member(files, weight, node.seconds, node.runs, node.numbers, predictions, trained)


def _fits(run: Run, members: list[Node], seconds: float) -> bool:
    """Whether a blend may be shipped, and its ending fits in this time or adds little to its first member's."""
    if len(members) > run.settings.ending.blend or not _may_blend(run, members):
        return False
    return _seconds(run, members) <= max(seconds, 1.05 * _seconds(run, members[:1]))


def _may_blend(run: Run, members: list[Node]) -> bool:
    """Whether these nodes together keep the task's limits after their rerun, and are measured alike.

    A node that has no costs has no model to ship, and would take the others' from the user.
    """
    growth = max(1, run.problem.rerun_factor * run.problem.facts.folds) if run.settings.ending.rerun else 1
    limits = run.settings.task.at_most or {}
    fits = all(
        growth * sum(node.numbers.get(name, 0) for node in members) <= most for name, most in limits.items()
    )
    return fits and (not members[0].numbers or all(node.numbers for node in members))


async def end(run: Run, deadline: float) -> None:
    """Run the ending. A part of it that fails leaves the answer as it was, and says so."""
    if not (leaders := await run.tree(TreeActor.leaders)):
        return
    await run.publisher.update(leaders, ())
    answer, reference = _standing(run), run.folder.submission
    with _survived(run, "Blending failed, so the answer stands."):
        answer, reference = await _blend(run, leaders, deadline) or (answer, reference)
    async with Group() as group:
        group.start(explaining := asyncio.ensure_future(_explain(run, answer, deadline)))
        await _ship(run, answer, reference, deadline)
        await explaining
    if _standing(run).weights != answer.weights:
        await _explain(run, _standing(run), deadline)


async def _ship(run: Run, answer: Answered, reference: Path, deadline: float) -> None:
    """Publish an answer's rerun if that works, and assess the answer that then stands."""
    if await _ship_rerun(run, answer, reference, deadline):
        return
    # A blend that needed its rerun to ship at all leaves the earlier answer, which still wants its own.
    is_left = _standing(run).weights != answer.weights and now() < deadline - OVERHEAD
    if is_left and await _ship_rerun(run, _standing(run), run.folder.submission, deadline):
        return
    if not await run.tree(TreeActor.is_assessed):
        await _record(run, await _assess(run, _standing(run), _standing(run).rerun, deadline))


def _standing(run: Run) -> Answered:
    assert run.publisher.standing is not None
    return run.publisher.standing


async def _blend(run: Run, leaders: list[Node], deadline: float) -> tuple[Answered, Path] | None:
    """Return a blend that beats the standing answer, and its submission. It is published if it is whole."""
    # Only leaders have their trained files, and only a rerun can make the others'.
    nodes = {node.id: node for node in (await run.tree(TreeActor.ranked) if _reruns(run) else leaders)}
    predictions, seconds = {id: run.folder.predictions(id) for id in nodes}, deadline - now()

    def fits(ids: Collection[int]) -> bool:
        return _fits(run, [nodes[id] for id in ids], seconds)

    stage = run.folder.new_stage()
    if not (blend := await run.blocking(run.problem.blend, predictions, fits, stage)):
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
    # Until its own rerun is done, a blend displaces neither a rerun nor files that it lacks.
    if _standing(run).rerun or not run.publisher.is_whole(answer):
        return answer, stage / run.folder.submission.name
    await run.publisher.offer(answer, stage)
    return answer, run.folder.submission


async def _ship_rerun(run: Run, answer: Answered, reference: Path, deadline: float) -> bool:
    """Rerun an answer that needs it, and assess it meanwhile in the other slots. Returns whether it was published."""
    if answer.rerun or not _reruns(run):
        return False
    async with Group() as group:
        group.start(assessing := asyncio.ensure_future(_assess(run, answer, True, deadline, after=0.05)))
        with _survived(run, "The rerun on all the labelled data failed, so the earlier answer stands."):
            async with _until(deadline):
                rerun, stage = await _rerun(run, answer, reference)
            await run.publisher.offer(rerun, stage)
        if is_shipped := _standing(run).rerun and _standing(run).weights == answer.weights:
            await _record(run, await assessing)
    return is_shipped


def _until(deadline: float) -> asyncio.Timeout:
    return asyncio.timeout(None if math.isinf(deadline) else deadline - now() - OVERHEAD / 4)


async def _record(run: Run, assessed: Assessed | None) -> None:
    if assessed:
        await run.record(assessed)


async def _assess(
    run: Run, answer: Answered, is_rerun: bool, deadline: float, after: float = 0
) -> Assessed | None:
    """Measure an answer on rows or runs that played no part in choosing it. `after` lets other jobs queue first."""

    await asyncio.sleep(after)
    with _survived(run, "The answer has no final score."), _jobs(run, "final") as execute:
        members, first = (
            list((await _members(run, answer.weights)).values()),
            (await _members(run, {1: 0}))[1],
        )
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
    with _survived(run, "The report does not explain the answer."), _jobs(run, "explain") as execute:

        async def in_time(job: JobSpec) -> JobResult:
            try:
                async with _until(deadline - OVERHEAD / 4):
                    return await execute(job)
            except TimeoutError:
                raise Invalid("The run's time ended first. `mars-ray finish` measures it.") from None

        members, (share, least, most) = await _members(run, answer.weights), EXPLAINING
        wanted = max(map(run.problem.explaining_seconds, members.values()))
        # A short search does not wait long for more folds than the first.
        seconds = max(least, wanted, share * await run.tree(TreeActor.seconds))
        seconds = min(seconds, most if math.isinf(deadline) else _explaining_limit(run))
        async with _until(deadline):
            explanation = await run.problem.explain(members, in_time, seconds)
        if explanation:
            await run.record(Explained(weights=answer.weights, explanation=explanation))


async def _members(run: Run, weights: Mapping[int, float]) -> dict[int, Member]:
    found = {}
    for number, weight in weights.items():
        node = await run.tree(TreeActor.node, number)
        member = _member(run, node, weight, await run.tree(TreeActor.files, node))
        # Where any solution's runs have differed, those of this one that agree may do so by chance.
        found[number] = replace(member, runs=()) if await run.tree(TreeActor.run_noise) else member
    return found


@contextmanager
def _jobs(run: Run, purpose: Purpose) -> Iterator[RunJob]:
    """Give a way to run jobs in slots. Any that are left at the end are cancelled."""
    started: list[asyncio.Future[list[JobResult]]] = []

    async def execute(job: JobSpec) -> JobResult:
        started.append(
            task := asyncio.ensure_future(run.executor.run([provided(run, job)], purpose, None, False))
        )
        if (result := (await task)[0]).problem:
            raise Invalid(result.problem)
        return result

    try:
        yield execute
    finally:
        for task in started:
            task.cancel()


async def _rerun(run: Run, answer: Answered, reference: Path) -> tuple[Answered, Path]:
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
    await run.blocking(run.problem.merge, submissions, answer.weights, reference, stage)
    source = "blend_rerun" if answer.source == "blend" else "rerun"
    return Answered(**answer.model_dump(exclude={"key"}) | {"source": source, "rerun": True}), stage


@contextmanager
def _survived(run: Run, consequence: str) -> Iterator[None]:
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
