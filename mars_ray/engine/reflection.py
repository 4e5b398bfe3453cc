"""Reflection: findings and lessons, drawn from each node while the search goes on."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import replace

from mars_ray.agents import reading
from mars_ray.agents.prompting import gist
from mars_ray.engine.briefs import Evidence, Study
from mars_ray.engine.control import GaveUp, Group, Unaffordable, in_thread
from mars_ray.engine.run import Run
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.llm import requests
from mars_ray.llm.replies import DebugInsight, LogFindings, SolutionInsight, Verdict
from mars_ray.search.lessons import Pool
from mars_ray.solution.files import diff
from mars_ray.store.events import Candidate, Node, Reflected, Reviewed

Interval = tuple[float, float] | None

FINDINGS = 600  # characters


class Reflection:
    def __init__(self, run: Run, group: Group) -> None:
        self._run, self._group = run, group
        self._learning = run.settings.memory.k_m > 0
        # One review at a time for each pool, or twins that arrive together would both get in.
        self._reviewing: dict[Pool, asyncio.Lock] = defaultdict(asyncio.Lock)

    def on_node(self, node: Node) -> None:
        if node.score is not None or (node.action == "debug" and self._learning):
            self._start(self._reflect(node.id))

    def on_check_repair(self, expansion: int, request: requests.LearnFromRepair) -> None:
        async def learn() -> None:
            await self._offer(
                Reflected(expansion=expansion, node=None, candidates=await self._debug_lesson(request))
            )

        if self._learning:
            self._start(learn())

    def review_waiting(self, pool: Pool) -> None:
        self._start(self._review(pool))

    def _start(self, work: Awaitable[None]) -> None:
        async def quietly() -> None:
            try:
                await work
            except Unaffordable:
                pass  # a resume with more money takes it up
            except GaveUp as error:
                await self._run.notice(f"A reflection was skipped. {error}")

        self._group.start(quietly())

    async def _reflect(self, node_id: int) -> None:
        run = self._run
        study = await run.tree(TreeActor.study, node_id)
        subject, event = study.subject, Reflected(expansion=study.subject.node.expansion, node=node_id)
        if study.repaired and self._learning:
            event.candidates.extend(await self._debug_lesson(_repair(study.repaired, subject)))
        if subject.result:
            findings = await self._findings(subject.result, subject.log)
            best = study.best.node.id if study.best else None
            parent = study.parent.node.id if study.parent else None
            interval = await in_thread(self._interval, node_id, best)
            parent_interval = interval if parent == best else await in_thread(self._interval, node_id, parent)
            event = event.model_copy(
                update={"findings": findings, "interval": interval, "parent_interval": parent_interval}
            )
            if self._learning:
                event.candidates.extend(await self._solution_lesson(study, event))
        await self._offer(event)

    async def _findings(self, result: requests.Result, log: str) -> str:
        """A log that is no longer than its analysis would be speaks for itself."""
        if len(log) > FINDINGS:
            request = requests.ReadLog(self._run.context.task, result, log)
            log = (await self._run.models.ask(request, reading.record(LogFindings))).findings
        return gist(log, FINDINGS)

    def _interval(self, node: int, other: int | None) -> Interval:
        task, folder = self._run.task, self._run.folder
        if task is None or other is None:
            return None
        return task.interval(folder.predictions(node).read_bytes(), folder.predictions(other).read_bytes())

    async def _solution_lesson(self, study: Study, event: Reflected) -> list[Candidate]:
        """What changed against the previous best, what that did, and the rule that follows."""
        subject, best, comparison = study.subject, study.best, None
        assert subject.result is not None
        if best and best.result and self._run.settings.memory.comparative:
            related = study.parent is not None and study.parent.node.id == best.node.id
            parent = None if related else study.parent
            comparison = requests.Comparison(
                best.result,
                related,
                diff(best.files, subject.files),
                event.interval,
                parent.result if parent else None,
                event.parent_interval,
                diff(parent.files, subject.files) if parent else "",
            )
        result = replace(subject.result, findings=event.findings)
        request = requests.LearnFromSolution(self._run.context.task, result, subject.files, comparison)
        insight = await self._run.models.ask(request, reading.record(SolutionInsight))
        if insight.rule is None:
            return []
        text = f"Change: {gist(insight.change)} Effect: {gist(insight.effect)} Rule: {gist(insight.rule)}"
        return [Candidate(pool="solution", text=text)]

    async def _debug_lesson(self, request: requests.LearnFromRepair) -> list[Candidate]:
        insight = await self._run.models.ask(request, reading.record(DebugInsight))
        return [
            Candidate(pool="debug", text=f"Cause: {gist(insight.cause)} Remedy: {gist(insight.detection)}")
        ]

    async def _offer(self, event: Reflected) -> None:
        await self._run.record(event)
        for candidate in event.candidates:
            await self._review(candidate.pool)

    async def _review(self, pool: Pool) -> None:
        """Drop the candidates that the pool already holds. Those that arrive meanwhile make the next batch."""
        run = self._run
        async with self._reviewing[pool]:
            while candidates := await run.tree(TreeActor.candidates, pool):
                held, keep = await run.tree(TreeActor.lessons, pool), [1]
                if held or len(candidates) > 1:
                    request = requests.Review(pool, held, list(candidates.values()))
                    keep = (await run.models.ask(request, reading.record(Verdict))).keep
                kept = [key for number, key in enumerate(candidates, 1) if number in keep]
                await run.record(
                    Reviewed(pool=pool, kept=kept, dropped=[k for k in candidates if k not in kept])
                )


def _repair(failed: Evidence, repair: Evidence) -> requests.LearnFromRepair:
    problem, change = str(failed.node.problem), diff(failed.files, repair.files)
    return requests.LearnFromRepair(problem, failed.log, repair.node.plan, change, repair.node.problem)
