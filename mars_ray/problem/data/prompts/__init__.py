"""What a model is asked while a task is prepared."""

from dataclasses import dataclass
from typing import ClassVar

from mars_ray.execution.job import Machine
from mars_ray.problem.facts import Decisions
from mars_ray.prompts.request import Attempt, Request


@dataclass(frozen=True)
class Preparing(Request):
    system = "_preparer"
    goal: str
    preview: str


@dataclass(frozen=True)
class Decide(Preparing):
    """Reply: Decisions as JSON."""

    role = "decide"
    guess: Decisions
    metrics: list[str]
    layout_known: bool = True


@dataclass(frozen=True)
class WriteSplitter(Preparing):
    """Reply: a FILE block for split.py."""

    role: ClassVar[str] = "splitter"
    decisions: Decisions
    machine: Machine
    contract: str
    rejected: Attempt | None = None  # the previous script, and why it was refused


@dataclass(frozen=True)
class WriteScorer(WriteSplitter):
    """Reply: a FILE block for score.py."""

    role = "scorer"
