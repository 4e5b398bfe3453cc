"""The search loop: keep the right number of expansions in flight until a limit is reached."""

import time
import traceback
from collections import Counter

from mars_ray.agents.reading import Change
from mars_ray.engine import ending
from mars_ray.engine.briefs import Assignment
from mars_ray.engine.control import GaveUp, Group, Stop, Unaffordable, is_disk_full
from mars_ray.engine.expansion import Expander
from mars_ray.engine.reflection import Reflection
from mars_ray.engine.run import Run
from mars_ray.engine.tree_actor import TreeActor
from mars_ray.errors import InputError
from mars_ray.search.tree import ROOT
from mars_ray.solution.files import Files
from mars_ray.store.events import ExpansionStarted, Node
from mars_ray.store.state import State

USELESS = 12  # expansions in a row with no valid node, or two for each slot where that is more
NEARLY_OVER = 600  # seconds; a run with less than this left costs too little to be worth stopping
LOOK_EVERY = 0.5  # seconds; a new timing or a new machine can make room without any expansion ending


class Search:
    def __init__(self, run: Run, deadline: float, expansions: Group, reflections: Group) -> None:
        self._run, self._deadline = run, deadline
        self._expansions, self._reflections = expansions, reflections
        self._reflection = Reflection(run, reflections)
        self._reserve = 0.0
        self._useless: list[str] = []
        self._halt: Stop | None = None  # once set, nothing new starts, and what is in flight finishes

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._reserve - time.time()

    async def search(self, state: State) -> Stop:
        """`state` is the run as the journal left it. Returns the limit that ended the search."""
        run, next_id = self._run, max(state.expansions, default=0) + 1
        if state.nodes:
            self._require_working(state.nodes[1])
        await self._take_up(state)
        if run.repository and not state.nodes:
            await self._run_given(next_id, run.repository.files)
            next_id += 1
        while self.seconds_left > 0:
            slots = run.executor.slots.count
            run.models.serve(slots)
            while not self._halt:
                assignment = await run.tree(TreeActor.ask, next_id, max(1, slots), self.seconds_left)
                if assignment is None:
                    break
                self._expansions.start(self._expand(assignment))
                next_id += 1
            if not self._expansions:
                break
            await self._expansions.wait(min(LOOK_EVERY, self.seconds_left))
            await self._reflections.wait(0)
        await self._expansions.wait(0)
        limit = run.settings.budget.nodes
        if limit and await run.tree(TreeActor.node_count) >= limit:
            return Stop("nodes")
        return self._halt or Stop("time")

    async def _take_up(self, state: State) -> None:
        """Go on with the chains, reflections and reviews that a stop cut short."""
        tree = self._run.tree
        await self._follow_leaders()
        for expansion in state.expansions.values():
            if expansion.status == "in_flight" and expansion.nodes:
                self._expansions.start(self._expand(await tree(TreeActor.assignment, expansion.id)))
        for node in state.nodes.values():
            if node.id not in state.reflections:
                self._reflection.on_node(node)
        for pool in state.candidates:
            self._reflection.review_waiting(pool)

    async def _follow_leaders(self) -> None:
        """Keep time for their ending, and start nothing more once the answer can no longer change."""
        run, leaders = self._run, await self._run.tree(TreeActor.leaders)
        self._reserve = ending.reserve(run, leaders)
        may_stop = not run.settings.budget.nodes and self.seconds_left > NEARLY_OVER
        if may_stop and run.task and leaders and run.task.is_perfect(leaders[0].score):
            advice = "Check that no feature gives the target away. To search on, set budget.nodes."
            self._halt = Stop("useless", f"Node {leaders[0].id} has a perfect score. {advice}")

    async def _run_given(self, expansion: int, files: Files) -> None:
        """The user's code is the first node, so nothing else starts until it has run."""
        run = self._run
        await run.record(ExpansionStarted(expansion=expansion, action="given", parent=ROOT))
        given = Expander(run, self._reflection, await run.tree(TreeActor.assignment, expansion))
        self._require_working(
            await given.execute(Change("The solution that the user brought.", [], files), "given")
        )
        self._expansions.start(self._expand(await run.tree(TreeActor.assignment, expansion)))

    def _require_working(self, first: Node) -> None:
        """With task.evaluate there is nothing to improve, and no score to trust, unless the user's code runs."""
        if first.problem and (command := self._run.settings.task.evaluate):
            log = self._run.folder.read_log(first.id)
            raise InputError(
                f"`{command}` fails on your own code, in the sandbox. {first.problem}\n"
                f"Its output:\n{log[-4000:].rstrip()}"
            )

    async def _expand(self, assignment: Assignment) -> None:
        run, expansion = self._run, assignment.expansion.id
        expander = Expander(run, self._reflection, assignment)
        try:
            await expander.expand()
        except Unaffordable as stop:
            self._halt = stop
            if not expander.chain:  # a sibling may be waiting for its plan; a chain stays, for a resume
                await run.tree(TreeActor.give_up, expansion, stop.detail)
            return
        except GaveUp as error:
            await run.tree(TreeActor.give_up, expansion, str(error))
        except Exception as error:
            if isinstance(error, Stop) or is_disk_full(error, run.folder.path):
                raise
            # A fault of the engine's own costs one expansion, not the day's run. If it recurs, the run stops.
            await run.notice(f"Expansion {expansion} met an error in the engine:\n{traceback.format_exc()}")
            await run.tree(TreeActor.give_up, expansion, f"An error in the engine: {error!r}")
        reason = await run.tree(TreeActor.outcome, expansion)
        if reason is None:
            self._useless.clear()
            await self._follow_leaders()
            return
        self._useless.append(reason.split("\n")[0][:300])
        if len(self._useless) >= max(USELESS, 2 * run.executor.slots.count):
            commonest = " ".join(f"({count}) {text}" for text, count in Counter(self._useless).most_common(3))
            self._halt = Stop(
                "useless", f"{len(self._useless)} expansions in a row gave no valid node. {commonest}"
            )
