"""What the model sees of the data when it reviews the guess or writes a script."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from mars_ray.errors import InputError
from mars_ray.problem.data.decide.structure import dataset_times, unseen_groups
from mars_ray.problem.data.describe import describe_table, fit
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.names import SUFFIX, is_document, listed
from mars_ray.problem.data.read.tables import open_table

PREVIEW_CHARS, OTHERS_CHARS = 6000, 3000


def preview(found: Found, excluded: Collection[str]) -> str:
    dataset = found.dataset
    schema, train, test = dataset.schema, dataset.train, dataset.test
    lines = [
        fit(_listing(dataset.files), 1000),
        f"Labelled rows: {len(dataset.labelled):,}, from {train.name}. Test rows: {len(dataset.test_rows):,}.",
        f"Id: {schema.id_column!r}. Targets: {listed(schema.targets)}.",
    ]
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
    return f"{fit(lines, PREVIEW_CHARS)}\n{fit(others, OTHERS_CHARS)}".strip()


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
                parts.append(f"{name}: {table.rows:,} rows\n{describe_table(table, table.columns, 600)}")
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
