"""One expansion of MARS, from the selected node to the result that is back-propagated."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mars_ray.agents import reading
from mars_ray.agents.reading import Change, Reader
from mars_ray.engine import measuring
from mars_ray.engine.briefs import Assignment
from mars_ray.engine.measuring import Measurement
from mars_ray.engine.reflection import Reflection
from mars_ray.engine.run import Run
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.execution.hub import named_models
from mars_ray.execution.job import SandboxError
from mars_ray.llm import requests
from mars_ray.llm.replies import Decomposition
from mars_ray.llm.requests import Attempt
from mars_ray.search.lessons import Lesson
from mars_ray.solution.files import Files, diff, fingerprint
from mars_ray.store.events import Action, Node, Planned

T = TypeVar("T")


class Expander:
    """Carries out the expansion that the tree actor selected (search/tree.py: `select`)."""

    def __init__(self, run: Run, reflection: Reflection, assignment: Assignment) -> None:
        self.run, self.reflection, self.assignment = run, reflection, assignment
        self.id, self.plan = assignment.expansion.id, assignment.expansion.plan
        self.context, self.seed = run.context, run.seed(self.id)
        self.script = None if run.context.task.command else "main.py"
        self.files, self.chain = assignment.files, list(assignment.chain)  # a resume may take a chain up
        self.repairs = self.chain[-1].repairs if self.chain else 0
        self._writing = self._running = 0.0  # seconds since the last node, for the scheduler

    async def expand(self) -> None:
        """Draft or improve; run it; debug while it fails."""
        if not self.chain:
            parent = self.assignment.parent
            change = await (self.improve(parent) if parent else self.draft())
            await self.execute(change, self.assignment.expansion.action)
        while self.chain[-1].score is None and await self.run.tree(TreeActor.may_repair, self.id):
            problem, log = str(self.chain[-1].problem), self.run.folder.read_log(self.chain[-1].id)
            earlier = [Attempt(node.plan, "still failed") for node in self.chain[1:]]
            await self.execute(await self.debug(self.files, self.script, problem, log, earlier), "debug")

    async def draft(self) -> Change:
        """An idea, its modules one by one, a check of them, and main.py."""
        given, context, seed = self.assignment, self.context, self.seed
        family = str(given.expansion.theme)
        propose = requests.ProposeIdea(
            context, family, given.siblings, given.lessons, given.baseline, seed=seed
        )
        idea = await self._ask(propose, reading.idea(given.lessons))
        await self._announce(idea.plan)
        lessons = await self.run.tree(TreeActor.lessons, "debug")
        files: Files = {}
        cited = list(idea.cited)
        if self.run.settings.search.modular:
            parts = await self._ask(requests.Decompose(context, idea.plan), reading.record(Decomposition))
            for module in parts.modules:
                write = requests.WriteModule(
                    context, idea.plan, parts.modules, module, files, lessons, seed=seed
                )
                written = await self._write(write, files, lessons, module.path, runs_next=False)
                files, cited = written.files, cited + written.cited
            files = await self.check(files)
        join = requests.WriteMain(context, idea.plan, files, lessons, seed=seed)
        main = await self._write(join, files, lessons, "main.py")
        return Change(idea.plan, list(dict.fromkeys(cited + main.cited)), main.files)

    async def check(self, files: Files) -> Files:
        """Exercise the modules before a full run is spent on them. Its repairs count toward n_d."""
        run = self.run
        request = requests.WriteCheck(self.context, files, measuring.check_seconds(run), seed=self.seed)
        files = (await self._write(request, files, [], "check.py", runs_next=False)).files
        result = self._timed(await measuring.check(run, files, self.id, urgent=False))
        earlier: list[Attempt] = []
        while (problem := result.problem) and self.repairs < run.settings.search.n_d:
            log = result.log
            repair = await self.debug(files, "check.py", problem, log, earlier)
            result = self._timed(await measuring.check(run, repair.files, self.id, urgent=True))
            self.reflection.on_check_repair(
                self.id, requests.Repair(problem, log, repair.plan, diff(files, repair.files), result.problem)
            )
            files, earlier = repair.files, [*earlier, Attempt(repair.plan, "still failed")]
        return {path: text for path, text in files.items() if path != "check.py"}

    async def improve(self, parent: requests.Result) -> Change:
        """One targeted change, so that its effect can be attributed."""
        given = await self._after_sibling()
        request = requests.Improve(
            self.context,
            self.files,
            parent,
            best_score=parent.score if given.best_score is None else given.best_score,
            siblings=given.siblings,
            angle=given.angle,
            lessons=given.lessons,
            log=self.run.folder.read_log(parent.node),
            elsewhere=given.elsewhere,
            noise=given.noise,
            seed=self.seed,
        )
        change = await self._write(request, self.files, given.lessons, self.script)
        await self._announce(change.plan)
        return change

    async def debug(
        self, files: Files, script: str | None, problem: str, log: str, earlier: list[Attempt]
    ) -> Change:
        """A diagnosis, then a diff."""
        self.repairs += 1
        lessons = await self.run.tree(TreeActor.lessons, "debug")
        ran, seed = script or str(self.context.task.command), self.seed + 3 * self.repairs
        request = requests.Debug(
            self.context, self.plan, files, ran, problem, log, earlier, lessons, seed=seed
        )
        return await self._write(request, files, lessons, script, runs_next=script != "check.py")

    async def execute(self, change: Change, action: Action) -> Node:
        """Run and score the solution. The tree back-propagates it if it is valid, and reflection begins."""
        run, urgent, trial = self.run, action == "debug", None
        if measuring.wants_trial(run, self.assignment.expected_seconds):
            trial = self._timed(await measuring.trial(run, change.files, self.id, urgent))
        if trial and trial.problem:
            result = trial
        else:
            result = self._timed(await measuring.measure(run, change.files, self.id, urgent or bool(trial)))
        node, is_best = await run.tree(
            TreeActor.tell,
            self._node(change, action, result),
            change.files,
            result.log,
            result.predictions,
            result.submission,
        )
        self.chain.append(node)
        self.files, self._writing, self._running = change.files, 0, 0
        self.reflection.on_node(node)
        await run.keep_if_best(node, is_best, result.receipt)
        return node

    def _node(self, change: Change, action: Action, result: Measurement) -> Node:
        receipt, origin = result.receipt, self.assignment.parent
        return Node(
            expansion=self.id,
            parent=self.chain[-1].id if self.chain else origin.node if origin else None,
            action=action,
            plan=change.plan,
            cited=change.cited,
            fingerprint=fingerprint(change.files),
            score=result.score,
            problem=result.problem,
            seconds=receipt.seconds,
            exec_start=receipt.started,
            exec_end=receipt.outcome.ended,
            machine=receipt.machine,
            gpu_ids=list(receipt.gpu_ids),
            repairs=self.repairs,
            writing_seconds=self._writing + max(0, time.time() - receipt.outcome.ended),
            slot_seconds=self._running,
        )

    async def _write(
        self,
        request: requests.Request,
        files: Files,
        lessons: list[Lesson],
        needs: str | None,
        runs_next: bool = True,
    ) -> Change:
        """Ask for code. Models that it names are fetched now, and code that has run before is refused."""

        async def vet(change: Change) -> str | None:
            if self.context.hub and (models := named_models(change.files)):
                try:
                    if problem := await self.run.executor.fetch_models(models):
                        return problem
                except SandboxError as error:
                    return f"Hugging Face cannot be reached, so do without models.txt: {error}"
            if runs_next:
                return await self.run.tree(TreeActor.claim, self.id, fingerprint(change.files))
            return None

        return await self._ask(request, reading.edits(self.context, files, lessons, needs), vet)

    async def _ask(
        self,
        request: requests.Request,
        read: Reader[T],
        vet: Callable[[T], Awaitable[str | None]] | None = None,
    ) -> T:
        began = time.monotonic()
        value = await self.run.models.ask(request, read, self.id, vet)
        self._writing += time.monotonic() - began
        return value

    async def _after_sibling(self) -> Assignment:
        """Where executions are long or few, it pays to wait and see what an older sibling is changing."""
        given, began = self.assignment, time.monotonic()
        while (waited := time.monotonic() - began) < given.patience:
            await asyncio.sleep(0.1 + waited / 10)
            given = await self.run.tree(TreeActor.assignment, self.id)
        self._writing += time.monotonic() - began
        return given

    async def _announce(self, plan: str) -> None:
        """Siblings that start from now on see this plan."""
        self.plan = plan
        await self.run.record(Planned(expansion=self.id, plan=plan))

    def _timed(self, measurement: Measurement) -> Measurement:
        self._running += measurement.receipt.seconds
        return measurement
