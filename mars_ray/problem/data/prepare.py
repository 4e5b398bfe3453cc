"""From a survey and its decisions to a task: the split, the views and the baseline."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError, ScriptRejected, UnknownLayout
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.copies import find_copies
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.decide.horizon import panel_of
from mars_ray.problem.data.decide.reconcile import built_in, reconcile
from mars_ray.problem.data.decide.targets import form_for
from mars_ray.problem.data.known import Known
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.layout.exclude import excluded_columns, without_columns
from mars_ray.problem.data.layout.ids import with_safe_ids
from mars_ray.problem.data.layout.series import Panel, with_future
from mars_ray.problem.data.layout.sides import with_sides
from mars_ray.problem.data.layout.timeline import without_lags
from mars_ray.problem.data.partition import Partition, sealing
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.saved import Manifest, SavedTask
from mars_ray.problem.data.score.scorer import ScorerFailed
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.split import choose_rows
from mars_ray.problem.data.survey import Survey
from mars_ray.problem.data.table_task import TableTask
from mars_ray.problem.data.views.contents import contents
from mars_ray.problem.facts import Decisions, Layout, Series, TaskFacts
from mars_ray.settings import TaskSettings


def settle(survey: Survey, proposed: Decisions) -> Decisions:
    """Apply the user's overrides and normalise names. ValueError where the proposal cannot work."""
    settings, guess = survey.settings, survey.guess
    if proposed == guess or proposed.needs_script:  # the survey has checked the first
        return proposed
    if "horizon" not in proposed.model_fields_set:
        proposed = proposed.model_copy(update={"horizon": guess.horizon})
    split = settings.split or ("time" if settings.horizon or proposed.horizon else proposed.split)
    if split != proposed.split:
        proposed = proposed.model_copy(update={"split": guess.split, "split_column": guess.split_column})
    return reconcile(settings, survey.found, survey.goal, proposed)


def needs_scorer(survey: Survey, decisions: Decisions) -> bool:
    return not survey.settings.scorer and not built_in(survey.settings, decisions)


def prepare(
    survey: Survey,
    decisions: Decisions,
    sandbox: Sandbox,
    scratch: Path,
    *,
    node_seconds: float,
    scorer: str | None = None,
    known: Known | None = None,
) -> TableTask:
    """Split the rows, save the dataset and measure the baseline.

    Raises ScriptRejected for the model's scorer, or UnknownLayout where the labels are not a valid submission.
    """
    settings, found = survey.settings, survey.found
    if settings.scorer:
        scorer = settings.scorer.read_text(encoding="utf-8", errors="replace")
    elif not needs_scorer(survey, decisions):
        scorer = None
    form = form_for(found, decisions, built_in(settings, decisions), survey.goal)
    excluded = excluded_columns(found, settings.exclude)
    copies = None if decisions.split_column else find_copies(found.dataset, excluded)
    is_known = known.among_rows(found.dataset, decisions.split, decisions.split_column) if known else None
    partition = choose_rows(settings, found.dataset, decisions, form, node_seconds, copies, is_known)
    tables = [table.name for table in (*found.sources.main.values(), *found.others)]
    found, panel = _completed(found, settings, decisions, excluded)
    dataset, files = found.dataset, found.dataset.files
    facts = _facts(survey.goal, dataset, decisions, form, partition, panel)
    notes, doubts = sealing(partition, settings, is_known)
    notes = [*found.notes, *_left_out(survey.found, bool(decisions.horizon)), *notes]
    manifest = Manifest(
        fingerprint=files.fingerprint(dataset.linked_files()),
        labels=dataset.digest(),
        tables={name: files.fingerprint([name]) for name in tables},
        facts=facts.model_copy(update={"notes": notes, "warnings": [*survey.warnings, *doubts]}),
        form=form,
        forward=partition.forward,
        sealed_folds=partition.sealed,
        by_fold=partition.count > 1 and form.ranks_rows,
        sample=_constant(found, form, partition),
        scorer=scorer,
    )
    dataset.save(data := scratch / "datasets" / uuid.uuid4().hex)
    task = TableTask(SavedTask(manifest, partition, data), dataset, sandbox, scratch)
    task.facts = task.facts.model_copy(
        update={"contents": contents(dataset, task.views[0], form, task.order)}
    )
    constant = [pa.repeat(value, len(task.validation.rows)) for value in manifest.sample.values()]
    try:
        task.measure_baseline(form.values(constant), bool(settings.scorer))
    except ScriptRejected as error:
        if form.kind == "other" and isinstance(error.__cause__, ScorerFailed) and error.__cause__.is_refusal:
            raise UnknownLayout(
                f"the labels are not in the submission's form ({error.__cause__.safe})"
            ) from None
        raise
    return task


def _completed(
    found: Found, settings: TaskSettings, decisions: Decisions, excluded: Sequence[str]
) -> tuple[Found, Panel | None]:
    """Add what follows from the decisions: a forecast's future rows, the side tables and safe ids."""
    dataset, panel, notes = found.dataset, None, list[str]()
    time = decisions.split_column if decisions.split == "time" else None
    if time in (dataset.schema.id_column, *dataset.schema.features):
        with suppress(ValueError):
            panel = panel_of(dataset, settings, time)
    if panel and {time, *panel.series}.intersection(excluded):
        if decisions.horizon:
            raise InputError("task.exclude: a forecast needs its columns of times and series")
        panel = None
    dataset, others = without_columns(dataset, found.others, excluded)
    if time and dataset.test:
        with suppress(ValueError):
            dataset, notes = without_lags(dataset, time)
    elif panel and decisions.horizon:
        dataset, notes = with_future(dataset, panel, decisions.horizon, others)
    elif panel:
        notes = ["No horizon is known, so no future rows are forecast. For those, set task.horizon."]
    dataset, withheld = with_sides(dataset, others, time)
    dataset, renamed = with_safe_ids(dataset, decisions.split_column)
    return replace(found, dataset=dataset, notes=[*found.notes, *notes, *withheld, *renamed]), panel


def _constant(found: Found, form: SubmissionFormat, partition: Partition) -> dict[str, str]:
    """Return the value that fills each output column of the sample submission."""
    cells = form.cells(form.constant(form.truth(found.dataset.answers)[partition.training(0)]))
    values = [column[0].as_py() for column in cells]
    if form.kind == "other" and (sample := found.sample):
        values = [sample.head[c][0].as_py() for c in sample.columns if c not in found.dataset.schema.keys]
    return dict(zip(form.outputs, values, strict=True))


def _facts(
    goal: str,
    dataset: Dataset,
    decisions: Decisions,
    form: SubmissionFormat,
    partition: Partition,
    panel: Panel | None,
) -> TaskFacts:
    held, total = int(partition.is_validation.sum()), len(dataset.labelled)
    rows = f"{held:,} of the {total:,} labelled rows" if held < total else f"all {total:,} labelled rows"
    combined = "averaged" if form.ranks_rows else "pooled"
    folds = f", {combined} over {partition.count} folds" if partition.count > 1 else ""
    measured = (
        f"Scored on {rows}, withheld from solutions{folds}: {partition.how}.{partition.sealed_sentence}"
    )
    if form.positive and (form.kind != "label" or not form.built_in or form.built_in.binary):
        measured += f" The positive class is {form.positive!r}."
    series = None
    if panel:
        calendar, horizon = panel.calendar, decisions.horizon
        first_fold = dataset.labelled[partition.folds == 0]
        window = pc.count_distinct(dataset.train.column(calendar.column).take(first_fold)).as_py()
        series = Series(
            time=calendar.column,
            columns=panel.series,
            time_format=calendar.form,
            horizon=horizon,
            window=window,
        )
        if horizon:
            times = calendar.following(horizon)
            span = f"{horizon:,} periods, from {times[0]} to {times[-1]}"
            each = f"each of the {panel.count:,} series of {listed(panel.series)}"
            measured += f" The answer is a forecast of {span}, for {each if panel.series else 'one series'}."
    layout = Layout(
        train="train.csv",
        test="test.csv",
        id_column=form.id_column,
        targets=dataset.schema.targets,
        outputs=form.outputs,
        prediction=form.kind,
        classes=form.classes,
        train_only=dataset.schema.train_only,
        train_rows=int(partition.training(0).sum()),
        test_rows=int((partition.folds == 0).sum()) + (0 if partition.forward else len(dataset.test_rows)),
        series=series,
        sides={name: side.joins for name, side in dataset.schema.sides.items()},
    )
    return TaskFacts(
        goal=goal,
        metric=decisions.metric,
        higher_is_better=decisions.higher_is_better,
        measured=measured,
        split=None if partition.is_supplied else decisions.split,
        split_column=None if partition.is_supplied else decisions.split_column,
        folds=partition.count,
        validation_rows=held,
        layout=layout,
        has_test=dataset.test is not None,
    )


def _left_out(found: Found, is_forecast: bool) -> list[str]:
    """Return notes on the rows and files that solutions do not get."""
    dataset, notes = found.dataset, []
    if unlabelled := dataset.train_size - len(dataset.labelled):
        what = "are not trained on, though they may describe the future" if is_forecast else "are left out"
        notes.append(f"Rows without a label {what}: {unlabelled:,}.")
    if unused := found.unused_files:
        notes.append(
            f"Solutions do not get files that could hold labels and belong to no row: {listed(unused, 5)}."
        )
    return notes
