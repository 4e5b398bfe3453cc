"""A prepared task as the search's problem: solutions predict withheld rows, and the engine scores them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mars_ray.execution.job import Job
from mars_ray.execution.runner import Fetch, Input, JobResult, JobSpec
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.data.task import BadSubmission, Task
from mars_ray.problem.data.views.view import View
from mars_ray.problem.protocol import Blend, Given, Invalid, Purpose, Rules, Scored
from mars_ray.problem.repository.problem import Assets, model_lists
from mars_ray.problem.repository.snapshot import Repository
from mars_ray.solution.files import Files

SUBMISSION = "submission.csv"
RESERVED = ("input", SUBMISSION, "reproduce.py", "members")  # the engine's own names in best/
MAIN = ("python", "main.py")
ANGLES = (
    "the inputs: features, cleaning, encoding or augmentation",
    "the model's structure, capacity or regularisation",
    "the training and the output: loss, schedule, averaging of fits, calibration or thresholds",
)


@dataclass(frozen=True)
class ViewInput:
    """The input that gives a job one view as its input/ folder."""

    view: View

    def build(self, scratch: Path, fetch: Fetch) -> Callable[[Job], Job]:
        folder = self.view.build(scratch, fetch)
        return lambda job: replace(job, links={**job.links, "input": folder})


class DataProblem:
    def __init__(self, task: Task, repository: Repository | None, workspace: Workspace, folder: Path) -> None:
        """`repository` is the user's own solution, if they brought one. `folder` is the run's task folder."""
        self._task, self._scratch = task, workspace.scratch
        self.facts = task.facts.model_copy(update={"protected": repository.protected if repository else []})
        self.rules = Rules(
            text=(Path(__file__).parent / "prompts/rules.txt").read_text("utf-8").strip(),
            contents_title="What input/ holds",
            command="main.py",
            script="main.py",
            locked=[*self.facts.protected, *(repository.assets if repository else ()), *RESERVED],
            model_lists=model_lists(repository),
            angles=ANGLES,
        )
        self.given = Given(repository.files, repository.patch_prefix) if repository else None
        self._code: dict[str, Input] = {"repository": Assets(repository, folder)} if repository else {}
        views = [*task.views, *filter(None, [task.trial]), task.full]
        self.inputs: Mapping[str, Input] = self._code | {view.name: ViewInput(view) for view in views}
        self.rerun_factor = len(task.full.train_rows) / sum(len(view.train_rows) for view in task.views)

    def jobs(self, purpose: Purpose, files: Files, seconds: float) -> list[JobSpec]:
        def on(view: View, command: tuple[str, ...] = MAIN) -> JobSpec:
            return JobSpec(files, command, seconds, [*self._code, view.name])

        task = self._task
        match purpose:
            case "solution":
                protected = self.facts.protected
                return [
                    replace(on(view), returns=SUBMISSION, protected=protected, keep=True, reserved=RESERVED)
                    for view in task.views
                ]
            case "trial":
                return [replace(on(task.trial), returns=SUBMISSION)] if task.trial else []
            case "check":
                return [on(task.trial or task.views[0], ("python", "check.py"))]
            case "explore":  # it sees what solutions see, so no withheld label reaches a prompt through it
                return [on(task.views[0], ("python", "explore.py"))]
            case "rerun":  # its submission is collected as a file: several may not fit in memory together
                reserved = [name for name in RESERVED if name != SUBMISSION]
                return [replace(on(task.full), keep=True, reserved=reserved)]

    def score(self, purpose: Purpose, results: Sequence[JobResult]) -> Scored | None:
        try:
            if purpose == "trial" and self._task.trial:
                self._task.check(self._task.trial, results[0].returned)
            return (
                self._task.score([result.returned for result in results]) if purpose == "solution" else None
            )
        except BadSubmission as error:
            raise Invalid(f"Its submission.csv was refused: {error}") from None

    def is_perfect(self, score: float) -> bool:
        return self._task.is_perfect(score)

    def interval(self, new: Path, old: Path) -> tuple[float, float] | None:
        return self._task.interval(new.read_bytes(), old.read_bytes())

    def blend(self, predictions: Mapping[int, Path], stage: Path) -> Blend | None:
        return self._task.blend(predictions, stage / SUBMISSION)

    def merge(
        self, reruns: Mapping[int, Path], weights: Mapping[int, float], reference: Path, stage: Path
    ) -> None:
        submissions = {node: folder / SUBMISSION for node, folder in reruns.items()}
        if missing := [node for node, path in submissions.items() if not path.is_file()]:
            raise Invalid(f"Node {missing[0]} ended without writing {SUBMISSION}.")
        merged = stage / ".merged.csv"  # a lone member's own submission has the final one's name
        try:
            self._task.finish(submissions, weights, reference, merged)
        except BadSubmission as error:
            raise Invalid(f"Its submission.csv was refused: {error}") from None
        for path in submissions.values():
            path.unlink()
        merged.rename(stage / SUBMISSION)

    def export(self, weights: Mapping[int, float], stage: Path) -> None:
        (stage / "reproduce.py").write_text(self._task.reproducer(weights), "utf-8")
        (stage / "input").symlink_to("../input")

    def export_inputs(self, destination: Path) -> None:
        self._task.full.export(destination, self._scratch)
