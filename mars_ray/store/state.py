"""The state of a run: the replay of its journal, and nothing else."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from mars_ray.execution.job import Machine
from mars_ray.problem.facts import TaskFacts
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.search.reward import Reward
from mars_ray.search.schedule import Scheduler, Timing
from mars_ray.search.tree import ROOT, Choice, Tree
from mars_ray.settings import Settings
from mars_ray.store import events as e
from mars_ray.store.events import Node
from mars_ray.store.spending import Spending


@dataclass
class Expansion:
    id: int
    action: e.Action
    parent: int  # an expansion, or ROOT
    branch: int  # the draft that it descends from
    theme: str | None
    plan: str = ""
    nodes: list[int] = field(default_factory=list)
    status: Literal["in_flight", "valid", "failed", "dropped"] = "in_flight"
    reason: str = ""  # why it failed or was dropped


@dataclass
class Execution:
    purpose: e.Purpose
    expansion: int | None
    slot: int
    start: float
    end: float | None = None  # None while it runs
    machine: str = ""
    measured: bool = False  # whether the times are the process's own; otherwise they are the driver's


class State:
    def __init__(self, started: e.Started) -> None:
        self.started = started
        self.settings = Settings.model_validate(started.settings)
        self.task: TaskFacts | None = None
        self.machine: Machine | None = None
        self.explored: e.Explored | None = None
        self.expansions: dict[int, Expansion] = {}
        self.nodes: dict[int, Node] = {}
        self.bests: list[Node] = []  # each node that set a new best
        self.executions: dict[str, Execution] = {}
        self.running: dict[str, Execution] = {}
        self.reflections: dict[int, e.Reflected] = {}  # by node
        self.lessons: dict[Pool, list[Lesson]] = {"solution": [], "debug": []}
        self.candidates: dict[Pool, dict[str, Lesson]] = {"solution": {}, "debug": {}}
        self.duplicates = 0
        self.spending = Spending()
        self.notices: list[e.Notice] = []
        self.answered: e.Answered | None = None
        self.stopped: e.Stopped | None = None
        self.slots = 0
        self.slot_seconds = 0.0
        self.spans = [[started.time, started.time]]  # when the run was alive; each resume adds one

    @cached_property
    def tree(self) -> Tree:
        """Exists once the task is prepared."""
        assert self.task is not None
        search, limit = self.settings.search, self.settings.budget.node_seconds
        return Tree(search, Reward(self.task.higher_is_better, search.w, limit, self.task.baseline))

    @cached_property
    def scheduler(self) -> Scheduler:
        return Scheduler(self.tree)

    @property
    def best(self) -> Node | None:
        return self.bests[-1] if self.bests else None

    @property
    def seconds(self) -> float:
        """The time budget used. Time between a stop and a resume does not count."""
        return self.seconds_at(self.spans[-1][1])

    def seconds_at(self, time: float) -> float:
        return sum(min(time, end) - start for start, end in self.spans if start < time)

    def last_node(self, expansion: int) -> Node:
        return self.nodes[self.expansions[expansion].nodes[-1]]

    def lineage(self, expansion: int) -> list[Expansion]:
        """From its draft down to the expansion itself."""
        line = []
        while expansion != ROOT:
            line.append(self.expansions[expansion])
            expansion = line[-1].parent
        return line[::-1]

    def apply(self, event: e.AnyEvent) -> None:
        if not isinstance(event, e.Resumed):
            self._advance(event.time)
        match event:
            case e.Resumed():
                self._end_running()
                self.spans.append([event.time, event.time])
                self.settings = self.settings.model_copy(update={"budget": event.budget})
                self.stopped = None
            case e.Notice():
                self.notices.append(event)
            case e.SlotsChanged():
                self.slots = event.slots
            case e.Prepared():
                self.task, self.machine = event.task, event.machine
            case e.Explored():
                self.explored = event
            case e.ExpansionStarted():
                self._start_expansion(event)
            case e.Planned():
                self.expansions[event.expansion].plan = event.plan
            case e.NodeAdded():
                self._add_node(event.node)
            case e.ExpansionEnded():
                self._end_expansion(self.expansions[event.expansion], event.reason)
            case e.ExecutionStarted():
                execution = Execution(event.purpose, event.expansion, event.slot, event.time)
                self.executions[event.key] = self.running[event.key] = execution
            case e.ExecutionEnded():
                self._end_execution(self.running.pop(event.execution), event)
            case e.CallStarted():
                self.spending.start(event)
            case e.CallEnded():
                self.spending.end(event)
            case e.Reflected():
                self._reflect(event)
            case e.Reviewed():
                self._review(event)
            case e.Answered():
                self.answered = event
            case e.Stopped():
                self._end_running()
                self.stopped = event

    def _advance(self, time: float) -> None:
        passed = max(0, time - self.spans[-1][1])
        self.spans[-1][1] += passed
        self.slot_seconds += passed * self.slots

    def _start_expansion(self, event: e.ExpansionStarted) -> None:
        self.tree.start(event.expansion, Choice(event.parent, event.dead_end))
        branch = event.expansion if event.parent == ROOT else self.expansions[event.parent].branch
        self.expansions[event.expansion] = Expansion(
            event.expansion, event.action, event.parent, branch, event.theme
        )

    def _add_node(self, node: Node) -> None:
        if node.id != len(self.nodes) + 1:
            raise ValueError(f"node {len(self.nodes) + 1} is missing")
        expansion = self.expansions[node.expansion]
        self.nodes[node.id] = node
        expansion.nodes.append(node.id)
        expansion.plan = expansion.plan or node.plan
        self.spending.executed(expansion.id)
        self.scheduler.observe(Timing(node.action == "draft", node.writing_seconds, node.slot_seconds))
        if node.score is not None:
            expansion.status = "valid"
            self.tree.succeed(expansion.id, node.score, node.seconds)
            if self.tree.best is self.tree.vertices[expansion.id]:
                self.bests.append(node)
                self.answered = None

    def _end_expansion(self, expansion: Expansion, reason: str) -> None:
        expansion.status, expansion.reason = "failed" if expansion.nodes else "dropped", reason
        (self.tree.fail if expansion.nodes else self.tree.cancel)(expansion.id)

    def _end_execution(self, execution: Execution, event: e.ExecutionEnded) -> None:
        execution.end, execution.machine = event.end or event.time, event.machine
        if event.start is not None:
            execution.start, execution.measured = event.start, True

    def _end_running(self) -> None:
        for execution in self.running.values():
            execution.end = self.spans[-1][1]
        self.running.clear()
        self.slots = 0

    def _reflect(self, event: e.Reflected) -> None:
        if event.node is not None:
            self.reflections[event.node] = event
        for candidate in event.candidates:
            self.candidates[candidate.pool][event.key] = Lesson(
                id="", pool=candidate.pool, text=candidate.text, expansion=event.expansion, node=event.node
            )

    def _review(self, event: e.Reviewed) -> None:
        pool, candidates = self.lessons[event.pool], self.candidates[event.pool]
        for key in event.kept:
            pool.append(
                candidates.pop(key).model_copy(update={"id": f"{event.pool[0].upper()}{len(pool) + 1}"})
            )
        for key in event.dropped:
            del candidates[key]
        self.duplicates += len(event.dropped)
