"""One expansion of MARS, from the selected node to the result that is back-propagated."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mars_ray.agents import reading
from mars_ray.agents.reading import Change, Reader
from mars_ray.engine import measuring
from mars_ray.engine.briefs import Assignment
from mars_ray.engine.control import in_thread
from mars_ray.engine.measuring import Measurement
from mars_ray.engine.reflection import Reflection
from mars_ray.engine.run import Run
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.execution.hub import named_models
from mars_ray.execution.job import SandboxError
from mars_ray.llm import requests
from mars_ray.llm.replies import Decomposition
from mars_ray.search.lessons import Lesson
from mars_ray.solution.files import Files, diff, fingerprint
from mars_ray.store import best
from mars_ray.store.events import Action, Node, Planned
from mars_ray.store.redaction import Redactor

T = TypeVar("T")


class Expansion:
    def __init__(self, run: Run, reflection: Reflection, assignment: Assignment) -> None:
        self.run, self.reflection, self.assignment = run, reflection, assignment
        self.id, self.plan = assignment.expansion.id, assignment.expansion.plan
        self.context, self.seed = run.context, run.seed(self.id)
        self.script = None if run.context.task.command else "main.py"
        self.chain = list(assignment.chain)  # not empty where a resume takes it up again
        self.repairs = self.chain[-1].repairs if self.chain else 0
        self.redact = Redactor(run.settings.llm.key_variable)
        self._writing = self._running = 0.0  # seconds since the last node, for the scheduler

    async def expand(self) -> None:
        """Draft or improve; run it; debug while it fails. The tree back-propagates from the last node."""
        files, action = self.assignment.files, self.assignment.expansion.action
        if not self.chain:
            change = await self.first_change(action)
            files = await self.execute(change, action)
        while self.chain[-1].score is None and await self.run.tree(TreeActor.may_repair, self.id):
            failed = self.chain[-1]
            earlier = [requests.Attempt(node.plan, "still failed") for node in self.chain[1:]]
            log = self.run.folder.log(failed.id).read_text("utf-8")
            change = await self.debug(files, self.script, str(failed.problem), log, earlier)
            files = await self.execute(change, "debug")

    async def first_change(self, action: Action) -> Change:
        if action == "given":
            assert self.run.repository is not None
            self.plan = "The user's own repository, unchanged."
            return Change(self.plan, [], self.run.repository.files)
        return await (self.improve(self.assignment.parent) if self.assignment.parent else self.draft())

    async def draft(self) -> Change:
        """An idea, its modules one by one, a check of them, and main.py."""
        given, context = self.assignment, self.context
        request = requests.ProposeIdea(
            context, str(given.expansion.theme), given.others, given.lessons, given.baseline, seed=self.seed
        )
        idea = await self.ask(request, reading.idea(given.lessons))
        await self.announce(idea.plan)
        lessons = await self.run.tree(TreeActor.lessons, "debug")
        files: Files = {}
        cited = list(idea.cited)
        if self.run.settings.search.modular:
            modules = (
                await self.ask(requests.Decompose(context, idea.plan), reading.record(Decomposition))
            ).modules
            for module in modules:
                write = requests.WriteModule(
                    context, idea.plan, modules, module, files, lessons, seed=self.seed
                )
                written = await self.write(write, files, lessons, module.path, runs_next=False)
                files, cited = written.files, cited + written.cited
            files = await self.check(files)
        main = await self.write(
            requests.WriteMain(context, idea.plan, files, lessons, seed=self.seed), files, lessons, "main.py"
        )
        return Change(idea.plan, list(dict.fromkeys(cited + main.cited)), main.files)

    async def check(self, files: Files) -> Files:
        """Exercise the modules before a full run is spent on them. Its repairs count toward n_d."""
        request = requests.WriteCheck(self.context, files, measuring.check_seconds(self.run), seed=self.seed)
        files = (await self.write(request, files, [], "check.py", runs_next=False)).files
        result = self.count(await measuring.check(self.run, files, self.id, urgent=False))
        earlier: list[requests.Attempt] = []
        while result.problem and self.repairs < self.run.settings.search.n_d:
            problem, log = result.problem, self.redact(result.receipt.outcome.log)
            repair = await self.debug(files, "check.py", problem, log, earlier)
            result = self.count(await measuring.check(self.run, repair.files, self.id, urgent=True))
            lesson = requests.LearnFromRepair(
                problem, log, repair.plan, diff(files, repair.files), result.problem
            )
            self.reflection.on_check_repair(self.id, lesson)
            files, earlier = repair.files, [*earlier, requests.Attempt(repair.plan, "still failed")]
        return {path: text for path, text in files.items() if path != "check.py"}

    async def improve(self, parent: requests.Result) -> Change:
        """One targeted change, so that its effect can be attributed."""
        given = self.assignment
        request = requests.Improve(
            self.context,
            given.files,
            parent,
            parent.score if given.best_score is None else given.best_score,
            given.history,
            given.others,
            given.expansion.theme,
            given.lessons,
            self.run.folder.log(parent.node).read_text("utf-8"),
            given.elsewhere,
            given.noise,
            seed=self.seed,
        )
        change = await self.write(request, given.files, given.lessons, self.script)
        await self.announce(change.plan)
        return change

    async def debug(
        self, files: Files, script: str | None, problem: str, log: str, earlier: list[requests.Attempt]
    ) -> Change:
        """A diagnosis, then a diff."""
        self.repairs += 1
        lessons = await self.run.tree(TreeActor.lessons, "debug")
        ran, seed = script or str(self.context.task.command), self.seed + 3 * self.repairs
        request = requests.Debug(
            self.context, self.plan, files, ran, problem, log, earlier, lessons, seed=seed
        )
        return await self.write(request, files, lessons, script, runs_next=script != "check.py")

    async def execute(self, change: Change, action: Action) -> Files:
        """Run and score the solution, and add it to the tree as the chain's next node."""
        run, urgent, result = self.run, action == "debug", None
        limit = run.settings.search.trial_above
        if run.task and run.task.sample and limit and self.assignment.expected_seconds >= limit:
            result = self.count(await measuring.trial(run, change.files, self.id, urgent))
        if result is None or not result.problem:
            result = self.count(
                await measuring.measure(run, change.files, self.id, urgent or result is not None)
            )
        receipt, origin = result.receipt, self.assignment.parent
        node = Node(
            expansion=self.id,
            parent=self.chain[-1].id if self.chain else origin.node if origin else None,
            action=action,
            plan=change.plan,
            cited=change.cited,
            fingerprint=fingerprint(change.files),
            score=result.score,
            problem=result.problem and self.redact(result.problem),
            seconds=receipt.seconds,
            exec_start=receipt.started,
            exec_end=receipt.outcome.ended,
            machine=receipt.machine,
            gpu_ids=list(receipt.gpu_ids),
            repairs=self.repairs,
            writing_seconds=self._writing + max(0, time.time() - receipt.outcome.ended),
            slot_seconds=self._running,
        )
        self._writing = self._running = 0
        log = self.redact(receipt.outcome.log)
        node, is_best = await run.tree(
            TreeActor.tell, node, change.files, log, result.predictions, result.submission
        )
        self.chain.append(node)
        self.reflection.on_node(node)
        stage = best.new_stage(run.folder) if is_best else None
        await run.executor.collect(receipt, stage)
        if stage:
            await in_thread(run.publisher.publish_node, node, stage)
            await run.tree(TreeActor.refresh)
        return change.files

    async def write(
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
            return (
                await self.run.tree(TreeActor.claim, self.id, fingerprint(change.files))
                if runs_next
                else None
            )

        return await self.ask(request, reading.edits(self.context, files, lessons, needs), vet)

    async def ask(
        self,
        request: requests.Request,
        read: Reader[T],
        vet: Callable[[T], Awaitable[str | None]] | None = None,
    ) -> T:
        began = time.monotonic()
        value = await self.run.models.ask(request, read, self.id, vet)
        self._writing += time.monotonic() - began
        return value

    async def announce(self, plan: str) -> None:
        """Siblings that start from now on see this plan."""
        self.plan = plan
        await self.run.record(Planned(expansion=self.id, plan=plan))

    def count(self, measurement: Measurement) -> Measurement:
        self._running += measurement.receipt.seconds
        return measurement
