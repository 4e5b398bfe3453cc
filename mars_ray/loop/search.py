"""The search loop: keep the right expansions in flight until a limit is reached."""

import asyncio
import math
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

from mars_ray.errors import GaveUp, InputError, NoMoreCalls, NoReply, Stop
from mars_ray.loop import ending
from mars_ray.loop.briefs import Assignment
from mars_ray.loop.control import Group, is_disk_full, now
from mars_ray.loop.expansion import Expander
from mars_ray.loop.inheritance import Inheritance
from mars_ray.loop.pacing import Commitments, Streaks
from mars_ray.loop.provisions import fetch_models, install, provide
from mars_ray.loop.reflection import Reflection
from mars_ray.loop.run import Run
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.loop.tuning import Tuner
from mars_ray.operators.protocol import Change
from mars_ray.solution.files import Files
from mars_ray.store.events import CARRIED, GIVEN, TUNE, ExpansionStarted, Node
from mars_ray.store.state import State

NEARLY_OVER = 600  # seconds; a run with less than this left costs too little to be worth stopping


class Search:
    def __init__(
        self, run: Run, state: State, deadline: float, reflection: Reflection, halt: Stop | None = None
    ) -> None:
        """`state` is the run as the journal left it. With `halt`, only the user's own code runs."""
        self._run, self._deadline, self._reflection = run, deadline, reflection
        self._expansions, self._tuning, self._streaks = Group(), Group(), Streaks()
        self._commitments = Commitments(run.asker.caller, run.settings.llm.model)
        self._next_id, self._first = max(state.expansions, default=0) + 1, state.nodes.get(1)
        self._nodes = len(state.nodes)
        self._owed: set[int] = set()  # the expansions that are due to make one more node
        # Chains whose repair waits for room in budget.nodes, or was cut short by a stop.
        self._waiting = [
            each.id for each in state.expansions.values() if each.status == "in_flight" and each.nodes
        ]
        measured = {each.carried for each in state.expansions.values() if each.nodes}
        self._to_carry = [
            id for id in (state.inherited.nodes if state.inherited else ()) if id not in measured
        ]
        self._carrying: set[int] = set()  # the expansions whose carried node has yet to run
        self._leaders: list[Node] = []
        self._reserve = 0.0
        self._starting = asyncio.Lock()  # held while an expansion takes its id
        self._halt = halt  # once set, nothing new starts, and what is in flight finishes
        self._tuner = Tuner(run, state, self)
        self._follow(state.leaders)

    async def search(self) -> Stop:
        """Search, and return the limit that ended it."""
        self._run.executor.on_resize = self._run.hints.on_new = self.wake
        async with self._expansions, self._tuning:
            if self._first:
                self._require_working(self._first, await self._run.tree(TreeActor.log, self._first))
            elif given := self._run.problem.given:
                await self._run_given(given.files)
            await self._start_carried()
            self._tuning.start(self._tuner.tune())
            while self.seconds_left > 0:
                was_idle, pause = not self._expansions, self._streaks.not_before - now()
                async with self._starting:
                    await self._start_expansions()
                if (
                    was_idle
                    and not self._expansions
                    and (self._halt or (pause <= 0 and not self._tuner.is_busy))
                ):
                    break
                await self._expansions.wait(min(self.seconds_left, pause if pause > 0 else math.inf))
                await self._tuning.wait(0)  # raises what ended it
            await self._expansions.wait(0)
        if self._nodes >= (self._run.settings.budget.nodes or math.inf):
            return Stop("nodes")
        if self._lacks_origin and self.seconds_left > 0:
            return self._halt or Stop("useless", "No repair brought your code within the task's limits.")
        return self._halt or Stop("time")

    @property
    def _lacks_origin(self) -> bool:
        """Whether drafts must wait for the user's code to be brought within the task's limits."""
        return self._run.problem.facts.drafts_edit_given and not self._leaders

    @property
    def _awaits_carried(self) -> bool:
        """Whether new steps wait for an earlier run's leaders: until one is valid, and a slot is free of them."""
        return len(self._carrying) >= (max(1, self._run.executor.slots.count) if self._leaders else 1)

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._reserve - now()

    def _has_room(self) -> bool:
        return self._nodes + len(self._owed) < (self._run.settings.budget.nodes or math.inf)

    @property
    def may_add(self) -> bool:
        return not self._halt and self._has_room()

    def wake(self) -> None:
        self._expansions.wake()

    async def _start_expansions(self) -> None:
        """Start all that may start now: steps for hints first, then waiting repairs, then what the policy chooses."""
        run, hints = self._run, self._run.hints.unfollowed
        while hints and self.may_add and not self._lacks_origin and (self._leaders or not self._carrying):
            best = [leader.expansion for leader in self._leaders[:1]]
            self._start(await self._begin("improve" if best else "draft", best, hint=hints.popleft()))
        while self.may_add and now() >= self._streaks.not_before:
            self._owed.add(expansion := self._waiting[0] if self._waiting else self._next_id)
            assignment = None
            if self._waiting:
                assignment = await run.tree(TreeActor.assignment, self._waiting.pop(0))
            elif self._commitments.has_room() and not (
                self._lacks_origin or self._tuner.goes_first or self._awaits_carried
            ):
                slots = max(1, run.executor.slots.count)
                assignment = await run.tree(TreeActor.ask, expansion, slots, self.seconds_left)
                self._next_id += assignment is not None
            if assignment is None:
                self._owed.remove(expansion)
                break
            if self._streaks.is_waiting:
                self._streaks.probed()
                self._expansions.wake()  # so that the next pause is timed
            self._start(assignment)

    def _start(self, assignment: Assignment) -> None:
        expansion = assignment.expansion
        self._commitments.open(expansion.id, "debug" if assignment.chain else expansion.operator)
        self._expansions.start(self._guarded(assignment, self._expand))

    async def _start_carried(self) -> None:
        """Measure the earlier run's leaders again. Like the user's own code, they need no model."""
        if self._to_carry:
            inheritance = Inheritance.model_validate_json(self._run.folder.inheritance.read_bytes())
        while self._to_carry and self._has_room():
            assignment = await self._begin(CARRIED, [], carried=(node := self._to_carry.pop(0)))
            self._carrying.add(assignment.expansion.id)
            self._expansions.start(self._guarded(assignment, partial(self._carry, inheritance, node)))

    async def _carry(self, inheritance: Inheritance, node: int, expander: Expander) -> None:
        try:
            change = inheritance.change(self._run, node)
            if problem := await provide(self._run, change.files) or await expander.claim(change.files):
                raise ValueError(problem)
        except ValueError as error:
            await self._run.notice(f"Node {node} of {inheritance.run} is not carried over. {error}")
            await self._run.tree(TreeActor.give_up, expander.id, str(error))
        else:
            if (await self._execute(expander, change, CARRIED)).status == "buggy":
                self._waiting.append(expander.id)

    async def _expand(self, expander: Expander) -> None:
        """One expansion of MARS: apply the operator, run the result, and debug it while it fails."""
        operator = "debug" if expander.chain else expander.operator
        while True:
            if reason := expander.exhausted():
                raise GaveUp(reason)
            if expander.id not in self._owed and not self._has_room():
                self._waiting.append(expander.id)
                return
            self._owed.add(expander.id)
            change = await expander.propose(operator)
            self._commitments.close(expander.id, written=True)
            self._streaks.written()
            self._expansions.wake()
            if (await self._execute(expander, change, operator)).status != "buggy":
                return
            operator = "debug"

    async def _execute(self, expander: Expander, change: Change, operator: str) -> Node:
        node, leaders = await expander.execute(change, operator)
        self._nodes += 1
        self._owed.discard(expander.id)
        self._reflection.on_node(node)
        if node.status == "valid":
            self._streaks.valid()
            dropped = {leader.id for leader in self._leaders} - {leader.id for leader in leaders}
            self._follow(leaders)
            self.wake()  # the next expansion need not wait for best/
            await self._run.publisher.update(leaders, dropped)
        return node

    async def _execute_tuned(self, change: Change, expander: Expander) -> None:
        problem = await expander.claim(change.files)
        if problem or (problem := (await self._execute(expander, change, TUNE)).problem):
            await self._run.tree(TreeActor.give_up, expander.id, problem)

    async def _guarded(self, assignment: Assignment, work: Callable[[Expander], Awaitable[None]]) -> None:
        """Do an expansion's work. Whatever goes wrong costs this expansion, not the run, unless it keeps happening."""
        run, expansion = self._run, assignment.expansion.id
        expander = Expander(run, self._reflection, assignment, self._deadline - self._reserve)
        reason: str | None = None
        stop: Stop | None = None
        try:
            await work(expander)
        except NoMoreCalls as error:
            # A chain stays open for a resume. Anything else goes, since a sibling may be waiting for its plan.
            reason, stop = None if expander.chain else error.detail, error
        except NoReply as error:
            reason, stop = str(error), self._on_no_reply(error)
        except GaveUp as error:
            reason = str(error)
            stop = self._streaks.failed(reason, run.executor.slots.count)
        except Exception as error:
            if isinstance(error, Stop) or is_disk_full(error, run.folder.path):
                raise
            await run.notice(f"Expansion {expansion} met an error in the engine:\n{traceback.format_exc()}")
            reason = f"An error in the engine: {error!r}"
            stop = self._streaks.failed(reason, run.executor.slots.count)
        self._halt = self._halt or stop
        if reason is not None:
            await run.tree(TreeActor.give_up, expansion, run.redact(reason))
        self._owed.discard(expansion)
        self._carrying.discard(expansion)
        self._commitments.close(expansion, written=False)

    def _on_no_reply(self, error: NoReply) -> Stop | None:
        """Count an expansion that the model failed, and tell the user when that begins a bad spell."""
        was_waiting = self._streaks.is_waiting
        stop = self._streaks.unwritten(error, self._run.executor.slots.count, bool(self._leaders))
        if self._streaks.is_waiting and not was_waiting:
            self._run.notice(
                f"The model gives nothing usable, so the search slows down until it does. {error}"
            )
        return stop

    def _follow(self, leaders: list[Node]) -> None:
        """Keep time for the leaders' ending, and start nothing more once the answer can no longer change."""
        run = self._run
        self._leaders, self._reserve = leaders, ending.reserve(run, leaders)
        self._tuner.follow(leaders)
        may_stop = not run.settings.budget.nodes and self.seconds_left > NEARLY_OVER
        if may_stop and leaders and run.problem.is_perfect(leaders[0].score or 0):
            advice = "Check that no feature gives the target away. To search on, set budget.nodes."
            self._halt = Stop("useless", f"Node {leaders[0].id} has a perfect score. {advice}")

    async def add_tuned(self, parent: Node, change: Change) -> bool:
        """Measure a tuning trial again, as a node. False means that there was no room for it."""
        async with self._starting:
            if not self.may_add:
                return False
            assignment = await self._begin(TUNE, [parent.expansion])
            self._expansions.start(
                task := asyncio.ensure_future(self._guarded(assignment, partial(self._execute_tuned, change)))
            )
        await asyncio.wait([task])
        return True

    async def _begin(
        self, operator: str, parents: list[int], hint: int | None = None, carried: int | None = None
    ) -> Assignment:
        """Start an expansion that the policy did not choose."""
        expansion, self._next_id = self._next_id, self._next_id + 1
        self._owed.add(expansion)
        await self._run.record(
            ExpansionStarted(
                expansion=expansion, operator=operator, parents=parents, hint=hint, carried=carried
            )
        )
        return await self._run.tree(TreeActor.assignment, expansion)

    async def _run_given(self, files: Files) -> None:
        """Run the user's code as the first node. Nothing else starts until it has run."""
        run = self._run
        expander = Expander(run, self._reflection, await self._begin(GIVEN, []), self._deadline)
        if problem := await fetch_models(run, files):
            raise InputError(problem)
        if problem := await install(run, files):
            await run.notice(f"Your requirements.txt is not installed. {problem}")
        node = await self._execute(expander, Change("The solution that the user brought.", [], files), GIVEN)
        self._require_working(node, await run.tree(TreeActor.log, node))
        if node.status == "buggy":
            self._waiting.append(expander.id)

    def _require_working(self, first: Node, log: str) -> None:
        """Refuse to go on where every solution would build on code that fails. Code that breaks a limit is repaired."""
        if first.problem and not first.numbers and self._run.problem.facts.drafts_edit_given:
            raise InputError(
                f"`{self._run.problem.rules.command}` fails on your own code, in the sandbox. {first.problem}\n"
                f"Its output:\n{log[-4000:].rstrip()}"
            )
