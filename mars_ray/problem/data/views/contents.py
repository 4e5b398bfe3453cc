"""What the model is told of a view when it writes a solution."""

import numpy as np
import pyarrow as pa

from mars_ray.problem.data.describe import describe_columns, fit
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.read.cells import random_keys
from mars_ray.problem.data.read.files import MADE
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.views.view import View
from mars_ray.problem.data.views.write import file_names, view_columns

CONTENTS_CHARS = 4000


def contents(dataset: Dataset, view: View, form: SubmissionFormat) -> str:
    """Describes a view. Every example comes from its training rows."""
    recipe, rows = dataset.recipe, view.train_rows
    ids, test_ids = view.ids(dataset)
    columns, _ = view_columns(dataset)
    shown = rows[: max(1, int(np.searchsorted(rows, len(dataset.train.head))))]
    start, source = 0, dataset.train.head
    for source in dataset.train.batches():  # the first training row may lie past the first batch
        if start + len(source) > shown[0]:
            break
        start += len(source)
    shown = shown[shown < start + len(source)]
    cells = dict(zip(source.schema.names, source.take(shown - start).columns, strict=True))
    # Out of order, since another fold withholds these labels.
    mixed = shown[np.argsort(random_keys(len(shown), 0))]
    cells |= {name: labels.take(mixed) for name, labels in dataset.targets.items()}
    cells[recipe.id_column] = ids[: len(shown)]
    for name in recipe.file_columns:
        cells[name] = pa.array(file_names(dataset, name, "train", shown, ids[: len(shown)]))
    head = pa.record_batch(cells)
    lines = [
        f"input/train.csv: {len(rows):,} rows. The id is {recipe.id_column!r}. "
        f"Targets: {listed(recipe.targets)}.",
        f"input/test.csv: {len(test_ids):,} rows, with the same columns except "
        f"{listed([*recipe.targets, *dataset.train_only], 20)}.",
        f"input/sample_submission.csv: the rows of test.csv in the same order, with {recipe.id_column!r} and "
        f"{listed(form.outputs)}. Each cell after the id is {_asked(form)}.",
        "These clean UTF-8 tables replace any files that the task's description names. Row counts differ "
        "between runs. Read ids as text."
        + " Ids are arbitrary: they say nothing about a row."
        * view.renumber,
    ]
    for name in recipe.file_columns:
        kind = "folder" if dataset.paths[name][rows[0]] in dataset.index.folders else "file"
        lines.append(
            f"Column {name!r} holds the path of each row's {kind} under input/ (in train/ or test/)."
        )
    for name, side in recipe.sides.items():
        keys = [recipe.id_column] if side.by_id else [c for c in side.columns if c in dataset.features]
        lines.append(f"input/{name}: joins on {listed(keys)}, with the columns {listed(side.columns, 15)}.")
    if recipe.shared:
        names = [name.removeprefix(f"{MADE}/") for name in recipe.shared]
        lines.append(f"input/shared/ holds {listed(names, 8)}.")
    text = (
        fit(lines, CONTENTS_CHARS // 2)
        + f"\nColumns of train.csv, judged by its first {len(head):,} rows (others may hold more values):\n"
    )
    text += describe_columns(head, recipe.targets, 400) + "\n"
    return text + describe_columns(
        head, [c for c in columns if c not in recipe.targets], CONTENTS_CHARS - len(text)
    )


def _asked(form: SubmissionFormat) -> str:
    return {
        "number": "a number",
        "label": f"one of the classes {listed(form.classes, 20)}",
        "probability": f"the probability of class {listed(form.classes[-1:])}",
        "probabilities": "the probability of that column's class",
        "other": "text in the form of the target",
    }[form.kind]
