"""What the loop itself asks of a model: exploring the data before the search, and reflecting during it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from mars_ray.operators.context import Authoring, Repair, Result
from mars_ray.problem.facts import TaskFacts
from mars_ray.prompts.reading import Text
from mars_ray.prompts.request import Attempt, Request
from mars_ray.search.lessons import Lesson
from mars_ray.solution.files import Files

Interval = tuple[float, float]  # 95%


@dataclass(frozen=True)
class Explore(Authoring):
    """Reply: a FILE block for explore.py, which prints an analysis of the training data."""

    role = "explore"
    rejected: Attempt | None = None


@dataclass(frozen=True)
class ListFamilies(Authoring):
    """Reply: FamilyList."""

    role = "families"
    web_search = True


class FamilyList(BaseModel, frozen=True):
    families: list[Text] = Field(min_length=1)  # each a name and one sentence, lightest first


@dataclass(frozen=True)
class Observing(Request):
    """A request that writes no code, and so gets a short system message."""

    system = "_observer"
    task: TaskFacts


@dataclass(frozen=True)
class ReadLog(Observing):
    """Reply: LogFindings."""

    role = "findings"
    result: Result
    log: str


class LogFindings(BaseModel, frozen=True):
    findings: Text


@dataclass(frozen=True)
class Comparison:
    """A new node against an older one."""

    old: Result
    diff: str  # from the old code to the new
    interval: Interval | None  # of the new score minus the old


@dataclass(frozen=True)
class LearnFromSolution(Observing):
    """Reply: SolutionLesson."""

    role = "solution_lesson"
    result: Result
    files: Files
    best: Comparison | None  # with the best node before it; None with memory.comparative=false
    parent: Comparison | None  # with the node that it improves, which may be that best
    held: Sequence[Lesson] = ()
    may_correct: bool = False
    has_account: bool = False  # its author has said what it measured, so little of the code is shown


class SolutionLesson(BaseModel, frozen=True):
    change: Text
    effect: Text
    rule: Text | None = None  # None where the result teaches nothing new
    corrects: str | None = None  # the id of a lesson that it shows to be wrong


@dataclass(frozen=True)
class LearnFromRepair(Observing):
    """Reply: DebugLesson."""

    role = "debug_lesson"
    repair: Repair
    held: Sequence[Lesson] = ()


class DebugLesson(BaseModel, frozen=True):
    cause: Text
    remedy: Text | None = None  # how to spot it, and what to do; None where the pool already says that


@dataclass(frozen=True)
class Review(Observing):
    """Reply: Verdict."""

    role = "review"
    held: list[Lesson]
    candidates: list[str]


class Verdict(BaseModel, frozen=True):
    keep: list[int]  # candidates that are new, numbered from 1
