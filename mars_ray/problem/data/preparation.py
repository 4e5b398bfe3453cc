"""Preparing a task with a model's help: the metric, the split, and any scripts that they need."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mars_ray.errors import GaveUp, InputError
from mars_ray.execution.job import Machine
from mars_ray.execution.sandbox import Sandbox
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.data.metrics import METRICS
from mars_ray.problem.data.prepare import needs_scorer, prepare, settle
from mars_ray.problem.data.problem import DataProblem
from mars_ray.problem.data.prompts import Decide, WriteScorer, WriteSplitter
from mars_ray.problem.data.scripts import SCORER_CONTRACT, SPLITTER_CONTRACT, ScriptRejected
from mars_ray.problem.data.survey import Survey, unknown_layout
from mars_ray.problem.data.task import Task
from mars_ray.problem.facts import Decisions
from mars_ray.problem.protocol import Problem
from mars_ray.problem.repository.snapshot import Repository
from mars_ray.prompts import reading
from mars_ray.prompts.request import Ask, Attempt
from mars_ray.threads import in_thread

SCRIPT_TRIES = 4


@dataclass(frozen=True)
class DataSource:
    survey: Survey
    repository: Repository | None
    workspace: Workspace
    sandbox: Sandbox  # for splitter and scorer scripts, which run on the driver's machine

    @property
    def paths(self) -> Sequence[Path]:
        found = self.survey.found
        return [] if found and not found.dataset.has_files else [self.survey.files.data]

    @property
    def summary(self) -> str:
        guess = self.survey.guess
        column = f" on {guess.split_column}" if guess.split_column else ""
        column += f", forecasting {guess.horizon:,} periods" if guess.horizon else ""
        return f"{guess.metric} and a {guess.split} split{column}, before the model's review" + "".join(
            f"\n{text}" for text in self.survey.warnings
        )

    def snapshot(self, folder: Path) -> None:
        if self.repository:
            self.repository.save(folder)

    async def prepare(
        self, folder: Path, machine: Machine, ask: Ask, notice: Callable[[str], Awaitable[None]]
    ) -> Problem:
        for warning in self.survey.warnings:  # before the first call is paid for
            await notice(warning)
        survey, decisions = await _decide(self.survey, ask, notice)
        task = await _split(self, survey, decisions, ask, machine)
        await in_thread(task.save, folder)
        return DataProblem(task, self.repository, self.workspace, folder)


async def _decide(
    survey: Survey, ask: Ask, notice: Callable[[str], Awaitable[None]]
) -> tuple[Survey, Decisions]:
    """Have the model review the rules' reading of the task, unless the user has left nothing to decide."""
    settings, disputed = survey.settings, False
    knows_direction = settings.higher_is_better is not None or not needs_scorer(survey, survey.guess)
    if settings.metric and settings.split and knows_direction:
        return survey, survey.guess

    def read(reply: str) -> tuple[Survey, Decisions]:
        nonlocal disputed
        proposed, reviewed = reading.record(Decisions)(reply), survey
        disputed = disputed or proposed.metric != survey.guess.metric
        if proposed.misread and not settings.target:
            reviewed = unknown_layout(settings, survey.goal, survey.files, proposed.reason)
        return reviewed, settle(reviewed, proposed)

    request = Decide(survey.goal, survey.preview, survey.guess, list(METRICS), not survey.needs_splitter)
    try:
        return await ask(request, read)
    except GaveUp as error:
        if disputed and not settings.metric:  # a day's search on the wrong metric is worse than none
            raise InputError(
                f"The task's metric is in doubt: set task.metric or task.target. {error}"
            ) from None
        await notice(f"The metric and the split are chosen by rule alone. {error}")
        return survey, survey.guess


async def _split(
    source: DataSource, survey: Survey, decisions: Decisions, ask: Ask, machine: Machine
) -> Task:
    """Split the data. A splitter or scorer that the model must write is checked, and sent back if it fails."""
    sandbox, workspace = source.sandbox, source.workspace
    writers = {
        "splitter": (WriteSplitter, SPLITTER_CONTRACT, "split.py", survey.needs_splitter),
        "scorer": (WriteScorer, SCORER_CONTRACT, "score.py", needs_scorer(survey, decisions)),
    }
    scripts: dict[str, str] = {}

    async def write(role: str, reason: str | None) -> None:
        request, contract, path, _ = writers[role]
        if role == "scorer" and "splitter" in scripts:
            contract += f"\nThe answers come from this script:\n{scripts['splitter']}"
        rejected = Attempt(scripts.get(role, ""), reason) if reason else None
        asked = request(survey.goal, survey.preview, decisions, machine, contract, rejected)
        scripts[role] = await ask(asked, reading.script(path, machine))

    try:
        for role, (*_, needed) in writers.items():
            if needed:
                await write(role, None)
        for tries in range(1, SCRIPT_TRIES + 1):
            try:
                seconds = workspace.settings.budget.node_seconds
                return await in_thread(
                    prepare, survey, decisions, sandbox, workspace.scratch, node_seconds=seconds, **scripts
                )
            except ScriptRejected as rejected:
                if tries == SCRIPT_TRIES:
                    raise
                await write(rejected.role, rejected.reason)
    except (GaveUp, ScriptRejected) as error:
        raise InputError(
            f"The model could not set this task up: {error}\nGive task.metric or task.scorer, or lay the data "
            "out as train.csv, test.csv and sample_submission.csv."
        ) from None
    raise AssertionError("the last try returns or raises")
