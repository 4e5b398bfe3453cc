"""The search loop: keep the right expansions in flight until a limit is reached."""

import asyncio
import math
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

from mars_ray.errors import GaveUp, InputError, NoMoreCalls, NoReply, Stop
from mars_ray.loop import ending_time
from mars_ray.loop.briefs import Assignment
from mars_ray.loop.control import Group, is_disk_full, now
from mars_ray.loop.expansion import Expander
from mars_ray.loop.inheritance import Inheritance
from mars_ray.loop.measuring import given_fails
from mars_ray.loop.pacing import Commitments, Streaks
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
        self._promised: set[int] = set()  # the expansions that hold a place in budget.nodes
        # Chains whose repair waits for room in budget.nodes, or was cut short by a stop.
        self._waiting = [
            each.id for each in state.expansions.values() if each.status == "in_flight" and each.nodes
        ]
        measured = {each.carried for each in state.expansions.values() if each.nodes}
        inherited = state.inherited.nodes if state.inherited else []
        self._to_carry = [node for node in inherited if node not in measured]
        self._carrying: set[int] = set()  # the expansions whose carried node has yet to run
        self._leaders: list[Node] = []
        self._reserve = 0.0
        self._starting = asyncio.Lock()  # held while an expansion takes its id
        self._halt = halt  # once set, nothing new starts, and what is in flight finishes
        self._tuner = Tuner(run, state, self)
        self._set_leaders(state.leaders)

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
                has_nothing_coming = self._halt or (pause <= 0 and not self._tuner.is_busy)
                if was_idle and not self._expansions and has_nothing_coming:
                    break
                await self._expansions.wait(min(self.seconds_left, pause if pause > 0 else math.inf))
                await self._tuning.wait(0)  # raises any error from the tuner
            await self._expansions.wait(0)
        if self._nodes >= (self._run.settings.budget.nodes or math.inf):
            return Stop("nodes")
        if self._awaits_given and self.seconds_left > 0:
            return self._halt or Stop("useless", "No repair brought your code within the task's limits.")
        return self._halt or Stop("time")

    @property
    def _awaits_given(self) -> bool:
        """Whether drafts must wait for the user's code to be brought within the task's limits."""
        return self._run.problem.facts.drafts_edit_given and not self._leaders

    @property
    def _awaits_carried(self) -> bool:
        """Whether new steps must wait for an earlier run's leaders: until one is valid, and they leave a slot free."""
        return len(self._carrying) >= (max(1, self._run.executor.slots.count) if self._leaders else 1)

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._reserve - now()

    def _has_room(self) -> bool:
        return self._nodes + len(self._promised) < (self._run.settings.budget.nodes or math.inf)

    @property
    def may_add(self) -> bool:
        return not self._halt and self._has_room()

    def wake(self) -> None:
        self._expansions.wake()

    async def _start_expansions(self) -> None:
        """Start all that may start now: steps for hints first, then waiting repairs, then what the policy chooses."""
        hints = self._run.hints.unfollowed
        while hints and self.may_add and not self._awaits_given and (self._leaders or not self._carrying):
            best = [leader.expansion for leader in self._leaders[:1]]
            self._start(await self._begin("improve" if best else "draft", best, hint=hints.popleft()))
        while self.may_add and now() >= self._streaks.not_before:
            if (assignment := await self._next_assignment()) is None:
                break
            if self._streaks.is_waiting:
                self._streaks.started_one()
                self._expansions.wake()  # so that the next pause is timed
            self._start(assignment)

    async def _next_assignment(self) -> Assignment | None:
        """Take a waiting repair, or else ask the policy. None means that nothing should start now."""
        run = self._run
        if self._waiting:
            self._promised.add(expansion := self._waiting.pop(0))
            return await run.tree(TreeActor.assignment, expansion)
        must_wait = self._awaits_given or self._awaits_carried or self._tuner.goes_first
        if must_wait or not self._commitments.has_room():
            return None
        self._promised.add(expansion := self._next_id)
        slots = max(1, run.executor.slots.count)
        if assignment := await run.tree(TreeActor.ask, expansion, slots, self.seconds_left):
            self._next_id += 1
        else:
            self._promised.remove(expansion)
        return assignment

    def _start(self, assignment: Assignment) -> None:
        expansion = assignment.expansion
        self._commitments.open(expansion.id, "debug" if assignment.chain else expansion.operator)
        self._expansions.start(self._guarded(assignment, self._expand))

    async def _start_carried(self) -> None:
        """Measure the earlier run's leaders again. Like the user's own code, they need no model."""
        if self._to_carry:
            inheritance = Inheritance.model_validate_json(self._run.folder.inheritance.read_bytes())
        while self._to_carry and self._has_room():
            node = self._to_carry.pop(0)
            assignment = await self._begin(CARRIED, [], carried=node)
            self._carrying.add(assignment.expansion.id)
            self._expansions.start(self._guarded(assignment, partial(self._carry, inheritance, node)))

    async def _carry(self, inheritance: Inheritance, node: int, expander: Expander) -> None:
        run = self._run
        try:
            change = inheritance.change(run, node)
            if problem := await run.provisions.provide(change.files) or await expander.claim(change.files):
                raise ValueError(problem)
        except ValueError as error:
            await run.notice(f"Node {node} of {inheritance.run} is not carried over. {error}")
            await run.tree(TreeActor.give_up, expander.id, str(error))
        else:
            if (await self._execute(expander, change, CARRIED)).status == "buggy":
                self._waiting.append(expander.id)

    async def _expand(self, expander: Expander) -> None:
        """One expansion of MARS: apply the operator, run the result, and debug it while it fails."""
        operator = "debug" if expander.chain else expander.operator
        while True:
            if reason := expander.exhausted():
                raise GaveUp(reason)
            if expander.id not in self._promised and not self._has_room():
                self._waiting.append(expander.id)
                return
            self._promised.add(expander.id)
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
        self._promised.discard(expander.id)
        self._reflection.on_node(node)
        if node.status == "valid":
            self._streaks.valid()
            dropped = {leader.id for leader in self._leaders} - {leader.id for leader in leaders}
            self._set_leaders(leaders)
            self.wake()  # the next expansion need not wait for best/
            await self._run.publisher.update(leaders, dropped)
        return node

    async def _execute_tuned(self, change: Change, expander: Expander) -> None:
        problem = await expander.claim(change.files) or (await self._execute(expander, change, TUNE)).problem
        if problem:
            await self._run.tree(TreeActor.give_up, expander.id, problem)

    async def _guarded(self, assignment: Assignment, work: Callable[[Expander], Awaitable[None]]) -> None:
        """Do an expansion's work. A failure ends only this expansion, unless many fail in a row."""
        run, expansion = self._run, assignment.expansion.id
        expander = Expander(run, self._reflection, assignment, self._deadline - self._reserve)
        reason: str | None = None
        stop: Stop | None = None
        try:
            await work(expander)
        except NoMoreCalls as error:
            # A chain stays open for a resume. One with no node is dropped: a sibling may be waiting for its plan.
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
        self._promised.discard(expansion)
        self._carrying.discard(expansion)
        self._commitments.close(expansion, written=False)

    def _on_no_reply(self, error: NoReply) -> Stop | None:
        """Count an expansion that got no usable reply, and tell the user when the search begins to back off."""
        was_waiting = self._streaks.is_waiting
        stop = self._streaks.unwritten(error, self._run.executor.slots.count, bool(self._leaders))
        if self._streaks.is_waiting and not was_waiting:
            self._run.notice(
                f"The model gives nothing usable, so the search slows down until it does. {error}"
            )
        return stop

    def _set_leaders(self, leaders: list[Node]) -> None:
        """Reserve time for the ending of these leaders, and halt the search if the best has a perfect score."""
        run = self._run
        self._leaders, self._reserve = leaders, ending_time.reserve(run, leaders)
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
            task = asyncio.ensure_future(self._guarded(assignment, partial(self._execute_tuned, change)))
            self._expansions.start(task)
        await asyncio.wait([task])
        return True

    async def _begin(
        self, operator: str, parents: list[int], hint: int | None = None, carried: int | None = None
    ) -> Assignment:
        """Start an expansion that the policy did not choose."""
        expansion, self._next_id = self._next_id, self._next_id + 1
        self._promised.add(expansion)
        event = ExpansionStarted(
            expansion=expansion, operator=operator, parents=parents, hint=hint, carried=carried
        )
        await self._run.record(event)
        return await self._run.tree(TreeActor.assignment, expansion)

    async def _run_given(self, files: Files) -> None:
        """Run the user's code as the first node. Nothing else starts until it has run."""
        run = self._run
        expander = Expander(run, self._reflection, await self._begin(GIVEN, []), self._deadline)
        await run.provisions.provide_given(files)
        node = await self._execute(expander, Change("The solution that the user brought.", [], files), GIVEN)
        self._require_working(node, await run.tree(TreeActor.log, node))
        if node.status == "buggy":
            self._waiting.append(expander.id)

    def _require_working(self, first: Node, log: str) -> None:
        """Refuse to go on where every solution would build on code that fails. Code that breaks a limit is repaired."""
        if first.problem and not first.numbers and self._run.problem.facts.drafts_edit_given:
            raise InputError(given_fails(self._run.problem.rules.command, first.problem, log))
