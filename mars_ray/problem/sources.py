"""Opening the user's inputs: the one place that asks which kind of problem they make."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.execution.machine import Machine
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.data import migration as data_migration
from mars_ray.problem.data.deploy.sandboxed import predict_in_sandbox
from mars_ray.problem.data.known import Known
from mars_ray.problem.data.preparation import DataSource
from mars_ray.problem.data.problem import RESERVED, DataProblem
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.scripted.parts import SCRIPT
from mars_ray.problem.data.scripted.task import ScriptTask
from mars_ray.problem.data.survey import description, survey
from mars_ray.problem.data.table_task import TableTask
from mars_ray.problem.protocol import Notice, Predicted, Problem, Source
from mars_ray.problem.repository import migration as repository_migration
from mars_ray.problem.repository.problem import RepositoryProblem, RepositorySource
from mars_ray.problem.repository.snapshot import Repository, snapshot
from mars_ray.prompts.request import Ask
from mars_ray.redaction import Redactor


def read_source(workspace: Workspace) -> Source:
    """Read the inputs of a new run. Nothing is written outside the scratch folder."""
    task = workspace.settings.task
    if not task.data and not task.evaluate:
        raise InputError("Give task.data=DIR, or task.repo=DIR with task.evaluate, or try task=example.")
    sandbox, redact = workspace.open(), Redactor(workspace.settings.llm.key_variable)
    repository = snapshot(task, RESERVED, redact) if task.repo else None
    if repository and task.evaluate:
        return RepositorySource(task, repository)
    start_from = workspace.settings.start_from
    known = Known.of_run(start_from, workspace.scratch) if start_from else None
    return DataSource(survey(task, workspace.scratch), repository, workspace, sandbox, known)


def reopen_source(workspace: Workspace, folder: Path) -> Source:
    """Open the task folder of a run that was prepared before."""
    task, sandbox = workspace.settings.task, workspace.open()
    repository = Repository.load(folder) if task.repo else None
    if repository and task.evaluate:
        return _Prepared(RepositoryProblem(task, repository, folder), [])
    data = (ScriptTask if (folder / SCRIPT).exists() else TableTask).load(folder, sandbox, workspace.scratch)
    return _Prepared(DataProblem(data, repository, workspace, folder), data.data_paths, data.changed_tables())


def description_of(workspace: Workspace) -> str:
    """Return the description in the user's data as it is now, or nothing where the task's goal is not from there."""
    task = workspace.settings.task
    if task.goal or not task.data or not task.data.exists():
        return ""
    try:
        return description(DataFiles(task.data, workspace.scratch, encoding=task.encoding))
    except (InputError, OSError) as error:  # the run has its own copy, and must go on
        print(f"The task's description cannot be read now, so any edit of it is not taken up: {error}")
        return ""


def predict(workspace: Workspace, best: Path, data: Path, out: Path) -> Predicted:
    """Write an answer's predictions for new data. Only a task with data has a model to do that."""
    return predict_in_sandbox(workspace, best, data, out)


def migrate_source(workspace: Workspace) -> list[str]:
    """Bring the task folder of a format-1 run up to date. Returns notices for the user."""
    run = workspace.settings.run_dir
    data_migration.migrate(run, workspace.open(), workspace.scratch)
    return repository_migration.migrate(run)


@dataclass(frozen=True)
class _Prepared:
    """A source with nothing left to decide."""

    problem: Problem
    paths: Sequence[Path]
    changed: Sequence[str] = ()  # the user's tables that were edited since the run began

    @property
    def summary(self) -> str:
        return self.problem.facts.measured

    def snapshot(self, folder: Path) -> None:
        pass

    async def prepare(self, folder: Path, machine: Machine, ask: Ask, notice: Notice) -> Problem:
        if self.changed:
            await notice(
                f"The run goes on with its own copy of {', '.join(self.changed)}, which you have changed."
            )
        return self.problem
