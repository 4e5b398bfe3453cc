"""The driver: one run from the backend's start to the last line of the journal, whatever ends it."""

import asyncio
import math
import sys
import time
import traceback
from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from mars_ray.errors import InputError, NoMoreCalls, Stop
from mars_ray.execution import hub
from mars_ray.execution.outputs import remove
from mars_ray.execution.packages import installable
from mars_ray.execution.runner import Hardware
from mars_ray.execution.workspace import Workspace
from mars_ray.loop import ending, ending_time, signals
from mars_ray.loop.asking import Asker
from mars_ray.loop.backend import Backend, TreeHandle
from mars_ray.loop.calls import Caller
from mars_ray.loop.control import Group, is_disk_full, now
from mars_ray.loop.executor import Executor
from mars_ray.loop.exploration import explore
from mars_ray.loop.hints import Hints
from mars_ray.loop.provisions import Provisions
from mars_ray.loop.publishing import Publisher
from mars_ray.loop.reflection import Reflection
from mars_ray.loop.run import Run
from mars_ray.loop.search import Search
from mars_ray.loop.tree_actor import TreeActor, open_tree
from mars_ray.operators.context import Context
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.protocol import Purpose, Rules, Source
from mars_ray.redaction import Redactor
from mars_ray.settings import Settings
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State
from mars_ray.store.storage import FolderStorage
from mars_ray.threads import in_thread

T = TypeVar("T")

CLOSING = 3.0  # seconds of budget.time for closing the run folder and stopping the backend
TICK, LOOK_EVERY = 5.0, 0.5  # seconds between heartbeats, and between checks for `mars-ray finish`
LAST_LESSONS = 60  # seconds; a model that is down must not hold the GPUs of a finished search
BALLAST = 8 * 2**20  # freed when the run stops, so that even a full disk takes the last writes


@dataclass(frozen=True)
class Stopwatch:
    """Gives the seconds of budget.time that are used. Every process of this machine reads it alike."""

    zero: float  # on the monotonic clock

    def __call__(self) -> float:
        return time.monotonic() - self.zero


class Driver:
    def __init__(
        self,
        backend: Backend,
        workspace: Workspace,
        state: State,
        source: Source,
        clock: Stopwatch,
        notices: Sequence[str] = (),
    ) -> None:
        """`state` is the run as the journal has it now. From here on, only the tree actor's copy is updated."""
        self._backend, self._workspace, self._state, self._source = backend, workspace, state, source
        self._settings, self._clock = workspace.settings, clock
        self._folder = RunFolder(self._settings.run_dir)
        budget = self._settings.budget.time
        margin = CLOSING + min(60, budget / 100)  # a long run has a large report to write
        self._deadline = clock.zero + budget - margin
        self._redact = Redactor(self._settings.llm.key_variable)
        self._ballast = self._folder.path / ".ballast"
        self._hints, self._notices = Hints(state), notices
        self._tree: TreeHandle | None = None
        self._publisher: Publisher | None = None
        self._limit: Stop | None = None  # what ended the search, once something has

    def drive(self, ended_by: Stop | None = None) -> e.Stopped:
        """Search, then run the ending. With `ended_by`, run the ending alone, with no model and no deadline."""
        if ended_by:
            self._limit, self._deadline = ended_by, math.inf
        with ExitStack() as stack:
            stack.enter_context(signals.interrupting())
            try:
                # A free slot waits for this thread, which would otherwise wait 5 ms for the GIL at each step.
                stack.callback(sys.setswitchinterval, sys.getswitchinterval())
                sys.setswitchinterval(0.0005)
                self._ballast.write_bytes(bytes(BALLAST))
                remove(self._folder.staging)
                stack.enter_context(self._backend.connected(self._workspace))
                stop = signals.run(self._supervise)  # after the backend's start, which sets a handler too
            except (KeyboardInterrupt, SystemExit):  # while it starts, Ray turns SIGTERM into SystemExit
                stop = Stop("signal")
            except Exception as error:
                stop = self._stop_for(error)
            signals.ignore()
            stopped = e.Stopped(reason=stop.reason, detail=self._redact(stop.detail))
            self._close(stopped)
        return stopped

    async def _supervise(self, signalled: Future[None]) -> Stop:
        """Run the work until it ends, the deadline passes or a signal comes. Hints and heartbeats run beside it."""
        tree = self._tree = self._backend.tree(partial(FolderStorage, self._folder), self._clock)
        executor = Executor(self._backend.runner(self._workspace), tree, self._redact)
        try:
            async with Group() as group:
                group.start(self._hints.listen(self._folder, self._record))
                group.start(self._work(tree, executor))
                group.start(self._tick(tree))
                group.start(asyncio.shield(asyncio.wrap_future(signalled)))
                while not signalled.done() and now() < self._deadline:
                    await group.wait(min(self._deadline - now(), TICK))
        finally:
            with suppress(Exception):
                await asyncio.wait_for(executor.runner.close(), 0.5)
        idle = "" if executor.slots.count else "No machine was ready to run solutions."
        return Stop("signal") if signalled.done() else self._limit or Stop("time", idle)

    async def _work(self, tree: TreeHandle, executor: Executor) -> None:
        """Prepare, search and end. Raises the Stop that says why the search ended."""
        caller = Caller(self._backend.model(self._settings.llm), self._state, self._record, self._deadline)
        async with Group() as background:
            # The models start beside the machines. A run that has an answer needs none of them for its ending.
            models = asyncio.ensure_future(asyncio.sleep(0) if self._limit else caller.start())
            background.start(models)
            preparing = self._prepare(tree, executor, caller, models)
            run = await (preparing if self._state.best else self._unless_finished(preparing))
            exported = asyncio.ensure_future(in_thread(self._export_inputs, run))
            async with Group() as reflections:
                try:
                    if not self._limit:
                        self._limit = await self._unless_finished(self._search(run, models, reflections))
                except Exception as error:
                    self._limit = self._stop_for(error)
                    if self._limit.reason == "disk":
                        raise
                await ending.end(run, self._deadline)
                if self._limit.reason == "nodes":  # time and money remain, and a resume will want the lessons
                    with suppress(TimeoutError):
                        await asyncio.wait_for(reflections.join(), LAST_LESSONS)
            await exported
        raise self._limit

    async def _prepare(
        self, tree: TreeHandle, executor: Executor, caller: Caller, models: Awaitable[None]
    ) -> Run:
        """Make the problem and give its inputs to the machines. What the journal has is not done again."""
        settings, folder, state = self._settings, self._folder, self._state
        asker = Asker(caller, state, folder, self._notice, self._hints)
        tree(TreeActor.drop_unexecuted)
        for text in self._notices:
            await self._notice(text)
        needed = asyncio.sleep(0) if state.task else models
        hardware, _ = await asyncio.gather(executor.start(self._source.paths), needed)
        problem = await self._source.prepare(folder.task, hardware.machine, asker.ask, self._notice)
        texts = {"goal": self._redact(problem.facts.goal), "contents": self._redact(problem.facts.contents)}
        facts = problem.facts.model_copy(update=texts)
        if state.task is None:
            await self._record(e.Prepared(task=facts, machine=hardware.machine))
            for note in facts.notes:
                await self._notice(note)
        self._publisher = Publisher(folder, problem, self._record)
        if answer := await in_thread(self._publisher.repair, state):
            await self._record(answer)
        # Only the rerun's own inputs are left until they are needed, since most machines never need them.
        purposes: Sequence[Purpose] = () if self._limit else ("solution", "trial")
        early = {
            name for purpose in purposes for job in problem.jobs(purpose, {}, 1) for name in job.all_inputs
        }
        await executor.provide(problem.inputs, sorted(early))
        provisions = Provisions(
            settings.execution, problem, hardware.machine, executor.runner, folder.path, self._notice
        )
        context = _context(settings, facts, problem.rules, hardware, executor.slots.count)
        parts = tree, asker, executor, provisions, self._publisher
        return Run(settings, folder, problem, context, *parts, self._redact, self._hints)

    async def _search(self, run: Run, models: Awaitable[None], reflections: Group) -> Stop:
        try:
            reserve = ending_time.reserve(run, self._state.leaders)
            await asyncio.wait_for(models, self._deadline - reserve - now())
        except TimeoutError:
            return Stop("time")
        if (explored := self._state.explored) is None:
            try:
                await self._record(explored := await explore(run))
            except NoMoreCalls as error:  # the user's own code needs no model
                reflection = Reflection(run, reflections)
                return await Search(run, self._state, self._deadline, reflection, halt=error).search()
        run = replace(run, context=replace(run.context, analysis=explored.analysis))
        reflection = Reflection(run, reflections)
        reflection.resume(self._state)
        return await Search(run, self._state, self._deadline, reflection).search()

    async def _unless_finished(self, work: Awaitable[T]) -> T:
        """Return the work's result, or cancel it and raise Stop when `mars-ray finish` asks for the ending."""
        async with Group() as group:
            group.start(task := asyncio.ensure_future(work))
            while not task.done():
                if self._folder.finish_request.exists():
                    raise Stop("finished")
                await group.wait(LOOK_EVERY)
        return task.result()

    def _export_inputs(self, run: Run) -> None:
        if not self._folder.input.exists():
            run.problem.export_inputs(self._folder.input)

    async def _tick(self, tree: TreeHandle) -> None:
        while True:
            await self._record(e.Tick())
            await tree(TreeActor.refresh)
            await asyncio.sleep(TICK)

    def _record(self, event: e.AnyEvent) -> Awaitable[None]:
        assert self._tree is not None
        if isinstance(event, e.Notice):
            event = e.Notice(text=self._redact(event.text))
        recorded = self._tree(TreeActor.record, event)
        return self._tree(TreeActor.refresh) if isinstance(event, e.Answered) else recorded

    def _notice(self, text: str) -> Awaitable[None]:
        return self._record(e.Notice(text=text))

    def _stop_for(self, error: Exception) -> Stop:
        if isinstance(error, Stop):
            return error
        if isinstance(error, InputError):
            return Stop("input", str(getattr(error, "cause", error)))
        if is_disk_full(error, self._folder.path):
            return Stop("disk", "The disk is full. Free some space, then resume.")
        return Stop("error", "".join(traceback.format_exception(error)))

    def _close(self, stopped: e.Stopped) -> None:
        """Write the journal's last line. This needs nothing of the backend, which may be what failed."""
        self._ballast.unlink(missing_ok=True)
        if self._tree:
            self._tree.close()
        with open_tree(self._folder, self._clock) as tree:
            try:
                if self._publisher and (answer := self._publisher.repair(tree.state)):
                    tree.record(answer)
            except Exception as error:
                tree.record(e.Notice(text=self._redact(f"best/ is not up to date: {error!r}")))
            tree.stop(stopped)
        with suppress(OSError):  # a thread that was cut short may still be writing there
            remove(self._folder.staging)


def _context(settings: Settings, facts: TaskFacts, rules: Rules, hardware: Hardware, slots: int) -> Context:
    execution, search, node_seconds = settings.execution, settings.search, settings.budget.node_seconds
    return Context(
        task=facts,
        rules=rules,
        hardware=hardware,
        seconds=node_seconds / facts.folds,
        network=execution.network,
        hub=hub.is_usable(execution, hardware.machine),
        installable=installable(execution, hardware.machine),
        disk=min(execution.disk, (hardware.machine.scratch or sys.maxsize) // max(1, slots)),
        readable=list(map(str, execution.read)),
        variables=list(execution.env or ()),
        command_seconds=min(search.command_time, node_seconds) if search.runs_commands else 0,
        blend=settings.ending.blend if facts.withholds_rows else 1,
        tunes=search.tune and not facts.scorer_seconds,  # a scorer script is too slow to measure noise with
        prunes=search.prune,
    )
