"""The user's inputs, read before Ray starts, so that a fault in them costs neither time nor money."""

from dataclasses import dataclass
from pathlib import Path

from mars_ray.engine.worker import Site
from mars_ray.execution.sandbox import Sandbox
from mars_ray.llm.model import load_model
from mars_ray.problem.data.survey import Survey, survey
from mars_ray.problem.data.task import Task
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.repository.snapshot import Repository, snapshot
from mars_ray.redaction import Redactor
from mars_ray.settings import TaskSettings
from mars_ray.store.best import RESERVED
from mars_ray.store.folder import RunFolder, write_atomically


@dataclass
class Inputs:
    sandbox: Sandbox  # for splitter and scorer scripts, which run on the driver's machine
    repository: Repository | None = None
    survey: Survey | None = None  # until the task is prepared
    task: Task | None = None  # from then on

    def facts(self, settings: TaskSettings) -> TaskFacts:
        if self.task is None:
            assert self.repository is not None
            return self.repository.facts(settings)
        return self.task.facts.model_copy(
            update={"protected": self.repository.protected if self.repository else []}
        )

    def save(self, folder: RunFolder) -> None:
        folder.task.mkdir(exist_ok=True)
        if self.task:
            self.task.save(folder.task)
        if self.repository:
            write_atomically(_repository_file(folder), self.repository.model_dump_json().encode())


def read_inputs(site: Site) -> Inputs:
    settings = site.settings
    load_model(settings.llm)
    inputs = Inputs(site.open())
    if settings.task.repo:
        inputs.repository = snapshot(settings.task, RESERVED, Redactor(settings.llm.key_variable))
    if not settings.task.evaluate:
        inputs.survey = survey(settings.task, site.scratch)
    return inputs


def load_inputs(site: Site, folder: RunFolder) -> Inputs:
    """Those of a run that was prepared before."""
    load_model(site.settings.llm)
    inputs = Inputs(site.open())
    if site.settings.task.repo:
        inputs.repository = Repository.model_validate_json(_repository_file(folder).read_bytes())
    if not site.settings.task.evaluate:
        inputs.task = Task.load(folder.task, inputs.sandbox, site.scratch)
    return inputs


def _repository_file(folder: RunFolder) -> Path:
    return folder.task / "repository.json"
