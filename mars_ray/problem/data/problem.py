"""A prepared task as the search's problem: solutions predict withheld rows, and the engine scores them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mars_ray.execution.job import Job
from mars_ray.execution.runner import Fetch, Input, JobResult, JobSpec, Step
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.data.deploy.bundle import DEPLOY
from mars_ray.problem.data.deploy.export import Exporter, model_folders
from mars_ray.problem.data.explain.answer import explain, wanted_seconds
from mars_ray.problem.data.prompts import rules_text
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.score.withheld import SCORER_BATCHES, SCORERS
from mars_ray.problem.data.sealed import assess
from mars_ray.problem.data.steps import PREDICT, TRAIN, scripts_of
from mars_ray.problem.data.task import Task, View
from mars_ray.problem.data.views.view import PARTS
from mars_ray.problem.explanation import Explanation
from mars_ray.problem.facts import Assessment
from mars_ray.problem.limits import check_limits, limits, limits_rule
from mars_ray.problem.noise import Interval
from mars_ray.problem.protocol import Blend, Fits, Given, Invalid, Lag, Member, Purpose, Rules, RunJob, Scored
from mars_ray.problem.repository.problem import Assets, model_lists
from mars_ray.problem.repository.snapshot import Repository
from mars_ray.solution.files import Files
from mars_ray.threads import in_thread

SUBMISSION = "submission.csv"
RESERVED = ("input", SUBMISSION, "reproduce.py", "members", DEPLOY)  # the engine's own names in best/
CHEAP_SECONDS = 60  # a node that ran no longer is refitted for the sealed rows
START_SECONDS = 3  # the fixed cost of one run of predict.py, however few its rows
COSTS_RULE = (
    " Those are the seconds of one run of `predict.py`, imports included, and the megabytes in `model/`."
)
MODEL_RULE = (
    "\n- This task has no test rows, so the model is the answer: a solution without `predict.py` is refused."
)
ALONE_RULE = (
    "\n- New rows may come one at a time. `predict.py` is also run on a single row, or on the first group or time, "
    "and must predict those as it does among all."
)
ANGLES = (
    "the inputs: features, cleaning, encoding or augmentation",
    "the model's structure, capacity or regularisation",
    "the training and the output: loss, schedule, averaging of fits, calibration or thresholds",
)


@dataclass(frozen=True)
class ViewInput:
    """The input that gives a job a view as its input/ folder: all of it, or what one step sees."""

    view: View
    step: str | None

    def build(self, scratch: Path, fetch: Fetch) -> Callable[[Job], Job]:
        links = self.view.links(self.step, scratch, fetch)
        return lambda job: replace(job, links={**job.links, **links})


@contextmanager
def _checking_submission() -> Iterator[None]:
    """Turn BadSubmission into the protocol's Invalid."""
    try:
        yield
    except BadSubmission as error:
        raise Invalid(f"Its submission.csv was refused: {error}") from None


class DataProblem:
    is_noisy = False  # no score is repeated: the sealed rows correct for luck in the search

    def __init__(self, task: Task, repository: Repository | None, workspace: Workspace, folder: Path) -> None:
        """`repository` is the user's own solution, if they brought one. `folder` is the run's task folder."""
        self._task, self._scratch, self._settings = task, workspace.scratch, workspace.settings
        self.facts = task.facts.model_copy(update={"protected": repository.protected if repository else []})
        self._is_limited = bool(limits(self._settings.task))
        text = rules_text(is_tabular=task.facts.layout is not None)
        if self.facts.needs_model:
            text += MODEL_RULE
        if task.alone:
            text += ALONE_RULE
        if self._is_limited:
            text += f"\n-{limits_rule(self._settings.task)}{COSTS_RULE}"
        self.rules = Rules(
            text=text,
            contents_title="What input/ holds",
            command=TRAIN,
            script=TRAIN,
            locked=[*self.facts.protected, *(repository.assets if repository else ()), *RESERVED],
            model_lists=model_lists(repository),
            angles=ANGLES,
            entry_points=(TRAIN, PREDICT),
        )
        self.given = Given(repository.files, repository.patch_prefix) if repository else None
        self._exporter = Exporter(task, workspace, self.rules.model_lists)
        self._code: dict[str, Input] = {"repository": Assets(repository, folder)} if repository else {}
        views = [
            *task.views,
            task.ahead,
            task.alone,
            task.trial,
            task.full,
            *task.refit_views,
            *task.search_views,
            *(view for view, _ in task.explained_views),
        ]
        self.inputs: Mapping[str, Input] = self._code | {
            self._inputs(view, step)[-1]: ViewInput(view, step)
            for view in views
            if view
            for step in (None, *PARTS)
        }
        self._trained_rows = sum(view.train_size for view in task.views)
        self.rerun_factor = task.full.train_size / self._trained_rows

    def _inputs(self, view: View, step: str | None = None) -> list[str]:
        return [*self._code, f"{view.name}/{step}" if step else view.name]

    def _training_jobs(
        self, files: Files, seconds: float, view: View, ahead: View | None = None
    ) -> list[JobSpec]:
        """Return the jobs that train on a view and predict its rows, and also those of `ahead`."""
        job = JobSpec(files, ("python", TRAIN), seconds, protected=self.facts.protected, reserved=RESERVED)
        views = [view, *filter(None, [ahead])]
        if PREDICT not in scripts_of(files):
            return [replace(job, inputs=self._inputs(each), returns=SUBMISSION) for each in views]
        steps = [
            Step(("python", PREDICT), self._inputs(each, "test"), SUBMISSION, PREDICT, each is ahead)
            for each in views
        ]
        return [replace(job, inputs=self._inputs(view, "train"), then=steps)]

    def jobs(self, purpose: Purpose, files: Files, seconds: float) -> list[JobSpec]:
        task = self._task
        match purpose:
            case "solution" | "tuning":
                jobs = [job for view in task.views[:-1] for job in self._training_jobs(files, seconds, view)]
                last, *ahead = self._training_jobs(files, seconds, task.views[-1], task.ahead)
                if task.alone and last.then and purpose == "solution":
                    inputs, name = self._inputs(task.alone, "test"), f"{PREDICT}, given a few rows alone,"
                    alone = Step(("python", PREDICT), inputs, SUBMISSION, name, quiet=True)
                    last = replace(last, then=[*last.then, alone])
                # The last job's log is shown to authors, so that of the test rows goes first.
                return [*ahead, *(replace(job, keep=purpose == "solution") for job in (*jobs, last))]
            case "trial" if task.trial:
                return self._training_jobs(files, seconds, task.trial)
            case "check":
                return [
                    JobSpec(files, ("python", "check.py"), seconds, self._inputs(task.trial or task.views[0]))
                ]
            case "explore":  # it sees what solutions see, so no withheld label reaches a prompt through it
                return [JobSpec(files, ("python", "explore.py"), seconds, self._inputs(task.views[0]))]
            case "command":  # likewise
                inputs, protected = self._inputs(task.views[0]), self.facts.protected
                return [JobSpec(files, (), seconds, inputs, protected=protected)]
            case "rerun":
                return [replace(job, keep=True) for job in self._training_jobs(files, seconds, task.full)]
        return []

    def score(self, purpose: Purpose, results: Sequence[JobResult]) -> Scored | None:
        if purpose in ("check", "explore"):
            return None
        submissions = [each.returned for result in results for each in result.steps or [result]]
        if len(results) > len(self._task.views):
            submissions.append(submissions.pop(0))  # the test rows' job ran first
        with _checking_submission():
            if purpose == "trial" and self._task.trial:
                self._task.read(self._task.trial, submissions[0])
                return None
            if self._task.alone and purpose == "solution" and results[-1].steps:
                self._task.check_alone(*submissions[-2:])
                submissions.pop()
            is_scored = purpose in ("solution", "tuning")
            scored = self._task.score(submissions) if is_scored else Scored(0, submission=submissions[0])
        if not results[0].steps:
            if self._is_limited:
                raise Invalid(f"The task limits the model, so it needs two steps: {TRAIN} and {PREDICT}.")
            if self.facts.needs_model:
                raise Invalid(
                    f"There are no test rows, so it must leave a model, in two steps: {TRAIN} and {PREDICT}."
                )
            return scored
        numbers = {
            "predict_seconds": max(result.steps[0].seconds for result in results),
            "model_mb": max(result.model_bytes for result in results) / 1e6,
        }
        check_limits(self._settings.task, numbers)
        return replace(scored, numbers=numbers)

    def is_perfect(self, score: float) -> bool:
        return self._task.is_perfect(score)

    def interval(self, new: Path | bytes, old: Path) -> Interval | None:
        return self._task.interval(new, old)

    def lag(self, results: Mapping[int, JobResult], rival: Path) -> Lag | None:
        by_fold = {}
        for number, result in results.items():
            # Without predict.py, the first job is that of the test rows.
            fold = number - bool(self._task.ahead and not result.steps)
            by_fold[fold] = (result.steps or [result])[0].returned
        by_fold.pop(-1, None)
        try:
            return self._task.lag(by_fold, rival)
        except BadSubmission:
            return None  # scoring will say what is wrong

    def blend(self, predictions: Mapping[int, Path], fits: Fits, stage: Path) -> Blend | None:
        return self._task.blend(predictions, fits, stage / SUBMISSION)

    def merge(
        self,
        reruns: Mapping[int, Path],
        predictions: Mapping[int, Path],
        weights: Mapping[int, float],
        stage: Path,
    ) -> str | None:
        with _checking_submission():
            return self._task.finish(reruns, predictions, weights, stage / SUBMISSION)

    def _search_models(self, member: Member, is_rerun: bool) -> list[Path | None]:
        """Return the search's own models where those should predict the sealed rows, and otherwise none."""
        task = self._task
        is_costly = len(task.views) == 1 and not task.forward and member.seconds > CHEAP_SECONDS
        if not member.numbers or not member.trained.is_dir() or (task.is_supplied and len(task.views) > 1):
            return []
        if is_rerun and not is_costly:
            return []
        return model_folders(member.trained, task.predicts_apart or self._is_limited)

    def ending_seconds(self, member: Member) -> list[float]:
        task, reruns = self._task, self._settings.ending.rerun
        predicting = member.numbers.get("predict_seconds", 0)  # which more training rows do not lengthen
        apart = min(predicting, START_SECONDS) if task.ahead or task.alone else 0
        training = max(0, member.seconds - predicting * len(task.views) - apart)

        def refit(view: View) -> float:
            return training * view.train_size / self._trained_rows + predicting

        models = self._search_models(member, reruns)
        jobs = [predicting] * len(models) * len(task.refit_views) or list(map(refit, task.refit_views))
        if jobs:  # the intervals come after the last
            jobs[0] += self.facts.scorer_seconds * 3 * SCORER_BATCHES / SCORERS
        return [*jobs, refit(task.full)] if reruns else jobs

    async def assess(
        self, members: Sequence[Member], first: Member, is_rerun: bool, run: RunJob, slot_seconds: float
    ) -> Assessment | None:
        task, seconds = self._task, 2 * self._settings.budget.node_seconds
        views = task.search_views if self._task.forward and not is_rerun else task.refit_views
        if not views:
            return None

        async def predict(member: Member, view: View) -> list[bytes]:
            job = JobSpec(
                member.files, ("python", PREDICT), seconds, self._inputs(view, "test"), returns=SUBMISSION
            )
            jobs = [replace(job, model=model) for model in self._search_models(member, is_rerun)]
            results = await asyncio.gather(
                *map(run, jobs or self._training_jobs(member.files, seconds, view))
            )
            return [(result.steps or [result])[0].returned for result in results]

        submissions = await asyncio.gather(
            *(asyncio.gather(*(predict(m, view) for view in views)) for m in members)
        )
        is_own = views is task.search_views or all(self._search_models(each, is_rerun) for each in members)
        how = "as the search trained it" if is_own else "after a refit without them"
        weights = [member.weight for member in members]
        with _checking_submission():
            return await in_thread(assess, task, submissions, weights, members[0].predictions, how)

    def explaining_seconds(self, member: Member) -> float:
        return wanted_seconds(self._task, member)

    async def explain(self, members: Mapping[int, Member], run: RunJob, seconds: float) -> Explanation | None:
        return await explain(self._task, members, lambda view: self._inputs(view, "test"), run, seconds)

    def export(self, weights: Mapping[int, float], code: Mapping[int, Files], stage: Path) -> None:
        folders = {node: f"members/{node}" if len(weights) > 1 else "." for node in weights}
        members = {folders[node]: (float(weight), scripts_of(code[node])) for node, weight in weights.items()}
        (stage / "reproduce.py").write_text(self._task.final.reproducer(members), "utf-8")
        (stage / "input").symlink_to("../input")
        if all(PREDICT in scripts for _, scripts in members.values()):
            answer = [(folders[node], weight, code[node]) for node, weight in weights.items()]
            self._exporter.export(answer, self._task.predicts_apart or self._is_limited, stage)

    def export_inputs(self, destination: Path) -> None:
        self._task.full.export(destination, self._scratch)
