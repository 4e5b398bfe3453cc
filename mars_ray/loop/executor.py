"""Running jobs in slots: the queue, the retries and the records around a runner."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mars_ray.errors import GaveUp
from mars_ray.execution.job import Progress
from mars_ray.execution.runner import Hardware, Input, JobLost, JobResult, JobSpec, Runner
from mars_ray.loop.backend import TreeHandle
from mars_ray.loop.control import now
from mars_ray.loop.slots import Slots
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.problem.protocol import Purpose
from mars_ray.redaction import Redactor
from mars_ray.store import events as e

TRIES = 4  # for a job whose worker or machine fails


class Executor:
    def __init__(self, runner: Runner, tree: TreeHandle, redact: Redactor) -> None:
        self.runner, self._tree, self._redact = runner, tree, redact
        self.slots = Slots()
        self._shells = Slots()  # for the commands that run beside the slots
        self.on_resize: Callable[[], object] = lambda: None
        self.input_seconds = 0.0  # that building one input took

    async def start(self, paths: Sequence[Path]) -> Hardware:
        return await self.runner.start(paths, self)

    async def provide(self, inputs: Mapping[str, Input], ahead: Sequence[str]) -> None:
        began = now()
        await self.runner.provide(inputs, ahead)
        self.input_seconds = (now() - began) / max(1, len(ahead))

    async def run(
        self, jobs: Sequence[JobSpec], purpose: Purpose, expansion: int | None, urgent: bool
    ) -> list[JobResult]:
        """Run jobs one after another in one slot, until one has a problem. No key is left in a result."""
        results = []
        async with self.slots.hold(urgent) as slot:
            for job in jobs:
                results.append(await self._until_run(job, purpose, expansion, slot))
                if results[-1].problem:
                    break
        await asyncio.sleep(0)  # lets the slot's next job go out first
        return [self._redacted(result) for result in results]

    async def run_aside(self, job: JobSpec) -> JobResult:
        """Run a job in no slot. No more of these run at once than there are slots. Raises JobLost."""

        async def let_run(progress: Progress) -> None:
            pass

        async with self._shells.hold(urgent=False):
            return self._redacted(await self.runner.run(job, let_run))

    @property
    def waiting(self) -> int:
        return self.slots.waiting

    def notice(self, text: str) -> None:
        self._tree(TreeActor.record, e.Notice(text=self._redact(text)))

    async def _until_run(self, job: JobSpec, purpose: Purpose, expansion: int | None, slot: int) -> JobResult:
        """Run a job again when its worker or machine fails, so that no solution is blamed for that."""
        failures: Counter[str] = Counter()
        for _ in range(TRIES):
            try:
                return await self._run_once(
                    job, e.ExecutionStarted(purpose=purpose, expansion=expansion, slot=slot)
                )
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
            reason = reason or await self._tree(TreeActor.report, started.key, progress)
            return reason

        self._tree(TreeActor.record, started)
        try:
            result = await self.runner.run(job, monitor)
        except BaseException:
            self._tree(TreeActor.record, e.ExecutionEnded(execution=started.key))
            raise
        outcome = result.outcome
        self._tree(
            TreeActor.record,
            e.ExecutionEnded(
                execution=started.key, start=outcome.started, end=outcome.ended, machine=result.machine
            ),
        )
        return replace(result, problem=f"{result.problem} {reason}") if outcome.end == "stopped" else result

    def _redacted(self, result: JobResult) -> JobResult:
        outcome = replace(result.outcome, log=self._redact(result.outcome.log))
        return replace(result, outcome=outcome, problem=result.problem and self._redact(result.problem))

    def resize(self, slots: int) -> None:
        self._tree(TreeActor.record, e.SlotsChanged(slots=slots))
        self.slots.resize(slots)
        self._shells.resize(slots)
        self.on_resize()
