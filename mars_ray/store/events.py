"""The journal's lines. docs/run-folder.md describes the format; later releases must still read it."""

import secrets
import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from mars_ray.errors import StopReason
from mars_ray.execution.machine import Machine
from mars_ray.problem.explanation import Explanation
from mars_ray.problem.facts import Assessment, TaskFacts
from mars_ray.problem.protocol import Purpose
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.settings import BudgetSettings

FORMAT = 2
# These stand in for an operator where no author wrote a node.
GIVEN = "given"  # the user's own code, unchanged
TUNE = "tune"  # a tuning trial that gained
CARRIED = "carried"  # a leader of the run that this one starts from


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Node(Record):
    """One executed solution."""

    id: int = 0  # from 1; the tree actor fills this in, and the commit
    commit: str = ""
    expansion: int
    parents: list[int] = []  # nodes
    action: str  # the operator that wrote it
    plan: str  # the idea, the change or the diagnosis
    cited: list[str] = []
    fingerprint: str
    score: float | None  # None unless it is valid
    # Each score, where it was run again to confirm the first. `score` is then the mean of the rest.
    runs: list[float] = []
    numbers: dict[str, float] = {}  # what else was measured
    label: str | None = None  # the name under which the user's command prints the score
    problem: str | None = None  # why it has no score
    pruned: bool = False  # it was stopped early, so it is not debugged
    seconds: float  # of all its jobs
    exec_start: float
    exec_end: float
    machine: str = ""
    gpu_ids: list[str] = []
    repairs: int = 0  # made in its chain so far, those of the check script included
    writing_seconds: float = 0  # since the chain's previous node: away from a slot, and in one
    slot_seconds: float = 0
    scoring_seconds: float = 0  # that the driver took to read, score and store what it produced

    @property
    def parent(self) -> int | None:
        """The first parent: the one that its diff is against."""
        return self.parents[0] if self.parents else None

    @property
    def status(self) -> Literal["valid", "buggy", "pruned"]:
        if self.pruned:
            return "pruned"
        return "buggy" if self.score is None else "valid"


class Event(Record):
    # A call to a restarted actor can arrive twice; the key makes the second arrival harmless.
    key: str = Field(default_factory=lambda: secrets.token_hex(6))
    # The tree actor sets both as it records the event. A jump of the wall clock moves only the first.
    time: float = Field(default_factory=time.time)
    elapsed: float = 0  # the seconds of budget.time used so far


class Started(Event):
    event: Literal["started"] = "started"
    format: int = FORMAT
    settings: dict[str, Any]


class Resumed(Event):
    event: Literal["resumed"] = "resumed"
    budget: BudgetSettings
    settings: dict[str, Any] = {}  # any other sections that it changed, whole


class Hinted(Event):
    """The user's advice. Hints are numbered from 1, in the journal's order."""

    event: Literal["hinted"] = "hinted"
    text: str
    description: str | None = None  # where the hint is an edit of the task's description, the new text


class Inherited(Event):
    """What the run takes from the one that it starts from."""

    event: Literal["inherited"] = "inherited"
    run: str
    nodes: list[int]  # by their ids there
    lessons: list[Lesson]


class Tick(Event):
    """A heartbeat. It records the time used, so that a kill loses little of that count."""

    event: Literal["tick"] = "tick"


class Notice(Event):
    event: Literal["notice"] = "notice"
    text: str


class SlotsChanged(Event):
    event: Literal["slots"] = "slots"
    slots: int


class Prepared(Event):
    event: Literal["prepared"] = "prepared"
    task: TaskFacts
    machine: Machine


class Explored(Event):
    event: Literal["explored"] = "explored"
    analysis: str
    families: list[str]


class ExpansionStarted(Event):
    event: Literal["expansion_started"] = "expansion_started"
    expansion: int
    operator: str
    parents: list[int] = []  # expansions. The first carries back-propagation; with none, the root does.
    dead_end: int | None = None
    hint: int | None = None  # that opened it
    carried: int | None = None  # the node of the earlier run that it measures again


class Planned(Event):
    """What an expansion sets out to do, for its siblings to see."""

    event: Literal["planned"] = "planned"
    expansion: int
    plan: str = ""
    theme: str | None = None  # a draft's family, or an improvement's angle


class NodeAdded(Event):
    """A solution has been executed. A valid or pruned node also ends its expansion."""

    event: Literal["node"] = "node"
    node: Node


class ExpansionEnded(Event):
    """An expansion ended with no valid node: a failed chain if it made any node, and otherwise forgotten."""

    event: Literal["expansion_ended"] = "expansion_ended"
    expansion: int
    reason: str


class ExecutionStarted(Event):
    event: Literal["execution_started"] = "execution_started"
    purpose: Purpose
    expansion: int | None
    slot: int


class Progressed(Event):
    event: Literal["progress"] = "progress"
    execution: str  # the key of its start
    line: str  # the last that it printed


class ExecutionEnded(Event):
    event: Literal["execution_ended"] = "execution_ended"
    execution: str  # the key of its start
    start: float | None = None  # of the process itself; None where it was cancelled or lost
    end: float | None = None
    machine: str = ""


class CallStarted(Event):
    event: Literal["call_started"] = "call_started"
    role: str
    model: str
    expansion: int | None = None
    stable_characters: int
    characters: int
    # The estimate that stands if no answer is ever recorded.
    usd: float
    tokens: int  # toward budget.tokens


class CallEnded(Event):
    event: Literal["call_ended"] = "call_ended"
    call: str  # the key of its start
    outcome: Literal["accepted", "rejected", "fault", "cut_off"]  # cut off: charged at an estimate
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    tokens: int = 0  # toward budget.tokens


class Candidate(Record):
    """A lesson that awaits the duplicate review."""

    pool: Pool
    text: str
    corrects: str | None = None


class Reflected(Event):
    event: Literal["reflected"] = "reflected"
    expansion: int
    node: int | None
    findings: str = ""
    interval: tuple[float, float] | None = None  # of its score minus the previous best's
    parent_interval: tuple[float, float] | None = None  # of its score minus that of the node that it improves
    candidates: list[Candidate] = []


class Reviewed(Event):
    """The duplicate review's verdict on candidate lessons.

    They are named by the key of their `reflected` line, which has at most one for each pool.
    """

    event: Literal["reviewed"] = "reviewed"
    pool: Pool
    kept: list[str]
    dropped: list[str]


class Tuned(Event):
    """A tuning trial: a node's code, run with other values for its constants."""

    event: Literal["tuned"] = "tuned"
    node: int
    code: str  # the fingerprint of all but those constants
    values: dict[str, int | float]  # by `file:name`
    score: float | None  # None where it failed, and an estimate where it was dropped between folds


class Answered(Event):
    """The answer that best/ holds from now on."""

    event: Literal["answered"] = "answered"
    source: Literal["search", "rerun", "blend", "blend_rerun"]
    weights: dict[int, float]  # by node, the best first
    score: float  # on the validation rows, before any rerun
    rerun: bool = False  # whether its trained files come from all the labelled data
    doubt: str | None = None  # a warning about that rerun
    # Of a blend that half of the validation rows chose, and of the best node, on the other rows.
    blend_score: float | None = None
    blend_rival_score: float | None = None


class Assessed(Event):
    """The final score of an answer. It never chooses between answers."""

    event: Literal["assessed"] = "assessed"
    weights: dict[int, float]
    rerun: bool
    assessment: Assessment


class Explained(Event):
    """What drives an answer's predictions, and where it errs."""

    event: Literal["explained"] = "explained"
    weights: dict[int, float]
    explanation: Explanation


class Stopped(Event):
    event: Literal["stopped"] = "stopped"
    reason: StopReason
    detail: str = ""


AnyEvent = (
    Started | Resumed | Hinted | Inherited | Tick | Notice | SlotsChanged | Prepared | Explored
    | ExpansionStarted | Planned | NodeAdded | ExpansionEnded | ExecutionStarted | Progressed | ExecutionEnded
    | CallStarted | CallEnded | Reflected | Reviewed | Tuned | Answered | Assessed | Explained | Stopped
)  # fmt: skip
EVENTS: TypeAdapter[AnyEvent] = TypeAdapter(Annotated[AnyEvent, Field(discriminator="event")])
