"""Bounded descriptions of data, for prompts."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.task.dataset import Dataset
from mars_ray.task.decide import time_columns, unseen_groups
from mars_ray.task.dialect import present
from mars_ray.task.files import MADE, Files
from mars_ray.task.form import Form
from mars_ray.task.formats import SUFFIX
from mars_ray.task.recipe import listed
from mars_ray.task.references import is_document
from mars_ray.task.split import looks_like_dates, times
from mars_ray.task.tables import numbers, open_table, shuffled
from mars_ray.task.view import View, file_names, unpack, view_columns

PREVIEW_CHARS, CONTENTS_CHARS = 6000, 4000


def fit(lines: Iterable[str], limit: int) -> str:
    kept, used = [], 0
    for line in lines:
        used += len(line) + 1
        if used > limit:
            kept.append("  ...")
            break
        kept.append(line)
    return "\n".join(kept)


def _kind(cells: pa.Array) -> str:
    values = numbers(cells)
    if not np.isnan(values).any():
        is_padded = pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py()
        return (
            "digits, zero-padded"
            if is_padded
            else "number"
            if (values > np.floor(values)).any()
            else "integer"
        )
    if looks_like_dates(cells):
        return "date"
    return "text" if pc.mean(pc.utf8_length(cells)).as_py() > 40 else "string"


def _column(name: str, cells: pa.Array, examples: int) -> str:
    known = present(cells)
    if not len(known):
        return f"  {name}: empty"
    distinct = pc.unique(known)
    empty = f", {1 - len(known) / len(cells):.1%} empty" if len(known) < len(cells) else ""
    count = f", {len(distinct)} values" if len(distinct) <= len(known) / 2 else ""
    shown = ", ".join(repr(cell[:40]) for cell in distinct[:examples].to_pylist())
    return f"  {name}: {_kind(known)}{count}{empty}" + (f"; {shown}" if shown else "")


def _columns(head: pa.RecordBatch, names: Sequence[str], limit: int) -> str:
    """With fewer examples where there are many columns, and then by name alone."""
    for examples in (3, 1, 0) if len(names) < limit / 15 else ():
        text = "\n".join(_column(name, head[name], examples) for name in names)
        if len(text) <= limit:
            return text
    by_kind = defaultdict(list)
    for name in names[:1000]:
        by_kind[_kind(known) if len(known := present(head[name][:200])) else "empty"].append(name)
    share = limit // max(1, len(by_kind))
    return "\n".join(
        f"  {kind} ({len(own)}): " + text[: share - 30] + "..." * (len(text) > share - 30)
        for kind, own in by_kind.items()
        for text in [", ".join(own)]
    )


def _listing(files: Files) -> Iterable[str]:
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


def preview_unknown(files: Files, why: str) -> str:
    parts = [f"No built-in layout fits: {why}.", fit(_listing(files), 1800)]
    seen: Counter[tuple[str, str]] = Counter()
    for name in sorted(files.names, key=lambda name: name.count("/")):
        seen[kind := (name.partition("/")[0] * ("/" in name), os.path.splitext(name)[1])] += 1
        if is_document(name) or seen[kind] > (1 if "/" in name else 6) or len(parts) > 12:
            continue
        try:
            if SUFFIX.search(name):
                table = open_table(files, name)
                parts.append(f"{name}: {table.rows:,} rows\n{_columns(table.head, table.columns, 600)}")
                continue
        except InputError:
            pass  # its first bytes then show the model what it is
        with open(files.path(name), "rb") as file:
            start = file.read(300)
        parts.append(f"{name} starts with {start[: 100 if 0 in start else 300]!r}")
    return fit(parts, PREVIEW_CHARS)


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
    lines.append(f"Columns of {train.name}, from its first {len(train.head):,} rows:")
    lines.append(_columns(train.head, recipe.targets, 600))
    others = [column for column in train.columns if column not in recipe.targets]
    lines.append(_columns(train.head, others, max(300, PREVIEW_CHARS - 50 - len("\n".join(lines)))))
    return fit(lines, PREVIEW_CHARS)


def _asked(form: Form) -> str:
    return {
        "number": "a number",
        "label": f"one of the classes {listed(form.classes, 20)}",
        "probability": f"the probability of class {listed(form.classes[-1:])}",
        "probabilities": "the probability of that column's class",
        "other": "text in the form of the target",
    }[form.kind]


def contents(dataset: Dataset, view: View, form: Form) -> str:
    """Describes a view. Every example comes from its training rows."""
    recipe, rows = dataset.recipe, unpack(view.train)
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
    mixed = shown[np.argsort(shuffled(len(shown), 0))]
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
    text = fit(lines, CONTENTS_CHARS // 2) + f"\nColumns of train.csv, from its first {len(head):,} rows:\n"
    text += _columns(head, recipe.targets, 400) + "\n"
    return text + _columns(head, [c for c in columns if c not in recipe.targets], CONTENTS_CHARS - len(text))
