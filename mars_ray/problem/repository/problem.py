"""A repository that its own command scores."""

import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mars_ray.execution.hub import MODEL_LISTS
from mars_ray.execution.job import Job, Machine
from mars_ray.execution.runner import Fetch, Input, JobResult, JobSpec
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.protocol import Blend, Given, Invalid, Problem, Purpose, Rules, Scored
from mars_ray.problem.repository.snapshot import ASSETS, Repository
from mars_ray.prompts.request import Ask
from mars_ray.settings import TaskSettings
from mars_ray.solution.files import Files

NUMBER = re.compile(r"(?:[^\d:=]*[A-Za-z][\w@ ()-]*[:=]\s*)?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
ANGLES = (  # the code need not be machine learning
    "how the inputs are prepared or represented",
    "the present method's settings, or where it spends its time; add no new method",
)


@dataclass(frozen=True)
class Assets:
    """The input that adds a repository's other files to a job."""

    repository: Repository
    folder: Path  # the run's task folder

    def build(self, scratch: Path, fetch: Fetch) -> Callable[[Job], Job]:
        return partial(self.repository.add_to, assets=fetch(self.folder / ASSETS))


def model_lists(repository: Repository | None) -> Sequence[str]:
    """Return the files that may name Hugging Face models. A models.txt of the user's own does not."""
    is_taken = repository and MODEL_LISTS[0] in (*repository.files, *repository.assets)
    return MODEL_LISTS[1:] if is_taken else MODEL_LISTS


class RepositoryProblem:
    """Nothing is withheld here, so there are no predictions to compare or blend, and no rerun."""

    rerun_factor = 0.0

    def __init__(self, settings: TaskSettings, repository: Repository, folder: Path) -> None:
        assert settings.evaluate and settings.higher_is_better is not None
        self._repository, self._folder, command = repository, folder, settings.evaluate
        self.facts = TaskFacts(
            goal=settings.goal or f"Improve the score that `{command}` prints for this repository.",
            metric=settings.metric or "score",
            higher_is_better=settings.higher_is_better,
            measured=f"Scored by the last line that `{command}` prints.",
            contents="\n".join(repository.assets[:100]),
            command=command,
            protected=repository.protected + repository.assets,
        )
        self.rules = Rules(
            text=Path(__file__).with_name("rules.txt").read_text("utf-8").strip().format(command=command),
            contents_title="Files that are not shown",
            command=command,
            script=None,
            locked=self.facts.protected,
            model_lists=model_lists(repository),
            angles=ANGLES,
            families=["a method that differs in kind from the present one"],
        )
        self.given: Given | None = Given(repository.files, repository.patch_prefix)
        self.inputs: Mapping[str, Input] = {"repository": Assets(repository, folder)}

    def jobs(self, purpose: Purpose, files: Files, seconds: float) -> list[JobSpec]:
        if purpose != "solution":
            return []
        command, protected = ("sh", "-c", self.rules.command), self._repository.protected
        return [JobSpec(files, command, seconds, list(self.inputs), protected=protected, keep=True)]

    def score(self, purpose: Purpose, results: Sequence[JobResult]) -> Scored:
        """Read one number, alone or after a label such as `rmse:`. Any other line would leave us to guess."""
        line = results[0].outcome.last_line.strip()
        if len(line) <= 200 and (match := NUMBER.fullmatch(line)) and math.isfinite(score := float(match[1])):
            return Scored(score)
        raise Invalid(f"The last line that it printed is not one finite number: {line[:200]!r}")

    def is_perfect(self, score: float) -> bool:
        return False

    def interval(self, new: Path, old: Path) -> tuple[float, float] | None:
        return None

    def blend(self, predictions: Mapping[int, Path], stage: Path) -> Blend | None:
        return None

    def merge(
        self, reruns: Mapping[int, Path], weights: Mapping[int, float], reference: Path, stage: Path
    ) -> None:
        raise Invalid("A repository has no submission.")

    def export(self, weights: Mapping[int, float], stage: Path) -> None:
        self._repository.export(stage, self._folder / ASSETS, Path("..", self._folder.name, ASSETS))

    def export_inputs(self, destination: Path) -> None:
        """Write nothing: best/ reads the snapshot."""


@dataclass(frozen=True)
class RepositorySource:
    settings: TaskSettings
    repository: Repository
    paths: Sequence[Path] = ()  # other machines get the snapshot from the driver

    @property
    def summary(self) -> str:
        files, assets = len(self.repository.files), len(self.repository.assets)
        return f"`{self.settings.evaluate}` scores a repository of {files:,} text files and {assets:,} others"

    def snapshot(self, folder: Path) -> None:
        self.repository.save(folder)

    async def prepare(
        self, folder: Path, machine: Machine, ask: Ask, notice: Callable[[str], Awaitable[None]]
    ) -> Problem:
        return RepositoryProblem(self.settings, self.repository, folder)
