"""Everything that the search asks of a model: one typed request per role, holding all that it may know."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mars_ray.execution.job import Machine
from mars_ray.llm.replies import ModulePlan
from mars_ray.problem.facts import Decisions, TaskFacts
from mars_ray.search.lessons import Lesson
from mars_ray.settings import Role
from mars_ray.solution.files import Files

Interval = tuple[float, float]  # 95%, by a paired bootstrap


@dataclass(frozen=True)
class Context:
    """The part of a prompt that stays the same for a whole run, and so can be cached."""

    task: TaskFacts
    machine: Machine
    threads: int
    memory: int
    gpus: float  # per execution
    seconds: float  # the limit on one run of main.py
    network: bool
    hub: bool
    analysis: str = ""  # what the exploration script printed


@dataclass(frozen=True)
class Attempt:
    """Something tried before, or being tried now."""

    plan: str
    outcome: str  # "scored 0.81, from 0.79", "failed" or "in progress"


@dataclass(frozen=True)
class Result:
    """A valid node, as prompts show it."""

    node: int
    plan: str
    score: float
    seconds: float  # of one run, as Context.seconds is; with folds, the node's own time is that of several
    findings: str = ""
    history: Sequence[Attempt] = ()  # its draft, and the latest steps before its own
    repairs: Sequence[str] = ()  # which may have changed the plan


@dataclass(frozen=True, kw_only=True)
class Request:
    role: ClassVar[Role]
    seed: int = 0  # differs between expansions, and between tries at one request


@dataclass(frozen=True)
class Decide(Request):
    """Reply: Decisions as JSON."""

    role = "decide"
    goal: str
    preview: str
    guess: Decisions
    metrics: list[str]
    layout_known: bool = True


@dataclass(frozen=True)
class WriteSplitter(Request):
    """Reply: a FILE block for split.py."""

    role: ClassVar[Role] = "splitter"
    goal: str
    preview: str
    decisions: Decisions
    machine: Machine
    contract: str
    rejected: Attempt | None = None  # the previous script, and why it was refused


@dataclass(frozen=True)
class WriteScorer(WriteSplitter):
    """Reply: a FILE block for score.py."""

    role = "scorer"


@dataclass(frozen=True)
class Explore(Request):
    """Reply: a FILE block for explore.py, which prints an analysis of the training data."""

    role = "explore"
    context: Context
    rejected: Attempt | None = None


@dataclass(frozen=True)
class ListFamilies(Request):
    """Reply: FamilyList."""

    role = "families"
    context: Context


@dataclass(frozen=True)
class ProposeIdea(Request):
    """Reply: prose, ending in a line such as `Lessons: S1, S4`."""

    role = "idea"
    context: Context
    family: str
    tried: list[Attempt]
    lessons: list[Lesson]
    baseline: bool  # the curriculum: a light baseline, or something new and heavier


@dataclass(frozen=True)
class Decompose(Request):
    """Reply: Decomposition."""

    role = "decompose"
    context: Context
    idea: str


@dataclass(frozen=True)
class WriteModule(Request):
    """Reply: a FILE block for module.path."""

    role = "module"
    context: Context
    idea: str
    modules: list[ModulePlan]
    module: ModulePlan
    files: Files
    lessons: list[Lesson]  # of the debug pool


@dataclass(frozen=True)
class WriteCheck(Request):
    """Reply: a FILE block for check.py."""

    role = "check"
    context: Context
    files: Files
    seconds: float


@dataclass(frozen=True)
class WriteMain(Request):
    """Reply: a FILE block for main.py. With no files, it is the whole solution."""

    role = "main"
    context: Context
    idea: str
    files: Files
    lessons: list[Lesson]  # of the debug pool


@dataclass(frozen=True)
class Improve(Request):
    """Reply: the plan in prose, a `Lessons:` line, then edit blocks."""

    role = "improve"
    context: Context
    files: Files
    parent: Result
    best_score: float
    siblings: list[Attempt]
    angle: str | None  # where to look, so that it differs from siblings whose plans are not written yet
    lessons: list[Lesson]
    log: str = ""  # the parent's, which stands in for findings that are not written yet
    elsewhere: Sequence[Attempt] = ()  # the best node's step, and the latest steps from other nodes
    noise: float | None = None  # the usual half-width of the interval of one change's effect


@dataclass(frozen=True)
class Debug(Request):
    """Reply: the diagnosis in prose, a `Lessons:` line, then edit blocks."""

    role = "debug"
    context: Context
    plan: str
    files: Files
    script: str  # what was run: main.py, check.py or the user's command
    problem: str
    log: str
    earlier: list[Attempt]  # the repairs of this chain so far
    lessons: list[Lesson]


@dataclass(frozen=True)
class ReadLog(Request):
    """Reply: LogFindings."""

    role = "findings"
    task: TaskFacts
    result: Result
    log: str


@dataclass(frozen=True)
class Comparison:
    """A new node against an older one."""

    old: Result
    diff: str  # from the old code to the new
    interval: Interval | None  # of the new score minus the old


@dataclass(frozen=True)
class LearnFromSolution(Request):
    """Reply: SolutionLesson."""

    role = "solution_lesson"
    task: TaskFacts
    result: Result
    files: Files
    best: Comparison | None  # with the best node before it; None with memory.comparative=false
    parent: Comparison | None  # with the node that it improves, which may be that best
    held: Sequence[Lesson] = ()


@dataclass(frozen=True)
class Repair:
    problem: str
    log: str
    diagnosis: str
    diff: str
    after: str | None  # the problem that remained, or None where the repair worked


@dataclass(frozen=True)
class LearnFromRepair(Request):
    """Reply: DebugLesson."""

    role = "debug_lesson"
    task: TaskFacts
    repair: Repair
    held: Sequence[Lesson] = ()


@dataclass(frozen=True)
class Review(Request):
    """Reply: Verdict."""

    role = "review"
    task: TaskFacts
    held: list[Lesson]
    candidates: list[str]
