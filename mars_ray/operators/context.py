"""What the author of a solution is told: of the run, and of the search so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mars_ray.execution.runner import Hardware
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.protocol import Rules
from mars_ray.prompts.request import Attempt, Request
from mars_ray.search.lessons import Lesson
from mars_ray.solution.files import Files


@dataclass(frozen=True)
class Context:
    """The part of a prompt that stays the same for a whole run, and so can be cached."""

    task: TaskFacts
    rules: Rules
    hardware: Hardware
    seconds: float  # the limit on one job
    network: bool
    hub: bool  # whether solutions may name Hugging Face models
    installable: Mapping[str, str] = field(default_factory=dict)  # names for requirements.txt, by field
    disk: int = 0  # the bytes that a job may write
    readable: Sequence[str] = ()  # execution.read
    variables: Sequence[str] = ()  # the names in execution.env
    command_seconds: float = 0  # the limit on one command of an author's; 0 where there are none
    blend: int = 1  # the most nodes that the ending may blend
    tunes: bool = False  # whether constants with ranges are tuned
    prunes: bool = False  # whether progress lines are acted on
    analysis: str = ""  # what the exploration script printed


@dataclass(frozen=True)
class Authoring(Request):
    """A request whose system message describes the task, the machine and the blocks that edit code."""

    system = "_context"
    context: Context


@dataclass(frozen=True)
class Result:
    """A valid node, as prompts show it."""

    node: int
    plan: str
    score: float
    seconds: float  # of one job, as Context.seconds is; with folds, the node's own time is that of several
    findings: str = ""
    history: Sequence[Attempt] = ()  # its draft, and the latest steps before its own
    repairs: Sequence[str] = ()  # which may have changed the plan


@dataclass(frozen=True)
class Parent:
    """A valid node that an operator starts from."""

    result: Result
    files: Files
    log: str


@dataclass(frozen=True)
class Digest:
    """Every attempt of the search: the best and the latest one by one, and the rest as counts."""

    attempts: Sequence[Attempt]
    more_valid: int
    more_failed: int


@dataclass(frozen=True)
class Brief:
    """The search so far, as it bears on one expansion. Its size is bounded."""

    parents: Sequence[Parent]
    best_score: float | None
    siblings: list[Attempt]
    elsewhere: list[Attempt]  # the best node's step, and the latest steps from other nodes
    noise: float | None  # the usual half-width of the interval of one change's effect
    lessons: list[Lesson]  # of the solution pool
    families: Sequence[str]
    wants_baseline: bool  # the curriculum: a light baseline, or something new and heavier
    unplanned: int  # older siblings whose plans are not written yet
    patience: float  # seconds that it may wait for one of those plans
    digest: Digest | None = None  # for authors that run commands
    common: Files = field(default_factory=dict)  # the last node that two parents both descend from
    hint: str | None = None  # the user's, where that opened the expansion


@dataclass(frozen=True)
class Failure:
    """Code that ran and failed."""

    files: Files
    problem: str
    log: str
    earlier: Sequence[Attempt] = ()  # the repairs that are already in the code


@dataclass(frozen=True)
class Repair:
    """A failure, and what was done about it."""

    problem: str
    log: str
    diagnosis: str
    diff: str
    after: str | None  # the problem that remained, or None where the repair worked
