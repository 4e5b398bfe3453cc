"""What the model sees of the data when it reviews the guess or writes a script."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from mars_ray.errors import InputError
from mars_ray.problem.data.decide.structure import time_columns, unseen_groups
from mars_ray.problem.data.describe import describe_columns, fit
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.read.cells import present
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.names import SUFFIX, is_document, listed
from mars_ray.problem.data.read.tables import open_table

PREVIEW_CHARS = 6000


def preview(dataset: Dataset) -> str:
    recipe, train, test = dataset.recipe, dataset.train, dataset.test
    lines = [
        fit(_listing(dataset.files), 1000),
        f"Labelled rows: {len(dataset.labelled):,}, from {train.name}. Test rows: {dataset.test_size:,}.",
        f"Id: {recipe.id_column!r}. Targets: {listed(recipe.targets)}.",
    ]
    if sample := dataset.sample:
        first = [cells[0].as_py() for cells in sample.head.columns[:6]]
        lines.append(f"{sample.name} has the columns {listed(sample.columns)}, and starts {listed(first)}.")
    if dataset.train_only:
        lines.append(f"Columns that the test rows lack: {listed(dataset.train_only)}.")
    if recipe.fold_column:
        lines.append("The data names its own validation rows, and they will be kept.")
    for column in time_columns(dataset)[:3]:
        for table in (train, test):
            if table and column in table.columns and len(cells := present(table.column(column))):
                try:
                    order = times(cells, column)
                except (ValueError, InputError):
                    continue
                first, last = (cells[int(row)].as_py() for row in (order.argmin(), order.argmax()))
                lines.append(f"{column!r} runs from {first} to {last} in {table.name}.")
    if unseen := unseen_groups(dataset):
        lines.append(
            f"Columns whose values repeat in training but are new in the test rows: {listed(unseen)}."
        )
    lines.append(
        f"Columns of {train.name}, judged by its first {len(train.head):,} rows (others may hold more values):"
    )
    lines.append(describe_columns(train.head, recipe.targets, 600))
    others = [column for column in train.columns if column not in recipe.targets]
    lines.append(describe_columns(train.head, others, max(300, PREVIEW_CHARS - 50 - len("\n".join(lines)))))
    return fit(lines, PREVIEW_CHARS)


def preview_unknown(files: DataFiles, why: str) -> str:
    parts = [f"No built-in layout fits: {why}.", fit(_listing(files), 1800)]
    seen: Counter[tuple[str, str]] = Counter()
    for name in sorted(files.names, key=lambda name: name.count("/")):
        seen[kind := (name.partition("/")[0] * ("/" in name), os.path.splitext(name)[1])] += 1
        if is_document(name) or seen[kind] > (1 if "/" in name else 6) or len(parts) > 12:
            continue
        try:
            if SUFFIX.search(name):
                table = open_table(files, name)
                parts.append(
                    f"{name}: {table.rows:,} rows\n{describe_columns(table.head, table.columns, 600)}"
                )
                continue
        except InputError:
            pass  # its first bytes then show the model what it is
        with open(files.path(name), "rb") as file:
            start = file.read(300)
        parts.append(f"{name} starts with {start[: 100 if 0 in start else 300]!r}")
    return fit(parts, PREVIEW_CHARS)


def _listing(files: DataFiles) -> Iterable[str]:
    folders = defaultdict(list)
    for name in files.names:
        folder, _, base = name.rpartition("/")
        folders[folder].append(base)
    yield f"Files: {len(files.names):,}, in {len(folders):,} folders. Archives appear as folders."
    siblings: Counter[str] = Counter()
    for folder, names in sorted(folders.items()):
        siblings[parent := folder.rpartition("/")[0]] += 1
        if parent and siblings[parent] > 4:
            yield from [f"  {parent}/ has more folders"] if siblings[parent] == 5 else []
        elif len(names) <= (4 if folder else 20):
            yield f"  {folder or '.'}/: {listed(names, 20)}"
        else:
            kinds = Counter(os.path.splitext(name)[1] for name in names).most_common(3)
            yield f"  {folder or '.'}/: {', '.join(f'{n:,} {kind}' for kind, n in kinds)}; {listed(names, 3)}"
