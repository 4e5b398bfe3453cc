"""Preparing a task with a model's help: the metric, the split, and any scripts that they need."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mars_ray.errors import GaveUp, InputError, ScriptRejected, UnknownLayout
from mars_ray.execution.machine import Machine
from mars_ray.execution.sandbox import Sandbox
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.cache import digest
from mars_ray.problem.data.known import Known
from mars_ray.problem.data.metrics import METRICS
from mars_ray.problem.data.prepare import needs_scorer, prepare, settle
from mars_ray.problem.data.problem import DataProblem
from mars_ray.problem.data.prompts import Decide, WriteScorer
from mars_ray.problem.data.read.names import SUFFIX
from mars_ray.problem.data.scripted.writing import TRIES, write_layout
from mars_ray.problem.data.survey import Survey, Unknown
from mars_ray.problem.data.task import Task
from mars_ray.problem.facts import Decisions
from mars_ray.problem.protocol import Notice, Problem
from mars_ray.problem.repository.snapshot import Repository
from mars_ray.prompts import reading
from mars_ray.prompts.request import Ask, Attempt
from mars_ray.threads import in_thread

KEYED_TABLES = 20  # the most tables that go into TaskFacts.data_key


@dataclass(frozen=True)
class DataSource:
    survey: Survey | Unknown
    repository: Repository | None
    workspace: Workspace
    sandbox: Sandbox  # for layout scripts and scorers, which run on the driver's machine
    known: Known | None = None  # with start_from

    @property
    def paths(self) -> Sequence[Path]:
        seen = self.survey
        is_tables = isinstance(seen, Survey) and not (seen.found.dataset.has_files or seen.found.unused_files)
        return [] if is_tables else [seen.files.data]

    @property
    def summary(self) -> str:
        if isinstance(self.survey, Unknown):
            return f"as a script decides, which the model will write since {self.survey.why}"
        guess = self.survey.guess
        column = f" on {guess.split_column}" if guess.split_column else ""
        column += f", forecasting {guess.horizon:,} periods" if guess.horizon else ""
        lines = [f"{guess.metric} and a {guess.split} split{column}, before the model's review"]
        lines += self.survey.warnings
        if guess.needs_script:
            lines.append(f"Without a script, {self.survey.left_out}.")
        return "\n".join(lines)

    def snapshot(self, folder: Path) -> None:
        if self.repository:
            self.repository.save(folder)
        if self.known:
            self.known.save(folder)

    async def prepare(self, folder: Path, machine: Machine, ask: Ask, notice: Notice) -> Problem:
        seen, task = self.survey, None
        if isinstance(seen, Survey) and self.known and self.known.scripts:
            seen = Unknown(seen.settings, seen.goal, seen.files, "the earlier run had one")
        if isinstance(seen, Survey):
            try:
                task = await self._by_rule(seen, machine, ask, notice)
            except UnknownLayout as why:
                seen = Unknown(seen.settings, seen.goal, seen.files, str(why))
        if isinstance(seen, Unknown):
            budget = self.workspace.settings.budget.time
            task = await write_layout(seen, self.sandbox, budget, machine, ask, notice, self.known)
        assert task
        tables = list(filter(SUFFIX.search, seen.files.names))[:KEYED_TABLES]
        data_key = digest(await in_thread(seen.files.fingerprint, tables), len(seen.files.names))
        more = {"data_key": data_key, "needs_model": not (task.facts.has_test or self.repository)}
        task.facts = task.facts.model_copy(update=await in_thread(task.keys) | more)
        await in_thread(task.save, folder)
        return DataProblem(task, self.repository, self.workspace, folder)

    async def _by_rule(self, survey: Survey, machine: Machine, ask: Ask, notice: Notice) -> Task:
        """Prepare a built-in layout, with any scorer that it needs. Raises UnknownLayout if it takes a script."""
        for warning in survey.warnings:  # before the first call is paid for
            await notice(warning)
        if (decisions := await _decide(survey, ask, notice)).needs_script:
            raise UnknownLayout(survey.left_out if decisions == survey.guess else decisions.reason)
        scratch, seconds = self.workspace.scratch, self.workspace.settings.budget.node_seconds
        scorer = rejected = None
        for _ in range(TRIES):
            try:
                if needs_scorer(survey, decisions):
                    request = WriteScorer(survey.goal, survey.preview, decisions, machine, rejected)
                    scorer = await ask(request, reading.script("score.py", machine))
                return await in_thread(
                    prepare,
                    survey,
                    decisions,
                    self.sandbox,
                    scratch,
                    node_seconds=seconds,
                    scorer=scorer,
                    known=self.known,
                )
            except (ScriptRejected, GaveUp) as error:
                reason = str(error)
                rejected = Attempt(scorer or "", reason)
                if isinstance(error, GaveUp):
                    break
        raise InputError(f"The model could not write a scorer: {reason}\nGive task.metric or task.scorer.")


async def _decide(survey: Survey, ask: Ask, notice: Notice) -> Decisions:
    """Have the model review the rules' reading of the task, unless the user has left nothing to decide."""
    settings, guess, disputed = survey.settings, survey.guess, False
    knows_direction = settings.higher_is_better is not None or not needs_scorer(survey, guess)
    if settings.metric and settings.split and knows_direction and not guess.needs_script:
        return guess

    def read(reply: str) -> Decisions:
        nonlocal disputed
        proposed = reading.record(Decisions)(reply)
        disputed = disputed or proposed.metric != guess.metric
        return settle(survey, proposed)

    try:
        return await ask(Decide(survey.goal, survey.preview, guess, list(METRICS)), read)
    except GaveUp as error:
        if disputed and not settings.metric:  # a day's search on the wrong metric is worse than none
            raise InputError(
                f"The task's metric is in doubt: set task.metric or task.target. {error}"
            ) from None
        await notice(f"The metric and the split are chosen by rule alone. {error}")
        return guess
