"""The state of a run: the replay of its journal, and nothing else."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Literal

from mars_ray.execution.machine import Machine
from mars_ray.problem.explanation import Explanation
from mars_ray.problem.facts import Assessment, TaskFacts
from mars_ray.problem.noise import run_noise
from mars_ray.problem.protocol import Purpose
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.search.reward import Reward
from mars_ray.search.schedule import Scheduler, Timing
from mars_ray.search.stopping import Sample
from mars_ray.search.tree import ROOT, Choice, Tree
from mars_ray.settings import Settings
from mars_ray.store import events as e
from mars_ray.store.events import Node
from mars_ray.store.spending import Spending


@dataclass
class Expansion:
    id: int
    operator: str
    parents: list[int]  # expansions
    branch: int  # the draft that it descends from
    theme: str | None = None
    plan: str = ""
    nodes: list[int] = field(default_factory=list)
    status: Literal["in_flight", "valid", "failed", "dropped"] = "in_flight"
    reason: str = ""  # why it failed or was dropped
    hint: int | None = None  # that opened it
    carried: int | None = None  # the node of the earlier run that it measures again

    @property
    def parent(self) -> int:
        """Its place in the tree: below its first parent, or ROOT."""
        return self.parents[0] if self.parents else ROOT

    @property
    def action(self) -> str:
        """The operator's short name."""
        return self.operator.rpartition(".")[2]


@dataclass
class Execution:
    purpose: Purpose
    expansion: int | None
    slot: int
    start: float  # seconds into the run
    end: float | None = None  # None while it runs
    machine: str = ""
    measured: bool = False  # whether the times are the process's own; otherwise they are the driver's
    line: str = ""  # the last that it was seen to print
    node: int | None = None  # that it helped to make
    samples: Sequence[Sample] = ()  # while it runs; the journal does not have them


class State:
    def __init__(self, started: e.Started) -> None:
        self.started = started
        self.settings = Settings.model_validate(started.settings)
        self.models = list(self.settings.llm.models)  # all that the run has had: a resume may bring more
        self.hints: list[e.Hinted] = []
        self.inherited: e.Inherited | None = None
        self.task: TaskFacts | None = None
        self.machine: Machine | None = None
        self.explored: e.Explored | None = None
        self.expansions: dict[int, Expansion] = {}
        self.nodes: dict[int, Node] = {}
        self.ended_at: dict[int, float] = {}  # by node: the seconds into the run at which its last job ended
        self.bests: list[Node] = []  # each node that set a new best
        self.leaders: list[Node] = []  # those whose trained files are kept, the best first
        self.executions: dict[str, Execution] = {}
        self.running: dict[str, Execution] = {}
        self.reflections: dict[int, e.Reflected] = {}  # by node
        self.lessons: dict[Pool, list[Lesson]] = {"solution": [], "debug": []}
        self.candidates: dict[Pool, dict[str, Lesson]] = {"solution": {}, "debug": {}}
        self.tuned: list[e.Tuned] = []
        self._noises = deque[float](maxlen=10)  # of the latest nodes whose runs differed
        self.cited: set[str] = set()
        self.duplicates = 0
        self.spending = Spending()
        self.notices: list[e.Notice] = []
        self.answered: e.Answered | None = None
        self.assessed: list[e.Assessed] = []
        self.explained: e.Explained | None = None
        self.stopped: e.Stopped | None = None
        self.slots = 0
        self.slot_seconds = 0.0
        self.seconds = 0.0  # of budget.time. Time between a stop and a resume does not count.
        self.updated = started.time  # when the last event was recorded
        self._unclaimed: dict[int | None, list[Execution]] = {}  # by expansion: since its last node

    @cached_property
    def tree(self) -> Tree:
        """The search tree, which exists once the task is prepared."""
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
    def final(self) -> Assessment | None:
        """The final score of the answer that best/ holds, once it has one."""
        if answer := self.answered:
            for each in reversed(self.assessed):
                if (each.weights, each.rerun) == (answer.weights, answer.rerun):
                    return each.assessment
        return None

    @property
    def explanation(self) -> Explanation | None:
        """The explanation of the answer that best/ holds, once it has one."""
        if self.explained and self.answered and self.explained.weights == self.answered.weights:
            return self.explained.explanation
        return None

    def hint_of(self, node: Node) -> int | None:
        """Return the latest hint that opened this node's expansion, or one that it descends from."""
        return next((step.hint for step in self.lineage(node.expansion)[::-1] if step.hint), None)

    def last_node(self, expansion: int) -> Node:
        return self.nodes[self.expansions[expansion].nodes[-1]]

    def lineage(self, expansion: int) -> list[Expansion]:
        """Return the expansions from its draft down to this one."""
        line = []
        while expansion != ROOT:
            line.append(self.expansions[expansion])
            expansion = line[-1].parent
        return line[::-1]

    @property
    def run_noise(self) -> float:
        """How far two runs of one solution can differ by chance. 0 while none has been seen to."""
        return median(self._noises or [0])

    def leaders_with(self, node: Node) -> list[Node]:
        """Return the leaders once this valid node is added.

        A node that drops out never comes back, so the present leaders are the only other candidates.
        """
        assert self.task is not None
        size = self.settings.ending.blend if self.task.withholds_rows else 1
        return self.ranked([*self.leaders, node])[:size]

    def ranked(self, valid: Iterable[Node]) -> list[Node]:
        """Return the best node and those that beat the baseline. Each branch's best goes before any runner-up."""
        reward, places = self.tree.reward, Counter[int]()

        def place_in_branch(leader: Node) -> int:
            branch = self.expansions[leader.expansion].branch
            places[branch] += 1
            return places[branch]

        best, *others = sorted(valid, key=lambda n: (-reward.signed(n.score or 0), n.id))
        useful = [other for other in others if reward.signed(other.score or 0) > reward.floor]
        return sorted([best, *useful], key=place_in_branch)

    def apply(self, event: e.AnyEvent) -> None:
        if isinstance(event, e.Resumed):
            self._end_running()
        self._advance(event)
        match event:
            case e.Resumed():
                self.settings = Settings(**dict(self.settings) | event.settings | {"budget": event.budget})
                self.models = list(dict.fromkeys(self.models + self.settings.llm.models))
                self.stopped = None
            case e.Hinted():
                self.hints.append(event)
            case e.Inherited():
                self.inherited = event
                for lesson in event.lessons:
                    self._add_lesson(lesson)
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
                expansion = self.expansions[event.expansion]
                expansion.plan, expansion.theme = event.plan or expansion.plan, event.theme or expansion.theme
            case e.NodeAdded():
                self._add_node(event.node)
            case e.ExpansionEnded():
                self._end_expansion(self.expansions[event.expansion], event.reason)
            case e.ExecutionStarted():
                execution = Execution(event.purpose, event.expansion, event.slot, self.seconds)
                self.executions[event.key] = self.running[event.key] = execution
            case e.Progressed():
                self.running[event.execution].line = event.line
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
            case e.Tuned():
                self.tuned.append(event)
            case e.Answered():
                self.answered = event
            case e.Assessed():
                self.assessed.append(event)
            case e.Explained():
                self.explained = event
            case e.Stopped():
                self._end_running()
                self.stopped = event

    def _advance(self, event: e.AnyEvent) -> None:
        passed = max(0, event.elapsed - self.seconds)
        self.seconds, self.updated = self.seconds + passed, event.time
        self.slot_seconds += passed * self.slots

    def _seconds_at(self, time: float, earliest: float = 0) -> float:
        """Convert a recent time on some machine's wall clock to seconds into the run."""
        return max(earliest, self.seconds - max(0, self.updated - time))

    def _start_expansion(self, event: e.ExpansionStarted) -> None:
        branch = self.expansions[event.parents[0]].branch if event.parents else event.expansion
        expansion = Expansion(event.expansion, event.operator, event.parents, branch)
        expansion.hint, expansion.carried = event.hint, event.carried
        self.tree.start(expansion.id, Choice(expansion.parent, event.dead_end, tuple(event.parents[1:])))
        self.expansions[expansion.id] = expansion

    def _add_node(self, node: Node) -> None:
        if node.id != len(self.nodes) + 1:
            raise ValueError(f"node {len(self.nodes) + 1} is missing")
        expansion = self.expansions[node.expansion]
        self.nodes[node.id] = node
        self.cited.update(node.cited)
        if node.label and self.task and not self.settings.task.metric:
            self.task = self.task.model_copy(update={"metric": node.label})
        expansion.nodes.append(node.id)
        expansion.plan = expansion.plan or node.plan
        executions = self._unclaimed.pop(expansion.id, [])
        for execution in [each for each in executions if each.purpose == "solution"] or executions[-1:]:
            execution.node = node.id
        self.ended_at[node.id] = (executions[-1].end if executions else None) or self.seconds
        if noise := run_noise(node.runs):
            self._noises.append(noise)
        self.spending.executed(expansion.id)
        if node.action not in (e.TUNE, e.CARRIED):  # which took no writing
            self.scheduler.observe(Timing(node.action == "draft", node.writing_seconds, node.slot_seconds))
        if node.pruned:
            self._end_expansion(expansion, str(node.problem))
        elif node.score is not None:
            expansion.status = "valid"
            self.tree.succeed(expansion.id, node.score, node.seconds)
            self.leaders = self.leaders_with(node)
            if self.leaders[0] is node:
                self.bests.append(node)

    def _end_expansion(self, expansion: Expansion, reason: str) -> None:
        expansion.reason = reason
        if expansion.nodes:
            expansion.status = "failed"
            self.tree.fail(expansion.id)
        else:
            expansion.status = "dropped"
            self.tree.cancel(expansion.id)

    def _end_execution(self, execution: Execution, event: e.ExecutionEnded) -> None:
        execution.end, execution.machine, execution.samples = self.seconds, event.machine, ()
        if event.start is not None and event.end is not None:
            duration = event.end - event.start
            execution.end = self._seconds_at(event.end, min(execution.start + duration, self.seconds))
            execution.start, execution.measured = max(0, execution.end - duration), True
            self._unclaimed.setdefault(execution.expansion, []).append(execution)

    def _end_running(self) -> None:
        for execution in self.running.values():
            execution.end = self.seconds
        self.running.clear()
        self._unclaimed.clear()
        self.slots = 0

    def _reflect(self, event: e.Reflected) -> None:
        if event.node is not None:
            self.reflections[event.node] = event
        for candidate in event.candidates:
            self.candidates[candidate.pool][event.key] = Lesson(
                id="", expansion=event.expansion, node=event.node, **dict(candidate)
            )

    def _review(self, event: e.Reviewed) -> None:
        candidates = self.candidates[event.pool]
        for key in event.kept:
            self._add_lesson(candidates.pop(key))
        for key in event.dropped:
            del candidates[key]
        self.duplicates += len(event.dropped)

    def _add_lesson(self, lesson: Lesson) -> None:
        pool = self.lessons[lesson.pool]
        pool.append(lesson.model_copy(update={"id": f"{lesson.pool[0].upper()}{len(pool) + 1}"}))
