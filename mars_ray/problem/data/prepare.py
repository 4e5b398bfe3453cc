"""From a survey and its decisions to a task: the split, the views and the baseline."""

from pathlib import Path

import numpy as np

from mars_ray.errors import InputError
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.decide.reconcile import built_in, reconcile
from mars_ray.problem.data.decide.targets import form_for
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.discover import discover
from mars_ray.problem.data.layout.recipe import UnknownLayout
from mars_ray.problem.data.layout.vetting import shared_files, vet
from mars_ray.problem.data.read.files import MADE, DataFiles
from mars_ray.problem.data.read.names import is_document, listed
from mars_ray.problem.data.saved import Manifest, SavedTask
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.scripts import ScorerFailed, ScriptRejected, run_splitter
from mars_ray.problem.data.split import Partition, choose_rows
from mars_ray.problem.data.survey import Survey
from mars_ray.problem.data.task import Task
from mars_ray.problem.data.views.arrange import must_renumber
from mars_ray.problem.data.views.contents import contents
from mars_ray.problem.facts import Decisions, Layout, TaskFacts
from mars_ray.settings import TaskSettings

AUTO_FOLDS = 5
FOLDS_BELOW_ROWS = 5000
FOLDS_FROM_SECONDS = 300


def settle(survey: Survey, proposed: Decisions) -> Decisions:
    """Apply the user's overrides and normalise names. ValueError where the proposal cannot work."""
    if proposed.positive_class is None:
        proposed = proposed.model_copy(update={"positive_class": survey.guess.positive_class})
    if survey.settings.split and survey.settings.split != proposed.split:
        proposed = proposed.model_copy(
            update={"split": survey.guess.split, "split_column": survey.guess.split_column}
        )
    return reconcile(survey.settings, survey.dataset, survey.goal, proposed)


def needs_scorer(survey: Survey, decisions: Decisions) -> bool:
    return not survey.settings.scorer and not built_in(survey.settings, decisions)


def prepare(
    survey: Survey,
    decisions: Decisions,
    sandbox: Sandbox,
    scratch: Path,
    *,
    node_seconds: float,
    splitter: str | None = None,
    scorer: str | None = None,
) -> Task:
    settings, dataset = survey.settings, survey.dataset
    if dataset is None:
        if splitter is None:
            raise ScriptRejected("splitter", "this layout needs one, and none was given")
        dataset, decisions = _from_splitter(survey, decisions, splitter, sandbox)
    if settings.scorer:
        scorer = settings.scorer.read_text(encoding="utf-8", errors="replace")
    elif not needs_scorer(survey, decisions):
        scorer = None
    elif not scorer:
        raise ScriptRejected("scorer", f"{decisions.metric} is not built in, and no scorer was given")

    form = form_for(dataset, decisions, built_in(settings, decisions), survey.goal)
    partition = choose_rows(settings, dataset, decisions, form, _folds(settings, dataset, node_seconds))
    manifest = Manifest(
        data=dataset.files.data,
        fingerprint=dataset.files.fingerprint(dataset.used_files()),
        labels=dataset.digest(),
        facts=_facts(survey.goal, dataset, decisions, form, partition),
        recipe=dataset.recipe,
        form=form,
        renumber=must_renumber(dataset, decisions.split_column),
        forward=partition.forward,
        sample=_constant(dataset, form, partition),
        scorer=scorer,
        splitter=splitter if dataset.files.made else None,
    )
    task = Task(SavedTask(manifest, partition, dataset.files.made), dataset, sandbox, scratch)
    measured = {
        "baseline": _baseline(task, settings, has_scorer=bool(scorer)),
        "contents": contents(dataset, task.views[0], form),
    }
    task.facts = manifest.facts.model_copy(update=measured)
    return task


def _from_splitter(
    survey: Survey, decisions: Decisions, source: str, sandbox: Sandbox
) -> tuple[Dataset, Decisions]:
    files = DataFiles(survey.files.data, survey.files.scratch, run_splitter(source, survey.files, sandbox))
    try:
        dataset = discover(files, survey.settings.target)
        dataset.amend(shared=shared_files(dataset))
        vet(dataset, survey.files)
        return dataset, reconcile(survey.settings, dataset, survey.goal, decisions)
    except (InputError, UnknownLayout, ValueError) as error:
        raise ScriptRejected("splitter", str(error).replace(f"{MADE}/", "out/")) from None


def _folds(settings: TaskSettings, dataset: Dataset, node_seconds: float) -> int:
    is_small = len(dataset.labelled) < FOLDS_BELOW_ROWS
    # Models of images or sound are never cheap, however few the rows.
    is_cheap = node_seconds >= FOLDS_FROM_SECONDS and not dataset.recipe.file_columns
    return settings.folds or (AUTO_FOLDS if is_small and is_cheap else 1)


def _constant(dataset: Dataset, form: SubmissionFormat, partition: Partition) -> dict[str, str]:
    cells = form.cells(form.constant(form.truth(dataset.answers())[partition.training(0)]))
    values = [column[0].as_py() for column in cells]
    if form.kind == "other" and (sample := dataset.sample):
        values = [sample.head[c][0].as_py() for c in sample.columns if c not in dataset.recipe.keys]
    return dict(zip(form.outputs, values, strict=True))


def _baseline(task: Task, settings: TaskSettings, has_scorer: bool) -> float | None:
    """Score a constant prediction. A scorer script is rejected unless the true answers beat that."""
    try:
        perfect, constant = task.extremes()
        if not has_scorer:
            return constant if np.isfinite(constant) else None
        if perfect > constant if task.facts.higher_is_better else perfect < constant:
            return constant
        better = "higher" if task.facts.higher_is_better else "lower"
        reason = (
            f"the true answers score {perfect:g} and a constant {constant:g}, but {better} should be better"
        )
    except ScorerFailed as error:
        reason = str(error)
    raise InputError(f"task.scorer: {reason}") if settings.scorer else ScriptRejected("scorer", reason)


def _facts(
    goal: str, dataset: Dataset, decisions: Decisions, form: SubmissionFormat, partition: Partition
) -> TaskFacts:
    held, total = int((partition.folds >= 0).sum()), len(dataset.labelled)
    rows = f"{held:,} of the {total:,} labelled rows" if held < total else f"all {total:,} labelled rows"
    folds = f", pooled over {partition.count} folds" if partition.count > 1 else ""
    layout = Layout(
        train="train.csv",
        test="test.csv",
        id_column=form.id_column,
        targets=dataset.recipe.targets,
        outputs=form.outputs,
        prediction=form.kind,
        classes=form.classes,
        train_rows=int(partition.training(0).sum()),
        test_rows=int((partition.folds == 0).sum()) + dataset.test_size,
    )
    return TaskFacts(
        goal=goal,
        metric=decisions.metric,
        higher_is_better=decisions.higher_is_better,
        measured=f"Scored on {rows}, withheld from solutions{folds}: {partition.how}.",
        split=None if partition.is_supplied else decisions.split,
        split_column=None if partition.is_supplied else decisions.split_column,
        folds=partition.count,
        validation_rows=held,
        layout=layout,
        has_test=dataset.test_size > 0,
        notes=_notes(dataset),
    )


def _notes(dataset: Dataset) -> list[str]:
    notes = []
    if unlabelled := dataset.train_size - len(dataset.labelled):
        notes.append(f"Rows without a label are left out: {unlabelled:,}.")
    used = set(dataset.used_files())
    unused = [name for name in dataset.files.names if name not in used and not is_document(name)]
    if unused and not dataset.files.made:
        notes.append(
            f"Solutions do not get files that could hold labels and belong to no row: {listed(unused, 5)}."
        )
    if dataset.recipe.row_numbers:
        notes.append(f"Columns that only number the rows are left out: {listed(dataset.recipe.row_numbers)}.")
    for side in dataset.recipe.sides.values():
        if side.withheld:
            notes.append(
                f"Solutions get {listed(side.sources)} without {listed(side.withheld)}, which could hold labels."
            )
    return notes
