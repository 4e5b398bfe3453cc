"""What a model is asked while a task is prepared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from mars_ray.execution.machine import Machine
from mars_ray.problem.facts import Decisions
from mars_ray.prompts.request import Attempt, Request
from mars_ray.solution.files import Files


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


@dataclass(frozen=True)
class WriteScorer(Preparing):
    """Reply: a FILE block for score.py."""

    role = "scorer"
    decisions: Decisions
    machine: Machine
    rejected: Attempt | None = None  # the previous script, and why it was refused


@dataclass(frozen=True)
class WriteLayout(Preparing):
    """Reply: FILE blocks for layout.py and perhaps score.py, or UNCLEAR and what the user must mend."""

    role = "splitter"
    why: str  # the rules cannot read the data
    machine: Machine
    installable: Mapping[str, str]
    seconds: float
    metrics: Sequence[str]
    wishes: Sequence[str]  # the user's settings
    scorer: str | None  # the user's own
    previous: Files
    rejected: str | None  # why that was refused


def rules_text(is_tabular: bool) -> str:
    """Return what authors are told of how a solution runs."""
    train, test = "the training data", "the input to predict, `sample_submission.csv`, and no training data"
    if is_tabular:
        train = "`train.csv` and any side tables"
        test = "`test.csv`, `sample_submission.csv` and the side tables, but no `train.csv`"
    return (
        Template(Path(__file__).with_name("rules.txt").read_text("utf-8"))
        .substitute(train=train, test=test)
        .strip()
    )
