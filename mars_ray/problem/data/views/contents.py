"""What the model is told of a view when it writes a solution."""

import numpy as np
import pyarrow as pa

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.describe import clip_lines, describe_columns, describe_table
from mars_ray.problem.data.layout.leaks import judged
from mars_ray.problem.data.read.cells import random_keys
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.views.order import RowOrder
from mars_ray.problem.data.views.view import TableView
from mars_ray.problem.data.views.write import file_names

CONTENTS_CHARS, SIDES_CHARS = 5000, 3000


def contents(dataset: Dataset, view: TableView, form: SubmissionFormat, order: RowOrder) -> str:
    """Describe a view. Labels, and columns that the test rows lack, come from its training rows alone."""
    schema, rows = dataset.schema, view.train_rows
    lines = [
        f"input/train.csv: {len(rows):,} rows. The id is {schema.id_column!r}. Targets: {listed(schema.targets)}.",
        f"input/test.csv: {len(view.test_rows):,} rows, with the same columns except "
        f"{listed([*schema.targets, *schema.train_only], 20)}. {order.sentence}",
        f"input/sample_submission.csv: the rows of test.csv in the same order, with {schema.id_column!r} and "
        f"{listed(form.outputs)}. Each cell after the id is {form.asked}.",
        "These clean UTF-8 tables replace any files that the task's description names. Row counts differ "
        "between runs. Read ids as text.",
    ]
    if schema.shuffle_ids:
        lines[-1] += " An id says nothing about its row's label."
    for name, paths in dataset.paths.items():
        kind = "folder" if paths[rows[0]] in dataset.folders else "file"
        lines.append(
            f"Column {name!r} holds the path of each row's {kind} under input/ (in train/ or test/)."
        )
    if schema.shared:
        lines.append(f"input/ also holds {listed(list(schema.shared.values()), 8)}.")
    # A random sample of the training rows. Another fold withholds these labels.
    some = rows[np.argsort(random_keys(len(rows), 0))[judged(len(rows))]]
    own = {name: labels.take(some) for name, labels in dataset.targets.items()}
    own |= {name: dataset.train.column(name).take(some) for name in schema.train_only[:20]}
    own[schema.id_column] = ids = dataset.ids.take(some)
    own |= {name: pa.array(file_names(dataset, name, "train", some[:9], ids[:9])) for name in dataset.paths}
    text = f"{clip_lines(lines, CONTENTS_CHARS // 2)}\nColumns of train.csv:\n{describe_columns(own, 900)}\n"
    text += "Its features, over all the labelled rows, of which train.csv has a part:\n"
    text += describe_table(dataset.train, schema.features, CONTENTS_CHARS - len(text))
    sides = []
    for name, table in dataset.sides.items():
        side = schema.sides[name]
        about = f"input/{name}: {table.rows:,} rows."
        if joins := [f"{ours!r} to {theirs!r}" for ours, theirs in side.joins.items()]:
            about += f" It joins to the rows by {' and '.join(joins[:5])}."
        if side.time:
            about += f" Its rows end where {side.time!r} would for real test rows."
        if side.owner:
            about += " Each step gets the part that is about its own rows."
        columns = describe_table(table, table.columns, max(300, SIDES_CHARS // len(dataset.sides) - 150))
        sides.append(f"{about}\n{columns}")
    return "\n".join([text.strip(), clip_lines(sides, SIDES_CHARS)]).strip()
