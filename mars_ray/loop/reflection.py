"""Reflection: findings and lessons, drawn from each node while the search goes on."""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from mars_ray.errors import GaveUp, NoMoreCalls
from mars_ray.loop.briefs import Evidence, ReflectionBrief
from mars_ray.loop.control import Group
from mars_ray.loop.prompts import (
    Comparison,
    DebugLesson,
    Interval,
    LearnFromRepair,
    LearnFromSolution,
    LogFindings,
    ReadLog,
    Review,
    SolutionLesson,
    Verdict,
)
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.operators.context import Repair, Result
from mars_ray.problem.noise import is_noisy, mean_interval
from mars_ray.prompts import reading
from mars_ray.prompts.rendering import gist
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.solution.files import diff
from mars_ray.store.events import CARRIED, TUNE, Candidate, Node, Reflected, Reviewed
from mars_ray.store.state import State

SHORT_LOG, FINDINGS = 1500, 600  # characters


class Reflection:
    def __init__(self, run: Run, group: Group) -> None:
        self._run, self._group, self._task = run, group, run.context.task
        self._learning = run.settings.memory.k_m > 0
        # One review at a time for each pool, or duplicates that arrive together would both be kept.
        self._reviewing: dict[Pool, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._seen: dict[tuple[Pool, str], list[Lesson]] = {}  # by candidate: the lessons that its author saw

    def resume(self, state: State) -> None:
        """Go on with the reflections and reviews that a stop cut short."""
        for node in state.nodes.values():
            if node.id not in state.reflections:
                self.on_node(node)
        for pool in state.candidates:
            self._start(partial(self._review, pool))

    def on_node(self, node: Node) -> None:
        if node.score is not None or (node.action == "debug" and not node.pruned and self._learning):
            self._start(partial(self._reflect, node.id))

    def on_check_repair(self, expansion: int, repair: Repair) -> None:
        async def learn() -> None:
            event = Reflected(expansion=expansion, node=None)
            await self._learn_from_repair(event, repair)
            await self._offer(event)

        if self._learning:
            self._start(learn)

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start work in the background. If it fails, only its own lesson is lost."""

        async def quietly() -> None:
            try:
                await work()
            except NoMoreCalls:
                pass  # a resume takes it up
            except GaveUp as error:
                await self._run.notice(f"A reflection was skipped. {error}")
            except Exception:
                await self._run.notice(f"A reflection met an error in the engine:\n{traceback.format_exc()}")

        self._group.start(quietly())

    async def _reflect(self, node_id: int) -> None:
        brief = await self._run.tree(TreeActor.reflection_brief, node_id)
        subject, failed = brief.subject, brief.repaired
        event = Reflected(expansion=subject.node.expansion, node=node_id)
        if failed and self._learning:
            problem, change = str(failed.node.problem), diff(failed.files, subject.files)
            repair = Repair(problem, failed.log, subject.node.plan, change, subject.node.problem)
            await self._learn_from_repair(event, repair)
        if subject.result:
            is_tuned = subject.node.action == TUNE
            findings = "" if is_tuned else await self._findings(subject.result, subject.log)
            interval = parent_interval = await self._interval(subject, brief.best)
            if brief.parent != brief.best:
                parent_interval = await self._interval(subject, brief.parent)
            event = event.model_copy(
                update={"findings": findings, "interval": interval, "parent_interval": parent_interval}
            )
            if self._learning and subject.node.action not in (TUNE, CARRIED):  # no model wrote those here
                await self._learn_from_solution(event, brief, replace(subject.result, findings=findings))
        await self._offer(event)

    async def _findings(self, result: Result, log: str) -> str:
        """Summarise a log. A short one is used as it is, which costs less than asking a model."""
        if len(log) <= SHORT_LOG:
            return " | ".join(filter(None, map(str.strip, log.splitlines())))
        if self._run.context.command_seconds:  # its author has said what it found, and the next sees the log
            return ""
        request = ReadLog(self._task, result, log)
        return gist((await self._run.asker.ask(request, reading.record(LogFindings))).findings, FINDINGS)

    async def _interval(self, new: Evidence, old: Evidence | None) -> Interval | None:
        if old is None:
            return None
        if is_noisy(old.node.runs) or is_noisy(new.node.runs):
            return mean_interval(*(each.node.runs[1:] or [each.node.score or 0] for each in (new, old)))
        if new.node.runs[1:] and old.node.runs[1:]:  # both repeat their scores exactly
            return (difference := new.node.runs[0] - old.node.runs[0]), difference
        run, predictions = self._run, self._run.folder.predictions
        return await run.blocking(run.problem.interval, predictions(new.node.id), predictions(old.node.id))

    async def _learn_from_solution(self, event: Reflected, brief: ReflectionBrief, result: Result) -> None:
        """Ask what changed against the previous best, what that did, and which rule follows."""
        files = brief.subject.files

        def against(old: Evidence | None, interval: Interval | None) -> Comparison | None:
            return Comparison(old.result, diff(old.files, files), interval) if old and old.result else None

        best = parent = None
        if self._run.settings.memory.comparative:
            if (best := against(brief.best, event.interval)) is None:
                return  # the first valid node: with nothing to compare, no part of it can be credited
            parent = best if brief.parent == brief.best else against(brief.parent, event.parent_interval)
        held = await self._run.tree(TreeActor.lessons, "solution")
        may_correct, has_account = self._run.settings.memory.revise, bool(self._run.context.command_seconds)
        request = LearnFromSolution(self._task, result, files, best, parent, held, may_correct, has_account)
        lesson = await self._run.asker.ask(request, reading.record(SolutionLesson))
        if lesson.rule:
            text = f"Change: {gist(lesson.change)} Effect: {gist(lesson.effect)} Rule: {gist(lesson.rule)}"
            corrects = lesson.corrects if request.may_correct else None
            self._propose(event, Candidate(pool="solution", text=text, corrects=corrects), held)

    async def _learn_from_repair(self, event: Reflected, repair: Repair) -> None:
        held = await self._run.tree(TreeActor.lessons, "debug")
        request = LearnFromRepair(self._task, repair, held)
        lesson = await self._run.asker.ask(request, reading.record(DebugLesson))
        if lesson.remedy:
            text = f"Cause: {gist(lesson.cause)} Remedy: {gist(lesson.remedy)}"
            self._propose(event, Candidate(pool="debug", text=text), held)

    def _propose(self, event: Reflected, candidate: Candidate, held: list[Lesson]) -> None:
        event.candidates.append(candidate)
        self._seen[candidate.pool, event.key] = held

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
                # A lone candidate whose author saw the pool as it stands cannot be a duplicate.
                if [self._seen.pop((pool, key), []) for key in candidates] != [held]:
                    request = Review(self._task, held, list(candidates.values()))
                    keep = (await run.asker.ask(request, reading.record(Verdict))).keep
                kept = [key for number, key in enumerate(candidates, 1) if number in keep]
                dropped = [key for key in candidates if key not in kept]
                await run.record(Reviewed(pool=pool, kept=kept, dropped=dropped))
