"""The driver: one run from Ray's start to the last line of the journal, whatever ends it."""

import asyncio
import signal
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from ray.exceptions import RayError

from mars_ray.engine import ending, preparation
from mars_ray.engine.cluster import Actor, NoRay, connected
from mars_ray.engine.control import Group, Stop, in_thread, is_disk_full
from mars_ray.engine.executor import Executor
from mars_ray.engine.inputs import Inputs
from mars_ray.engine.models import Models
from mars_ray.engine.publishing import Publisher
from mars_ray.engine.run import Run
from mars_ray.engine.search import Search
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.engine.worker import Site
from mars_ray.errors import InputError
from mars_ray.execution.outputs import remove
from mars_ray.redaction import Redactor
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State

CLOSING = 3.0  # seconds of budget.time for closing the run folder and stopping Ray
TICK = 5.0
LAST_LESSONS = 60  # seconds; a model that is down must not hold the GPUs of a finished search
BALLAST = 8 * 2**20  # freed when the run stops, so that even a full disk takes the last writes
SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Driver:
    def __init__(self, site: Site, folder: RunFolder, state: State, inputs: Inputs) -> None:
        """`state` is the run as the journal has it now; from here on only the tree actor's copy moves."""
        self._site, self._folder, self._state, self._inputs = site, folder, state, inputs
        budget = site.settings.budget.time
        margin = CLOSING + min(60, budget / 100)  # a long run has a large report to write
        self._deadline = state.spans[-1][1] + budget - state.seconds - margin
        self._redact = Redactor(site.settings.llm.key_variable)
        self._ballast = folder.path / ".ballast"
        self._publisher = Publisher(folder, inputs)
        self._tree: Actor[TreeActor] | None = None
        self._exported: asyncio.Future[None] | None = None
        self._limit: Stop | None = None  # what ended the search, once something has

    def drive(self) -> e.Stopped:
        with ExitStack() as stack:
            stack.enter_context(_signals_restored())
            try:
                _handle_signals(signal.default_int_handler)
                # A free slot waits for this thread, which would otherwise wait 5 ms for the GIL at each step.
                stack.callback(sys.setswitchinterval, sys.getswitchinterval())
                sys.setswitchinterval(0.0005)
                self._ballast.write_bytes(bytes(BALLAST))
                remove(self._folder.staging)
                stack.enter_context(connected(self._site.settings.resources, self._site.run))
                stop = asyncio.run(self._supervise())
            except (KeyboardInterrupt, SystemExit):  # while it starts, Ray turns SIGTERM into SystemExit
                stop = Stop("signal")
            except Exception as error:
                stop = self._explain(error)
            _handle_signals(signal.SIG_IGN)
            stopped = e.Stopped(reason=stop.reason, detail=self._redact(stop.detail))
            self._close(stopped)
        return stopped

    async def _supervise(self) -> Stop:
        """Run the work beside its clock, its signals and its housekeeping. The first to end ends them all."""
        tree = self._tree = Actor(TreeActor, self._folder, repeat_calls=True)
        signalled = asyncio.Event()
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:  # after ray.init, which sets a handler of its own
                asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        models = Models(self._state, self._folder, self._record)
        executor = Executor(self._site, self._record)
        try:
            async with Group() as group:
                group.start(self._work(tree, models, executor, group))
                group.start(self._tick(tree))
                group.start(signalled.wait())
                while not signalled.is_set() and time.time() < self._deadline:
                    await group.wait(self._deadline - time.time())
        except Stop as stop:
            return stop
        finally:
            with suppress(Exception):
                await asyncio.wait_for(executor.clean(), 0.5)
        return Stop("signal") if signalled.is_set() else self._limit or Stop("time")

    async def _work(
        self, tree: Actor[TreeActor], models: Models, executor: Executor, background: Group
    ) -> None:
        await asyncio.gather(models.start(), executor.start(), tree(TreeActor.drop_unexecuted))
        background.start(executor.follow_cluster())
        run = await self._prepare(tree, models, executor)
        async with Group() as reflections:
            async with Group() as expansions:
                self._limit = await Search(run, self._deadline, expansions, reflections).search(self._state)
            await ending.end(run, self._deadline)
            # Time and money remain, and an extended run will want the lessons.
            if self._limit.reason == "nodes":
                with suppress(TimeoutError):
                    await asyncio.wait_for(reflections.join(), LAST_LESSONS)
        if self._exported:
            await self._exported
        raise self._limit

    async def _prepare(self, tree: Actor[TreeActor], models: Models, executor: Executor) -> Run:
        """Each step is skipped where the journal has its result."""
        site, folder, inputs, state = self._site, self._folder, self._inputs, self._state
        if inputs.survey:
            inputs.survey, decisions = await preparation.decide(inputs.survey, models, self._notice)
            inputs.task = await preparation.prepare_task(site, inputs, decisions, models, executor.machine)
        if (facts := state.task) is None:
            facts = inputs.facts(site.settings.task)
            facts = facts.model_copy(
                update={"goal": self._redact(facts.goal), "contents": self._redact(facts.contents)}
            )
            await in_thread(inputs.save, folder)
            await self._record(e.Prepared(task=facts, machine=executor.machine))
            for note in facts.notes:
                await self._notice(note)
        if answer := await in_thread(self._publisher.repair, state):
            await self._record(answer)
        await preparation.provide_inputs(executor, inputs)
        if inputs.task and not folder.input.exists():
            self._exported = asyncio.ensure_future(
                in_thread(inputs.task.full.export, folder.input, site.scratch)
            )
        context = preparation.context_for(facts, executor)
        run = Run(
            site.settings,
            folder,
            tree,
            models,
            executor,
            self._publisher,
            self._redact,
            context,
            inputs.task,
            inputs.repository,
        )
        if (explored := state.explored) is None:
            await self._record(explored := await preparation.explore(run))
        return replace(run, context=replace(context, analysis=explored.analysis))

    async def _tick(self, tree: Actor[TreeActor]) -> None:
        while True:
            await self._record(e.Tick())
            await tree(TreeActor.refresh)
            await asyncio.sleep(TICK)

    def _record(self, event: e.AnyEvent) -> Awaitable[None]:
        assert self._tree is not None
        if isinstance(event, e.Notice):
            event = e.Notice(text=self._redact(event.text))
        return self._tree(TreeActor.record, event)

    def _notice(self, text: str) -> Awaitable[None]:
        return self._record(e.Notice(text=text))

    def _explain(self, error: Exception) -> Stop:
        if isinstance(error, InputError):
            return Stop("input", str(getattr(error, "cause", error)))
        if is_disk_full(error, self._folder.path):
            return Stop("disk", "The disk is full. Free some space, then resume.")
        if isinstance(error, NoRay):
            return Stop("error", str(error))
        return Stop("error", "".join(traceback.format_exception(error)))

    def _close(self, stopped: e.Stopped) -> None:
        """Needs nothing of Ray, which may be what failed."""
        self._ballast.unlink(missing_ok=True)
        if self._tree:
            with suppress(RayError):  # calls arrive in order, so this waits for the results that were sent
                self._tree.wait(TreeActor.refresh, 1)
            self._tree.kill()
        with closing(TreeActor(self._folder)) as tree:
            if answer := self._publisher.repair(tree.state):
                tree.record(answer)
            tree.stop(stopped)
        with suppress(OSError):  # a thread that was cut short may still be writing there
            remove(self._folder.staging)


def _handle_signals(handler: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread():
        for number in SIGNALS:
            signal.signal(number, handler)


@contextmanager
def _signals_restored() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in before.items():
                signal.signal(number, handler)
