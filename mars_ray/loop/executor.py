"""Running jobs in slots: the queue, the retries and the records around a runner."""

import asyncio
import re
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mars_ray.errors import GaveUp
from mars_ray.execution.job import Progress
from mars_ray.execution.runner import Hardware, Input, JobLost, JobResult, JobSpec, Runner, let_run
from mars_ray.loop.backend import TreeHandle
from mars_ray.loop.control import Group, now
from mars_ray.loop.slots import Priority, Slots
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.protocol import Purpose
from mars_ray.redaction import Redactor
from mars_ray.store import events as e

TRIES = 4  # for a job whose worker or machine fails
PORT_TAKEN, PORT_TRIES = re.compile("EADDRINUSE|Address already in use"), 40
NEVER_DEBUGGED = "repeat", "rerun", "final", "tuning"  # the purposes of jobs whose code has already worked
# Given the results so far, by job number, returns why the remaining jobs should not run.
Judge = Callable[[Mapping[int, JobResult]], Awaitable[str | None]]


class Executor:
    def __init__(self, runner: Runner, tree: TreeHandle, redact: Redactor) -> None:
        self.runner, self._tree, self._redact = runner, tree, redact
        self.slots = Slots()
        self._shells = Slots()  # for the commands that run beside the slots
        self.on_resize: Callable[[], object] = lambda: None
        self._has_gpus = False
        self._running = 0
        self._one_ended = asyncio.Event()
        self.input_seconds = 0.0  # that building one input took

    async def start(self, paths: Sequence[Path]) -> Hardware:
        hardware = await self.runner.start(paths, self)
        self._has_gpus = bool(hardware.gpus)
        return hardware

    async def provide(self, inputs: Mapping[str, Input], ahead: Sequence[str]) -> None:
        began = now()
        await self.runner.provide(inputs, ahead)
        self.input_seconds = (now() - began) / max(1, len(ahead))

    async def run(
        self,
        jobs: Sequence[JobSpec],
        purpose: Purpose,
        expansion: int | None,
        urgent: bool,
        judge: Judge | None = None,
        side_by_side: bool = False,
    ) -> list[JobResult]:
        """Run jobs in turn in one slot and, if `side_by_side`, also in any that are free. Tuning takes spare ones.

        The first job that has a problem, or that `judge` stops at, ends the rest, and its result comes last.
        API keys are redacted from the results.
        """
        pending, done, failed = deque(enumerate(jobs)), dict[int, JobResult](), list[int]()
        place = self.slots.arrive()

        async def run_next(slot: int | None) -> None:
            number, job = pending.popleft()
            attempt = partial(self._retry_taken_port, job, purpose, expansion)
            result = await (self.slots.when_spare(attempt, place) if slot is None else attempt(slot))
            done[number] = result
            if judge and pending and not result.problem and (reason := await judge(dict(done))):
                done[number] = replace(result, problem=reason, outcome=replace(result.outcome, end="stopped"))
            if done[number].problem:
                pending.clear()
                failed.append(number)

        async def lead() -> None:
            priority = Priority.URGENT if urgent else Priority.USUAL
            async with nullcontext() if purpose == "tuning" else self.slots.hold(priority) as slot:
                if side_by_side and slot is not None:
                    for _ in jobs[1:]:
                        group.start(assist())
                while pending:
                    await run_next(slot)

        async def assist() -> None:
            async with self.slots.hold(Priority.FREE) as slot:
                if pending:
                    await run_next(slot)

        async with Group() as group:
            group.start(lead())
            while not failed and len(done) < len(jobs):
                await group.wait()
        order = sorted(done, key=lambda number: (number in failed[:1], number))
        return [self._redacted(done[number]) for number in order]

    async def run_aside(self, job: JobSpec) -> JobResult:
        """Run a job in no slot. No more of these run at once than there are slots. Raises JobLost."""
        async with self._shells.hold(Priority.USUAL):
            with nullcontext() if self._has_gpus else self.slots.sharing():
                return self._redacted(await self.runner.run(job, let_run))

    @property
    def waiting(self) -> int:
        return self.slots.waiting

    def notice(self, text: str) -> None:
        self._tree(TreeActor.record, e.Notice(text=self._redact(text)))

    async def _retry_taken_port(
        self, job: JobSpec, purpose: Purpose, expansion: int | None, slot: int
    ) -> JobResult:
        """Run a job. If its fixed port was taken, run it again once another has ended: some sandboxes share ports."""
        for _ in range(PORT_TRIES):
            self._running, ended = self._running + 1, self._one_ended
            try:
                result = await self._retry_lost(job, purpose, expansion, slot)
            finally:
                self._running -= 1
            is_taken = result.problem and purpose in NEVER_DEBUGGED and PORT_TAKEN.search(result.outcome.log)
            if not (is_taken and (self._running or ended.is_set())):
                break
            with suppress(TimeoutError):  # the other may only have failed in the same way
                await asyncio.wait_for(ended.wait(), job.seconds / PORT_TRIES)
        self._one_ended, ended = asyncio.Event(), self._one_ended
        ended.set()
        return result

    async def _retry_lost(
        self, job: JobSpec, purpose: Purpose, expansion: int | None, slot: int
    ) -> JobResult:
        """Run a job, and again if its worker or machine fails, so that no solution is blamed for that."""
        failures: Counter[str] = Counter()
        for _ in range(TRIES):
            try:
                started = e.ExecutionStarted(purpose=purpose, expansion=expansion, slot=slot)
                return await self._run_once(job, started)
            except JobLost as lost:
                self.notice(f"An execution was lost through no fault of its own: {lost}")
                await asyncio.sleep(failures.total())
                failures[str(lost)] += 1
        raise GaveUp(f"The machines failed to run it {TRIES} times: {failures.most_common(1)[0][0]}")

    async def _run_once(self, job: JobSpec, started: e.ExecutionStarted) -> JobResult:
        reason: str | None = None

        async def monitor(progress: Progress) -> str | None:
            nonlocal reason
            progress = replace(progress, line=self._redact(progress.line))
            reason = reason or await self._tree(TreeActor.report, started.key, progress, job.seconds)
            return reason

        self._tree(TreeActor.record, started)
        try:
            result = await self.runner.run(job, monitor)
        except BaseException:
            self._tree(TreeActor.record, e.ExecutionEnded(execution=started.key))
            raise
        outcome = result.outcome
        ended = e.ExecutionEnded(
            execution=started.key, start=outcome.started, end=outcome.ended, machine=result.machine
        )
        self._tree(TreeActor.record, ended)
        if reason and result.saved:
            log = f"{outcome.log}\n[Stopped early, and saved. {reason}]"
            return replace(result, outcome=replace(outcome, log=log))
        return replace(result, problem=f"{result.problem} {reason}") if outcome.end == "stopped" else result

    def _redacted(self, result: JobResult) -> JobResult:
        outcome = replace(result.outcome, log=self._redact(result.outcome.log))
        return replace(result, outcome=outcome, problem=result.problem and self._redact(result.problem))

    def resize(self, slots: int) -> None:
        self._tree(TreeActor.record, e.SlotsChanged(slots=slots))
        self.slots.resize(slots)
        self._shells.resize(slots)
        self.on_resize()
