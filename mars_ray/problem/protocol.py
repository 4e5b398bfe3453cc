"""The problem protocol: which jobs measure a solution, what they scored, and what the final answer is."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from mars_ray.execution.machine import Machine
from mars_ray.execution.runner import Input, JobResult, JobSpec
from mars_ray.problem.explanation import Explanation
from mars_ray.problem.facts import Assessment, TaskFacts
from mars_ray.problem.noise import Interval
from mars_ray.prompts.request import Ask
from mars_ray.solution.files import Files

Purpose = Literal[
    "solution",  # to be scored
    "tuning",  # to be scored, with nothing kept
    "check",  # run check.py
    "trial",  # a brief run on a sample
    "explore",  # run explore.py
    "command",  # an author's own command, which replaces the job's
    "repeat",  # run again, to confirm a score
    "rerun",  # train on all the labelled data, for the answer
    "final",  # for the answer's assessment
    "explain",  # run predict.py on shuffled columns
]
RunJob = Callable[[JobSpec], Awaitable[JobResult]]  # runs it in a slot; raises Invalid if it fails
Notice = Callable[[str], Awaitable[None]]  # tells the user something
Fits = Callable[[Collection[int]], bool]  # whether these nodes may be shipped together


class Invalid(Exception):
    """What a job produced cannot be scored. The message is for its author, so it holds no label."""


class OverLimit(Invalid):
    """A solution works, but breaks task.at_most or task.at_least."""

    def __init__(self, message: str, numbers: Mapping[str, float]) -> None:
        super().__init__(message)
        self.numbers = numbers


@dataclass(frozen=True)
class Rules:
    """How solutions to a problem are written."""

    text: str  # for prompts: how a solution runs
    contents_title: str  # for prompts: the heading of TaskFacts.contents
    command: str  # what runs a solution, as its author knows it
    script: str | None  # the file that every solution must have
    locked: Sequence[str]  # files and folders that no edit may touch
    model_lists: Sequence[str]  # the files that name Hugging Face models; authors are told of the first
    angles: Sequence[str]  # where concurrent improvements of one node may each look
    families: Sequence[str] = ()  # the themes of drafts. With none, a model analyses the data and lists some.
    locked_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by file
    entry_points: Sequence[str] = ()  # the files that the engine runs, so that no other need name them


@dataclass(frozen=True)
class Given:
    """The user's own code, which is the first node."""

    files: Files
    patch_prefix: str  # what `git apply` expects before each path


@dataclass(frozen=True)
class Scored:
    score: float
    predictions: bytes | None = None  # kept for intervals and blends
    submission: bytes | None = None  # in the user's format
    numbers: Mapping[str, float] = field(default_factory=dict)  # what else was measured, by name
    label: str | None = None  # the score's own name, where the user's command gives it one


@dataclass(frozen=True)
class Member:
    """One of the nodes that an answer blends, or its only one."""

    files: Files
    weight: float
    seconds: float
    runs: Sequence[float]  # its scores in the search, where it ran more than once
    numbers: Mapping[str, float]
    predictions: Path
    trained: Path  # the folder of what it wrote in the search, which may have gone


@dataclass(frozen=True)
class Blend:
    weights: dict[int, float]
    score: float  # on all the validation rows, as a node's is
    held_out_score: float  # of a blend that half of the rows chose, on the others
    rival_score: float  # of the best node, on those same rows


@dataclass(frozen=True)
class Lag:
    """The scores of a solution and of its rival, on the folds that it has run."""

    score: float
    rival_score: float

    @property
    def difference(self) -> float:
        return self.score - self.rival_score


@dataclass(frozen=True)
class Predicted:
    """What a file of predictions for new data holds."""

    rows: int
    keys: Sequence[bool]  # for each column, whether it names the rows
    is_numeric: bool


class Problem(Protocol):
    """A prepared problem. It never changes, so any thread may call it."""

    facts: TaskFacts
    rules: Rules
    given: Given | None
    inputs: Mapping[str, Input]  # by the names that jobs use
    rerun_factor: float  # how many times a node's run time its rerun takes; 0 where there is no rerun
    is_noisy: bool  # whether one run of a solution may flatter it, so that a new best must be confirmed

    def jobs(self, purpose: Purpose, files: Files, seconds: float) -> list[JobSpec]:
        """Return the jobs that serve a purpose, each limited to `seconds`: one for each fold, or none."""

    def score(self, purpose: Purpose, results: Sequence[JobResult]) -> Scored | None:
        """Score jobs that all ended well, or raise Invalid. A rerun gives only a submission."""

    def is_perfect(self, score: float) -> bool:
        """Whether nothing can beat this score."""

    def interval(self, new: Path | bytes, old: Path) -> Interval | None:
        """Return the 95% interval of one node's score minus another's, from their predictions."""

    def lag(self, results: Mapping[int, JobResult], rival: Path) -> Lag | None:
        """Compare a solution's finished jobs, by number, with a rival's predictions. None unless clearly behind."""

    def blend(self, predictions: Mapping[int, Path], fits: Fits, stage: Path) -> Blend | None:
        """Return a blend of some of these nodes that beats the first, if any, and put its submission in `stage`."""

    def merge(
        self,
        reruns: Mapping[int, Path],
        predictions: Mapping[int, Path],
        weights: Mapping[int, float],
        stage: Path,
    ) -> str | None:
        """Merge these reruns' submissions into `stage`, and return any warning.

        Raises Invalid if they disagree with the nodes' predictions.
        """

    def ending_seconds(self, member: Member) -> list[float]:
        """Estimate the seconds of each job of a node's rerun and assessment. `member.files` may be empty."""

    async def assess(
        self, members: Sequence[Member], first: Member, is_rerun: bool, run: RunJob, slot_seconds: float
    ) -> Assessment | None:
        """Measure an answer afresh, or return None where nothing allows that. Raises Invalid.

        `first` is the run's first node. `is_rerun` says that the answer is trained on all the labelled data.
        """

    def explaining_seconds(self, member: Member) -> float:
        """Estimate the slot time that `explain` needs for a node. `member.files` may be empty."""

    async def explain(self, members: Mapping[int, Member], run: RunJob, seconds: float) -> Explanation | None:
        """Say where an answer errs and, with jobs that take at most `seconds`, what drives its predictions."""

    def export(self, weights: Mapping[int, float], code: Mapping[int, Files], stage: Path) -> None:
        """Add what it takes to use an answer to `stage`, which holds its code and will be best/."""

    def export_inputs(self, destination: Path) -> None:
        """Write what best/ reads, once for the run. It can take as long as copying the data."""


class Source(Protocol):
    """The user's inputs. They are read before Ray starts, so that a fault costs neither time nor money."""

    @property
    def paths(self) -> Sequence[Path]:
        """What every machine must be able to read."""

    @property
    def summary(self) -> str:
        """One line on how solutions will be measured, as far as is known without a model."""

    def snapshot(self, folder: Path) -> None:
        """Copy what the user might change during the run into the run's task folder."""

    async def prepare(self, folder: Path, machine: Machine, ask: Ask, notice: Notice) -> Problem:
        """Settle how solutions are measured, and save every decision in the task folder."""


def first_that_fit(count: int, fits: Fits) -> list[int]:
    """Greedily choose positions that can be shipped together, starting with 0."""
    members = [0]
    for index in range(1, count):
        if fits([*members, index]):
            members.append(index)
    return members
