"""What the model sees of the data when it reviews the guess or writes a scorer."""

from collections.abc import Collection

from mars_ray.problem.data.decide.structure import dataset_times, unseen_groups
from mars_ray.problem.data.describe import clip_lines, describe_table, listing
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.read.kinds import kinds_of
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.score.submission import SubmissionFormat

PREVIEW_CHARS, OTHERS_CHARS = 6000, 3000


def preview(found: Found, excluded: Collection[str], form: SubmissionFormat, horizon: int | None) -> str:
    dataset = found.dataset
    schema, train, test = dataset.schema, dataset.train, dataset.test
    lines = [
        "Files, with archives as folders:\n" + clip_lines(listing(kinds_of(dataset.files.names)), 1500),
        f"Labelled rows: {len(dataset.labelled):,}, from {train.name}. Test rows: {len(dataset.test_rows):,}.",
        f"Id: {schema.id_column!r}. Targets: {listed(schema.targets)}.",
        f"By the rules' choice of metric, each prediction would have to be {form.asked}.",
    ]
    if horizon and (blank := dataset.train_size - len(dataset.labelled)):
        lines.append(
            f"Rows with a blank label: {blank:,}. With a horizon these need no script: solutions get those at "
            "future times as the rows to predict, with the columns that are filled in them."
        )
    if sample := found.sample:
        first = [cells[0].as_py() for cells in sample.head.columns[:6]]
        lines.append(f"{sample.name} has the columns {listed(sample.columns)}, and starts {listed(first)}.")
    if schema.train_only:
        lines.append(f"Columns that the test rows lack: {listed(schema.train_only)}.")
    if schema.fold_column:
        lines.append("The data names its own validation rows, and they will be kept.")
    if test and (dated := [column for column in dataset_times(dataset)[:3] if column in test.fields]):
        lines += [f"Times in {test.name}:", describe_table(test, dated, 400)]
    if unseen := unseen_groups(dataset):
        lines.append(
            f"Columns whose values repeat in training but are new in the test rows: {listed(unseen)}."
        )
    lines += [f"Columns of {train.name}:", describe_table(train, schema.targets, 600)]
    rest = [column for column in train.columns if column not in (*schema.targets, *excluded)]
    lines.append(describe_table(train, rest, max(300, PREVIEW_CHARS - 50 - len("\n".join(lines)))))
    room = max(300, OTHERS_CHARS // max(1, len(found.others)) - 80)
    others = (
        f"{t.name}: {t.rows:,} rows\n{describe_table(t, [c for c in t.columns if c not in excluded], room)}"
        for t in found.others
    )
    return f"{clip_lines(lines, PREVIEW_CHARS)}\n{clip_lines(others, OTHERS_CHARS)}".strip()
