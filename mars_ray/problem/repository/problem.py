"""A repository that its own command scores."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from mars_ray.execution.hub import MODEL_LISTS
from mars_ray.execution.job import Job
from mars_ray.execution.machine import Machine
from mars_ray.execution.runner import Fetch, Input, JobResult, JobSpec
from mars_ray.problem.cache import digest, once
from mars_ray.problem.explanation import Explanation
from mars_ray.problem.facts import Assessment, TaskFacts
from mars_ray.problem.limits import check_limits, limits_rule
from mars_ray.problem.noise import is_noisy, mean_interval
from mars_ray.problem.protocol import (
    Blend,
    Fits,
    Given,
    Invalid,
    Lag,
    Member,
    OverLimit,
    Problem,
    Purpose,
    Rules,
    RunJob,
    Scored,
)
from mars_ray.problem.repository.output import Reading, first_reading
from mars_ray.problem.repository.protection import is_within
from mars_ray.problem.repository.snapshot import ASSETS, READING, Repository
from mars_ray.prompts.request import Ask
from mars_ray.settings import TaskSettings
from mars_ray.solution.files import Files

# Fresh runs of the original and of the winner: those that the search leaves time for, and the most.
PLANNED_FINAL_RUNS, MAX_FINAL_RUNS = 5, 10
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

    rerun_factor, is_noisy = 0.0, True

    def __init__(self, settings: TaskSettings, repository: Repository, folder: Path) -> None:
        assert settings.evaluate and settings.higher_is_better is not None
        self._repository, self._folder, command = repository, folder, settings.evaluate
        self._settings = settings
        score = (
            f"the `{settings.metric}` that it prints" if settings.metric else "the last number that it prints"
        )
        scoring = [f"{name} in {path}" for path, own in repository.protected_names.items() for name in own]
        kept = ", ".join([*repository.protected, *scoring][:10])
        judges = [text for path, text in repository.files.items() if is_within(path, repository.protected)]
        key = digest(command, settings.metric, judges, repository.assets, settings.at_most, settings.at_least)
        self.facts = TaskFacts(
            validation_key=key,
            final_key=key,
            goal=settings.goal or f"Improve the score that `{command}` prints for this repository.",
            metric=settings.metric or "score",
            higher_is_better=settings.higher_is_better,
            measured=f"Scored by `{command}`: {score}.",
            notes=[
                f"Protected from edits: {kept or 'nothing'}. Name any other scoring code in task.protect."
            ],
            contents="\n".join(repository.assets[:100]),
            command=command,
            protected=repository.protected + repository.assets,
        )
        rules = Path(__file__).with_name("rules.txt").read_text("utf-8").strip()
        self.rules = Rules(
            text=rules.format(command=command, score=score) + limits_rule(settings),
            contents_title="Files that are not shown",
            command=command,
            script=None,
            locked=self.facts.protected,
            model_lists=model_lists(repository),
            angles=ANGLES,
            families=["a method that differs in kind from the present one"],
            locked_names=repository.protected_names,
        )
        self.given: Given | None = Given(repository.files, repository.patch_prefix)
        self.inputs: Mapping[str, Input] = {"repository": Assets(repository, folder)}

    def jobs(self, purpose: Purpose, files: Files, seconds: float) -> list[JobSpec]:
        if purpose not in ("solution", "tuning", "command", "repeat", "final"):
            return []
        command, protected = ("sh", "-c", self.rules.command), self._repository.protected
        keep = purpose == "solution"
        return [JobSpec(files, command, seconds, list(self.inputs), protected=protected, keep=keep)]

    def score(self, purpose: Purpose, results: Sequence[JobResult]) -> Scored:
        scored = self._read(results[0])
        check_limits(self._settings, scored.numbers)
        return scored

    def _read(self, result: JobResult) -> Scored:
        """Read the score from a job's output. The first output, that of the user's own code, settles where it is."""
        saved, stdout = self._folder / READING, result.outcome.stdout
        once(
            saved,
            lambda path: path.write_text(first_reading(self._settings, stdout).model_dump_json(), "utf-8"),
        )
        reading = Reading.model_validate_json(saved.read_bytes())
        score, numbers = reading.read(stdout)
        return Scored(score, numbers=numbers, label=reading.label or None)

    def is_perfect(self, score: float) -> bool:
        return False

    def interval(self, new: Path | bytes, old: Path) -> tuple[float, float] | None:
        return None

    def lag(self, results: Mapping[int, JobResult], rival: Path) -> Lag | None:
        return None

    def blend(self, predictions: Mapping[int, Path], fits: Fits, stage: Path) -> Blend | None:
        return None

    def merge(
        self,
        reruns: Mapping[int, Path],
        predictions: Mapping[int, Path],
        weights: Mapping[int, float],
        stage: Path,
    ) -> str | None:
        raise Invalid("A repository has no submission.")

    def ending_seconds(self, member: Member) -> list[float]:
        return [member.seconds] * 2 * PLANNED_FINAL_RUNS if is_noisy(member.runs) else []

    async def assess(
        self, members: Sequence[Member], first: Member, is_rerun: bool, run: RunJob, slot_seconds: float
    ) -> Assessment | None:
        """Score the winner and the original in fresh runs, by turns. Code that repeats its score is not run again."""
        rivals = [members[0]] if members[0].files == first.files else [members[0], first]
        noisy = [rival for rival in rivals if is_noisy(rival.runs) or len(rival.runs) < 2]
        affordable = slot_seconds / (1.5 * sum(rival.seconds for rival in noisy) + 1e-9)
        count = int(max(2, min(MAX_FINAL_RUNS, affordable)))
        breaches: list[OverLimit] = []

        async def score(rival: Member) -> float:
            if rival not in noisy:
                return rival.runs[0]
            scored = self._read(await run(self.jobs("final", rival.files, 4 * rival.seconds + 60)[0]))
            if rival is rivals[0]:
                try:
                    check_limits(self._settings, scored.numbers)
                except OverLimit as error:
                    breaches.append(error)
            return scored.score

        scores = await asyncio.gather(*(score(rival) for _ in range(count) for rival in rivals))
        new, old = scores[:: len(rivals)], scores[len(rivals) - 1 :: len(rivals)]
        command = f"`{self.rules.command}`"
        how = (
            f"The mean of {count} fresh runs of {command}." if noisy else f"{command} gave this score twice."
        )
        broken = f"The answer broke a limit in {len(breaches)} of {count} fresh runs."
        return Assessment(
            score=fmean(new),
            interval=mean_interval(new) if is_noisy(new) else (new[0], new[0]),
            method=f"{how} Any fixed cases that it scores also chose the winner, so new ones may do worse.",
            baseline=fmean(old),
            baseline_name="your repository",
            gain_interval=mean_interval(new, old) if rivals[1:] else (0, 0),
            broken_limit=f"{broken} {breaches[0]}" if breaches else None,
        )

    def explaining_seconds(self, member: Member) -> float:
        return 0

    async def explain(self, members: Mapping[int, Member], run: RunJob, seconds: float) -> Explanation | None:
        return None

    def export(self, weights: Mapping[int, float], code: Mapping[int, Files], stage: Path) -> None:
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
