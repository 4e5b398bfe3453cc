"""The problem protocol: which jobs measure a solution, what they scored, and what the final answer is."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from mars_ray.execution.job import Machine
from mars_ray.execution.runner import Input, JobResult, JobSpec
from mars_ray.problem.facts import TaskFacts
from mars_ray.prompts.request import Ask
from mars_ray.solution.files import Files

# solution: to be scored. check and explore: run check.py or explore.py. trial: briefly, on a sample.
# rerun: once more for the answer, on all the labelled data.
Purpose = Literal["solution", "check", "trial", "explore", "rerun"]


class Invalid(Exception):
    """What a job produced cannot be scored. The message is for its author, so it holds no label."""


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


@dataclass(frozen=True)
class Blend:
    weights: dict[int, float]
    score: float  # on all the validation rows, as a node's is
    held_out_score: float  # on the rows that did not choose the weights
    rival_score: float  # of the best node, on those same rows


class Problem(Protocol):
    """Nothing changes once it is prepared, so any thread may call it."""

    facts: TaskFacts
    rules: Rules
    given: Given | None
    inputs: Mapping[str, Input]  # by the names that jobs use
    rerun_factor: float  # how many times a node's run time its rerun takes; 0 where there is no rerun

    def jobs(self, purpose: Purpose, files: Files, seconds: float) -> list[JobSpec]:
        """Return the jobs that serve a purpose, each limited to `seconds`: one for each fold, or none."""

    def score(self, purpose: Purpose, results: Sequence[JobResult]) -> Scored | None:
        """Judge jobs that all ended well, or raise Invalid. Only a solution's jobs have a score."""

    def is_perfect(self, score: float) -> bool:
        """Whether nothing can beat this score."""

    def interval(self, new: Path, old: Path) -> tuple[float, float] | None:
        """Return the 95% interval of one node's score minus another's, from their predictions."""

    def blend(self, predictions: Mapping[int, Path], stage: Path) -> Blend | None:
        """Return a blend that beats the first of these nodes, if any does, and put its submission in `stage`."""

    def merge(
        self, reruns: Mapping[int, Path], weights: Mapping[int, float], reference: Path, stage: Path
    ) -> None:
        """Put the submission of these reruns' folders in `stage`. Raises Invalid if it is unlike `reference`."""

    def export(self, weights: Mapping[int, float], stage: Path) -> None:
        """Add what it takes to run an answer again to `stage`, which holds its code and will be best/."""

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

    async def prepare(
        self, folder: Path, machine: Machine, ask: Ask, notice: Callable[[str], Awaitable[None]]
    ) -> Problem:
        """Settle how solutions are measured, and save every decision in the task folder."""
