"""The ending: blend the leading nodes where that wins, then rerun the answer on all the labelled data."""

import asyncio
import heapq
import time

from mars_ray.engine.control import GaveUp, Group, in_thread
from mars_ray.engine.measuring import MAIN, failure
from mars_ray.engine.publishing import member_folder
from mars_ray.engine.run import Run
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.engine.worker import Order
from mars_ray.problem.data.task import BadSubmission
from mars_ray.store import best
from mars_ray.store.events import Answered, Node

MARGIN = 1.3  # on a measured run time, beyond what the added rows explain
OVERHEAD = 2.0  # seconds, for blending and for writing the result
LARGEST_SHARE = 0.25  # of budget.time, for the reruns of a blend


def reserve(run: Run, leaders: list[Node]) -> float:
    """The seconds that the search must leave for the ending."""
    if run.task is None or not leaders:
        return 0
    members = _affordable(run, leaders, LARGEST_SHARE * run.settings.budget.time)
    return OVERHEAD + _rerun_seconds(run, members)


def _rerun_seconds(run: Run, nodes: list[Node]) -> float:
    if not run.settings.ending.rerun:
        return 0
    growth = MARGIN / (1 - run.settings.task.validation_share) / run.context.task.folds
    slots = [0.0] * max(1, run.executor.slots.count)
    for seconds in sorted((node.seconds for node in nodes), reverse=True):
        heapq.heapreplace(slots, slots[0] + seconds * growth)
    return max(slots)


def _affordable(run: Run, leaders: list[Node], seconds: float) -> list[Node]:
    """The best node, and as many of the others as can be rerun beside it."""
    members = leaders[:1]
    for node in leaders[1:]:
        if _rerun_seconds(run, [*members, node]) <= max(seconds, _rerun_seconds(run, members)):
            members.append(node)
    return members


async def end(run: Run, deadline: float) -> None:
    task, leaders = run.task, await run.tree(TreeActor.leaders)
    if task is None or not leaders:
        return
    members = _affordable(run, leaders, deadline - time.time())
    answer = Answered(source="search", weights={members[0].id: 1.0})
    submission = run.folder.node_submission(members[0].id).read_bytes()
    predictions = {node.id: run.folder.predictions(node.id).read_bytes() for node in members}
    if len(members) > 1 and (blend := await in_thread(task.blend, predictions)):
        answer = Answered(
            source="blend",
            weights=blend.weights,
            blend_score=blend.score,
            blend_rival_score=blend.single_score,
        )
        submission = blend.submission
    members = [node for node in members if node.id in answer.weights]
    if answer.source == "blend":
        await in_thread(run.publisher.publish, answer, members, submission, best.new_stage(run.folder))
        await run.record(answer)
    if run.settings.ending.rerun:
        try:
            async with asyncio.timeout(deadline - time.time() - OVERHEAD / 4):
                await _rerun(run, answer, members, submission)
        except (GaveUp, BadSubmission, TimeoutError) as error:
            reason = str(error) or "It did not finish in time."
            await run.notice(
                f"The rerun on all the labelled data failed, so the search's submission stands. {reason}"
            )


async def _rerun(run: Run, answer: Answered, members: list[Node], reference: bytes) -> None:
    assert run.task is not None
    stage, seconds = best.new_stage(run.folder), 2 * run.settings.budget.node_seconds
    view, submissions = run.task.full.name, {}

    async def rerun(node: Node) -> None:
        order = Order(await run.tree(TreeActor.files, node), MAIN, seconds, [view], submits=True, keep=True)
        receipt = await run.executor.run(order, "rerun", None, urgent=True)
        if problem := failure(receipt, seconds, run.settings):
            raise GaveUp(f"Node {node.id}: {problem}")
        await run.executor.collect(receipt, member_folder(stage, answer.weights, node.id))
        submissions[node.id] = receipt.submissions[0]

    async with Group() as reruns:
        for node in sorted(members, key=lambda node: -node.seconds):
            reruns.start(rerun(node))
        await reruns.join()
    submission = await in_thread(run.task.finish, submissions, answer.weights, reference)
    source = answer.source
    # With no test rows, best/ gains the trained files and the predictions stay the search's.
    if run.task.facts.has_test:
        source = "blend_rerun" if source == "blend" else "rerun"
    answer = Answered(source=source, **answer.model_dump(exclude={"key", "time", "source"}))
    await in_thread(run.publisher.publish, answer, members, submission, stage)
    await run.record(answer)
