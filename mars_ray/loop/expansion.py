"""One expansion's chain of nodes, and the tools that its operators work with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from mars_ray.errors import NoReply
from mars_ray.loop import briefs, measuring
from mars_ray.loop.briefs import Assignment
from mars_ray.loop.control import now
from mars_ray.loop.conversation import Conversation
from mars_ray.loop.measuring import Measurement
from mars_ray.loop.reflection import Reflection
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.operators import reading
from mars_ray.operators.context import Failure, Repair
from mars_ray.operators.protocol import Change
from mars_ray.prompts.request import Reader, Request
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.solution.files import Files, fingerprint
from mars_ray.store.events import Node, Planned
from mars_ray.store.storage import Artifacts

T = TypeVar("T")


class Expander:
    """Makes the nodes of one expansion. Operators know it as `Tools`, which documents the methods below."""

    def __init__(self, run: Run, reflection: Reflection, assignment: Assignment, deadline: float) -> None:
        """`deadline` is when the search ends."""
        self._deadline, self._commands = deadline, ""
        self._run, self._reflection, self._expected = run, reflection, assignment.expected_seconds
        self.id, self.operator = assignment.expansion.id, assignment.expansion.operator
        self.context, self.settings, self.brief = run.context, run.settings.search, assignment.brief
        # Expansions' seeds are spaced out, since each try at a request adds one.
        self.seed = run.settings.seed * 1_000_003 + self.id * 101
        self.plan, self._is_hinted = assignment.expansion.plan, bool(assignment.expansion.hint)
        self.chain, self.failure = list(assignment.chain), assignment.failure
        self.repairs = self.chain[-1].repairs if self.chain else 0
        self._claimed: tuple[Files, str] | None = None  # code, and its fingerprint
        self._writing = self._running = 0.0  # seconds since the last node, for the scheduler

    def exhausted(self) -> str | None:
        """Return why this chain gets no more repairs, or None if it may have another."""
        if not self.chain:
            return None
        if self.repairs >= self.settings.n_d:
            return f"Still failing after {self.repairs} repairs: {self.chain[-1].problem}"
        if sum(node.seconds for node in self.chain) >= 2 * self._run.settings.budget.node_seconds:
            return f"Still failing after twice budget.node_time: {self.chain[-1].problem}"
        return None

    async def propose(self, operator: str) -> Change:
        """Apply an operator. What it proposes has not run before."""
        began = now()
        change = await self._run.operator(operator).propose(self)
        self._writing += now() - began
        if problem := await self.claim(change.files):
            raise NoReply(problem, outage=False)
        if not self.plan:
            await self.announce(change.plan)
        return change

    async def execute(self, change: Change, operator: str) -> tuple[Node, list[Node]]:
        """Run and score a solution, and add its node to the tree. Returns the node, and the leaders."""
        run, files = self._run, change.files
        # The user wants the score of a hint's step, even a poor one.
        rival = self.brief.parents[0].result.node if self.brief.parents and not self._is_hinted else None
        is_urgent = bool(self.chain) or self._is_hinted
        measured = await measuring.measure(run, files, self.id, self._expected, is_urgent, rival)
        artifacts = Artifacts(files, measured.log, trained=measured.trained, commands=self._commands)
        if scored := measured.scored:
            artifacts = replace(artifacts, predictions=scored.predictions, submission=scored.submission)
        node, leaders = await run.tree(TreeActor.tell, self._node(change, operator, measured), artifacts)
        self.chain.append(node)
        self.failure = briefs.failure(self.chain, files, measured.log)
        self._claimed, self._writing, self._running = None, 0, 0
        return node, leaders

    async def ask(self, request: Request, read: Reader[T]) -> T:
        return await self._run.asker.ask(request, read, self.id)

    async def edit(
        self, request: Request, files: Files, lessons: Sequence[Lesson] = (), unfinished: str | None = None
    ) -> Change:
        if self.context.command_seconds and not unfinished:
            return await self._converse(request, files, lessons)

        async def vet(change: Change) -> str | None:
            problem = await self._run.provisions.provide(change.files)
            return problem if problem or unfinished else await self.claim(change.files)

        read = reading.edits(self.context, files, lessons, unfinished or self.context.rules.script)
        return await self._run.asker.ask(request, read, self.id, vet)

    async def check(self, files: Files, seconds: float, urgent: bool = False) -> Failure | None:
        began = now()
        measured = await measuring.try_out(self._run, "check", files, seconds, self.id, urgent)
        self._writing -= now() - began
        self._running += measured.slot_seconds
        return Failure(files, measured.problem, measured.log) if measured.problem else None

    async def lessons(self, pool: Pool) -> list[Lesson]:
        return await self._run.tree(TreeActor.lessons, pool)

    def learn(self, repair: Repair) -> None:
        self._reflection.on_check_repair(self.id, repair)

    async def announce(self, plan: str) -> None:
        self.plan = plan
        await self._run.record(Planned(expansion=self.id, plan=plan))

    async def pick_theme(self, themes: Sequence[str]) -> str:
        theme, self.brief = await self._run.tree(TreeActor.pick_theme, self.id, themes)
        return theme

    async def refresh(self) -> None:
        self.brief = (await self._run.tree(TreeActor.assignment, self.id)).brief

    async def _converse(self, request: Request, files: Files, lessons: Sequence[Lesson]) -> Change:
        async def announce(plan: str) -> None:
            if not self.chain:  # a repair keeps its expansion's plan
                await self.announce(plan)

        partners = [parent.result.node for parent in self.brief.parents[1:]]
        conversation = Conversation(self._run, self.id, announce, self.claim, partners)
        change = await conversation.hold(request, files, lessons, self._deadline - now())
        self._commands = conversation.transcript
        self._writing -= conversation.slot_seconds
        self._running += conversation.slot_seconds
        return change

    async def claim(self, files: Files) -> str | None:
        """Reserve this code for the next node. Returns why not, where it has run or is about to."""
        if self._claimed and self._claimed[0] == files:
            return None
        mark = fingerprint(files)
        if not (problem := await self._run.tree(TreeActor.claim, self.id, mark)):
            self._claimed = files, mark
        return problem

    def _node(self, change: Change, operator: str, measured: Measurement) -> Node:
        last, outcomes = measured.results[-1], [result.outcome for result in measured.results]
        parents = [self.chain[-1].id] if self.chain else [each.result.node for each in self.brief.parents]
        return Node(
            expansion=self.id,
            parents=parents,
            action=operator.rpartition(".")[2],
            plan=change.plan,
            cited=change.cited,
            fingerprint=self._claimed[1] if self._claimed else fingerprint(change.files),
            score=measured.scored.score if measured.scored else None,
            runs=list(measured.runs),
            numbers=dict(measured.numbers),
            label=measured.scored.label if measured.scored else None,
            problem=measured.problem,
            pruned=last.outcome.end == "stopped" and bool(last.problem),
            seconds=sum(result.seconds for result in measured.results),
            exec_start=min(outcome.started for outcome in outcomes),
            exec_end=max(outcome.ended for outcome in outcomes),
            machine=last.machine,
            gpu_ids=list(last.gpu_ids),
            repairs=self.repairs,
            writing_seconds=self._writing + measured.scoring_seconds,
            slot_seconds=self._running + measured.slot_seconds,
            scoring_seconds=measured.scoring_seconds,
        )
