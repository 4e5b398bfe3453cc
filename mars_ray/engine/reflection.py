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
from mars_ray.llm.replies import DebugLesson, LogFindings, SolutionLesson, Verdict
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.solution.files import diff
from mars_ray.store.events import Candidate, Node, Reflected, Reviewed

SHORT_LOG, FINDINGS = 1500, 600  # characters


class Reflection:
    def __init__(self, run: Run, group: Group) -> None:
        self._run, self._group, self._task = run, group, run.context.task
        self._learning = run.settings.memory.k_m > 0
        # One review at a time for each pool, or twins that arrive together would both get in.
        self._reviewing: dict[Pool, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._seen: dict[tuple[Pool, str], list[Lesson]] = {}  # by candidate: the lessons that its author saw

    def on_node(self, node: Node) -> None:
        if node.score is not None or (node.action == "debug" and self._learning):
            self._start(self._reflect(node.id))

    def on_check_repair(self, expansion: int, repair: requests.Repair) -> None:
        async def learn() -> None:
            event = Reflected(expansion=expansion, node=None)
            await self._learn_from_repair(event, repair)
            await self._offer(event)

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
        study = await self._run.tree(TreeActor.study, node_id)
        subject, failed = study.subject, study.repaired
        event = Reflected(expansion=subject.node.expansion, node=node_id)
        if failed and self._learning:
            problem, change = str(failed.node.problem), diff(failed.files, subject.files)
            repair = requests.Repair(problem, failed.log, subject.node.plan, change, subject.node.problem)
            await self._learn_from_repair(event, repair)
        if subject.result:
            findings = await self._findings(subject.result, subject.log)
            interval = parent_interval = await self._interval(subject, study.best)
            if study.parent != study.best:
                parent_interval = await self._interval(subject, study.parent)
            event = event.model_copy(
                update={"findings": findings, "interval": interval, "parent_interval": parent_interval}
            )
            if self._learning:
                await self._learn_from_solution(event, study, replace(subject.result, findings=findings))
        await self._offer(event)

    async def _findings(self, result: requests.Result, log: str) -> str:
        """A short log costs less to show than to analyse."""
        if len(log) <= SHORT_LOG:
            return " | ".join(filter(None, map(str.strip, log.splitlines())))
        request = requests.ReadLog(self._task, result, log)
        return gist((await self._run.models.ask(request, reading.record(LogFindings))).findings, FINDINGS)

    async def _interval(self, new: Evidence, old: Evidence | None) -> requests.Interval | None:
        task, folder = self._run.task, self._run.folder
        if task is None or old is None:
            return None
        ours, theirs = folder.predictions(new.node.id), folder.predictions(old.node.id)
        return await in_thread(lambda: task.interval(ours.read_bytes(), theirs.read_bytes()))

    async def _learn_from_solution(self, event: Reflected, study: Study, result: requests.Result) -> None:
        """What changed against the previous best, what that did, and the rule that follows."""
        files = study.subject.files

        def against(old: Evidence | None, interval: requests.Interval | None) -> requests.Comparison | None:
            return (
                requests.Comparison(old.result, diff(old.files, files), interval)
                if old and old.result
                else None
            )

        best = parent = None
        if self._run.settings.memory.comparative:
            if (best := against(study.best, event.interval)) is None:
                return  # the first valid node: with nothing to compare, no part of it can be credited
            parent = best if study.parent == study.best else against(study.parent, event.parent_interval)
        held = await self._run.tree(TreeActor.lessons, "solution")
        request = requests.LearnFromSolution(self._task, result, files, best, parent, held)
        lesson = await self._run.models.ask(request, reading.record(SolutionLesson))
        if lesson.rule:
            text = f"Change: {gist(lesson.change)} Effect: {gist(lesson.effect)} Rule: {gist(lesson.rule)}"
            self._propose(event, "solution", text, held)

    async def _learn_from_repair(self, event: Reflected, repair: requests.Repair) -> None:
        held = await self._run.tree(TreeActor.lessons, "debug")
        request = requests.LearnFromRepair(self._task, repair, held)
        lesson = await self._run.models.ask(request, reading.record(DebugLesson))
        if lesson.remedy:
            self._propose(event, "debug", f"Cause: {gist(lesson.cause)} Remedy: {gist(lesson.remedy)}", held)

    def _propose(self, event: Reflected, pool: Pool, text: str, held: list[Lesson]) -> None:
        event.candidates.append(Candidate(pool=pool, text=text))
        self._seen[pool, event.key] = held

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
                # A lone candidate whose author saw the pool as it stands has no twin to find.
                if [self._seen.pop((pool, key), []) for key in candidates] != [held]:
                    request = requests.Review(self._task, held, list(candidates.values()))
                    keep = (await run.models.ask(request, reading.record(Verdict))).keep
                kept = [key for number, key in enumerate(candidates, 1) if number in keep]
                dropped = [key for key in candidates if key not in kept]
                await run.record(Reviewed(pool=pool, kept=kept, dropped=dropped))
