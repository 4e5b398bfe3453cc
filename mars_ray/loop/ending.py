"""The ending: blend the leading nodes where that wins, then rerun the answer on all the labelled data."""

import asyncio
import heapq
import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mars_ray.errors import GaveUp
from mars_ray.execution.runner import JobLost
from mars_ray.loop.control import Group, is_disk_full, now
from mars_ray.loop.measuring import run_jobs
from mars_ray.loop.publishing import member_folder
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.protocol import Invalid
from mars_ray.store.events import Answered, Node

MARGIN = 1.3  # on a measured time, beyond what the added rows explain
OVERHEAD = 2.0  # seconds, for starting the reruns and writing the result
LARGEST_SHARE = 0.25  # of budget.time, for the ending of a blend


def reserve(run: Run, leaders: list[Node]) -> float:
    """Return the seconds that the search must leave for the ending."""
    if not run.problem.rerun_factor or not leaders:
        return 0
    return OVERHEAD + _seconds(run, _affordable(run, leaders, LARGEST_SHARE * run.settings.budget.time))


def _seconds(run: Run, members: list[Node]) -> float:
    """Estimate an ending with these nodes, from what each took in the search.

    Blending a node's predictions, and merging its rerun's, each cost about as much as scoring it did.
    """
    scoring = sum(node.scoring_seconds for node in members)
    blending = scoring if len(members) > 1 else 0
    if not run.settings.ending.rerun:
        return MARGIN * blending
    slots = [0.0] * max(1, run.executor.slots.count)
    for seconds in sorted((node.seconds for node in members), reverse=True):
        heapq.heapreplace(slots, slots[0] + seconds * run.problem.rerun_factor)
    return MARGIN * (blending + run.executor.input_seconds + max(slots) + scoring)


def _affordable(run: Run, leaders: list[Node], seconds: float) -> list[Node]:
    """Return the best node, and as many of the others as fit in this time or add little to its own."""
    members, limit = leaders[:1], max(seconds, 1.05 * _seconds(run, leaders[:1]))
    for node in leaders[1:]:
        if _seconds(run, [*members, node]) <= limit:
            members.append(node)
    return members


async def end(run: Run, deadline: float) -> None:
    """Run the ending. A part of it that fails leaves the answer as it was, and says so."""
    if not (leaders := await run.tree(TreeActor.leaders)):
        return
    await run.publisher.update(leaders, ())
    standing = run.publisher.standing
    assert standing is not None
    answer, stage = standing, run.folder.new_stage()
    reference = run.folder.submission
    with _survived(run, "Blending failed, so the answer stands."):
        predictions = {
            node.id: run.folder.predictions(node.id) for node in _affordable(run, leaders, deadline - now())
        }
        if blend := await run.blocking(run.problem.blend, predictions, stage):
            blended = Answered(
                source="blend",
                weights=blend.weights,
                score=blend.score,
                blend_score=blend.held_out_score,
                blend_rival_score=blend.rival_score,
            )
            if run.publisher.improves(blended):
                # Until its own rerun is done, a blend displaces neither a rerun nor files that it lacks.
                if standing.rerun or not run.publisher.is_whole(blended):
                    reference = stage / reference.name
                else:
                    await run.publisher.offer(blended, stage)
                answer = blended
    if run.settings.ending.rerun and run.problem.rerun_factor and not answer.rerun:
        with _survived(run, "The rerun on all the labelled data failed, so the earlier submission stands."):
            async with asyncio.timeout(None if math.isinf(deadline) else deadline - now() - OVERHEAD / 4):
                answer, stage = await _rerun(run, answer, reference)
            await run.publisher.offer(answer, stage)


async def _rerun(run: Run, answer: Answered, reference: Path) -> tuple[Answered, Path]:
    """Rerun an answer's nodes. Returns the new answer, and a stage with its trained files and submission."""
    stage, seconds = run.folder.new_stage(), 2 * run.settings.budget.node_seconds
    folders = {node: member_folder(stage, answer.weights, node) for node in answer.weights}

    async def rerun(node: Node) -> None:
        ran = await run_jobs(run, "rerun", await run.tree(TreeActor.files, node), seconds, None, urgent=True)
        if ran.problem:
            raise GaveUp(f"Node {node.id}: {ran.problem}")
        await run.executor.runner.collect(ran.results[0], folders[node.id])

    members = [await run.tree(TreeActor.node, node) for node in answer.weights]
    async with Group() as reruns:
        for node in sorted(members, key=lambda node: -node.seconds):
            reruns.start(rerun(node))
        await reruns.join()
    await run.blocking(run.problem.merge, folders, answer.weights, reference, stage)
    source = answer.source
    # With no test rows, best/ gains the trained files and the predictions stay the search's.
    if run.problem.facts.has_test:
        source = "blend_rerun" if source == "blend" else "rerun"
    fields = answer.model_dump(exclude={"key"}) | {"source": source, "rerun": True}
    return Answered(**fields), stage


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
