"""What follows from a layout script's plan: the submission's format, and what the user and authors are told."""

from collections.abc import Mapping, Sequence
from os.path import basename

import pyarrow as pa

from mars_ray.errors import ScriptRejected
from mars_ray.problem.data.deploy.bundle import Expected, TextTable
from mars_ray.problem.data.metrics import METRICS, find_metric
from mars_ray.problem.data.partition import Partition, sealing
from mars_ray.problem.data.read.archives import unpacked
from mars_ray.problem.data.read.cells import Array, are_distinct
from mars_ray.problem.data.read.codes import spelling_of
from mars_ray.problem.data.read.formats import separator_of
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.scripted.checks import Paths
from mars_ray.problem.data.scripted.parts import SAMPLE
from mars_ray.problem.data.scripted.plan import Plan, matching
from mars_ray.problem.data.scripted.preview import describe_files
from mars_ray.problem.data.scripted.records import first_rows
from mars_ray.problem.data.scripted.units import Units
from mars_ray.problem.facts import TaskFacts
from mars_ray.settings import TaskSettings

MAX_TABLES = 8  # in a folder whose tables new data must all have
# The others depend on which class is positive, or on the classes' order.
USABLE = [name for name, metric in METRICS.items() if not metric.binary and name != "quadratic_kappa"]
FITS = {
    "number": ("number", "probability"),
    "probability": ("probability", "probabilities"),
    "label": ("text",),
}
NOTES_CHARS = 1500


def form_of(plan: Plan, samples: Sequence[pa.RecordBatch], has_scorer: bool) -> SubmissionFormat:
    """Return the format of submissions like these. A column with no name is not predicted."""
    header = samples[0].schema.names
    for other in (sample.schema.names for sample in samples):
        if other != header:
            raise ScriptRejected(
                f"one {SAMPLE} has the columns {listed(header)}, and another {listed(other)}"
            )
    outputs = [name for name in header if name and name not in plan.keys]
    if not outputs or not set(plan.keys) <= set(header):
        raise ScriptRejected(f"KEYS must be some, but not all, of the sample's columns: {listed(header)}")
    metric = None if has_scorer else find_metric(plan.metric)
    is_one = not outputs[1:] or plan.prediction != "text" or plan.metric in ("accuracy", "exact_match")
    is_built_in = metric and metric.name in USABLE and plan.prediction in FITS[metric.needs] and is_one
    if not has_scorer and not is_built_in:
        raise ScriptRejected(
            f"{plan.metric} is not built in for PREDICTION={plan.prediction!r}: write score.py"
        )
    is_exclusive = plan.prediction == "probabilities"
    # The first key alone will do where it tells the rows apart, so that solutions need not repeat long texts.
    keys = plan.keys
    if len(keys) > 1 and all(are_distinct(each[keys[0]]) for each in samples):
        keys = keys[:1]
    return SubmissionFormat(
        kind="other" if plan.prediction == "text" else plan.prediction,
        id_column="|".join(keys) or "row number",
        keys=keys,
        outputs=outputs,
        classes=outputs if is_exclusive else [],
        exclusive=is_exclusive,
        metric=metric and metric.name,
    )


def facts_of(
    goal: str,
    settings: TaskSettings,
    plan: Plan,
    form: SubmissionFormat,
    units: Units,
    partition: Partition,
    paths: Mapping[str, Paths],
    unused: Sequence[str],
    is_shuffled: bool,
    known: Array | None,
) -> TaskFacts:
    about_sealing, warnings = sealing(partition, settings, known)
    told = " ".join(plan.notes.split())[:NOTES_CHARS]
    notes = [f"The model wrote a script for this layout, task/layout.py. It says: {told}"]
    if plan.shared:
        notes.append(f"Every view has the whole of {listed(plan.shared)}.")
    notes += [f"No view has {path!r} as it is: {why[:200]}" for path, why in list(plan.unlinked.items())[:20]]
    if unused:
        notes.append(f"Solutions do not get files that belong to no unit: {listed(unused, 5)}.")
    how = partition.how.replace("the target", "label").replace(" of 'group'", "").replace("'time'", "time")
    folds = f" over {partition.count} folds" if partition.count > 1 else ""
    measured = (
        f"Scored on {partition.is_validation.sum():,} of the {len(units.ids):,} labelled units, withheld from "
        f"solutions{folds}: {how}."
    )
    if partition.sealed:
        measured += f" Another {partition.is_sealed.sum():,} are sealed for the final score."
    given = "the rows follow the input's order."
    if plan.keys:
        order = " Its rows are in no order, so match predictions to it by those." if is_shuffled else ""
        given = f"the rows are named by {listed(form.id_columns)}.{order}"
    sections = {"main.py gets": "train-0", "predict.py gets": "test-0", "Both also get": "shared"}
    contents = [
        told,
        "Paths are as listed here, even where the task's description differs. Ids, file names and counts differ "
        f"between runs. In sample_submission.csv, {given} "
        f"Predict {listed(form.outputs)}: each {form.asked}.",
        *(
            f"{title}, in input/:\n{describe_files(paths[name], 1500 if name == 'shared' else 2400)}"
            for title, name in sections.items()
            if paths[name]
        ),
    ]
    return TaskFacts(
        goal=goal,
        metric=plan.metric,
        higher_is_better=plan.higher_is_better,
        measured=measured,
        contents="\n\n".join(contents),
        split=None if partition.is_supplied else units.kind_of_split(settings),
        folds=partition.count,
        has_test=bool(plan.test),
        notes=notes + about_sealing,
        warnings=warnings,
    )


def expected(plan: Plan, data: Paths, withheld: Paths, encoding: str) -> list[Expected]:
    """Describe what write_new reads. With no test data, that is like a withheld part."""
    tops = sorted({name.partition("/")[0] for name in withheld} - {SAMPLE})
    sources = dict.fromkeys(plan.test, data) if plan.test else dict.fromkeys(tops, withheld)
    sources |= dict.fromkeys(plan.shared, data)
    found = []
    for path, paths in sources.items():
        names, depths = matching(paths, [path]), []
        path = path.rstrip("/")
        if "*" not in path:
            # An archive's files may lie in a folder of its own name, or it may hold one table of that name.
            inner = f"{path}/{basename(unpacked(path))}"
            path = inner if matching(names, [inner]) == names else path
            depths = sorted({name.count("/") - path.count("/") for name in names})
        is_shared = matching(names, plan.shared) == names
        found.append(
            Expected(
                path=path,
                tables=_tables({name: paths[name] for name in names}, path, encoding),
                example=names[0],
                is_shared=is_shared,
                depths=depths,
            )
        )
    return found


def _tables(paths: Paths, top: str, encoding: str) -> dict[str, TextTable]:
    """Describe the text table at `top`, or those in it if each has its own columns, and so is no unit's file."""
    is_few = list(paths) == [top] or (1 < len(paths) <= MAX_TABLES and "*" not in top)
    if not is_few or not all(name.lower().endswith((".csv", ".tsv")) for name in paths):
        return {}
    found, headers = {}, set()
    for name, path in paths.items():
        if (rows := first_rows(path, name, encoding)) is None or tuple(rows.schema.names) in headers:
            return {}
        headers.add(tuple(rows.schema.names))
        spellings = zip(rows.schema.names, map(spelling_of, rows.columns), strict=True)
        codes = {column: spelling for column, spelling in spellings if spelling and spelling[0]}
        found[name] = TextTable(separator=separator_of(path, name, encoding), codes=codes)
    return found
