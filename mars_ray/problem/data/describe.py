"""Descriptions of files and columns for prompts, within a number of characters."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os.path import basename, dirname

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import has_fractions, numbers, present
from mars_ray.problem.data.read.dates import looks_like_dates, times
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.read.tables import Table

SHORT_LIST = 20  # values, which are all shown


def clip_lines(lines: Iterable[str], limit: int) -> str:
    """Join as many lines as `limit` characters hold."""
    kept, used = [], 0
    for line in lines:
        used += len(line) + 1
        if used > limit:
            kept.append("  ...")
            break
        kept.append(line)
    return "\n".join(kept)


def describe_table(table: Table, names: Sequence[str], limit: int) -> str:
    """Describe columns by the table's sample. A short list of values is completed from every row."""
    cells = {name: table.sample[name] for name in names[:1000]}
    if len(table.sample) == table.rows or len(names) >= limit / 15:
        return describe_columns(cells, limit)
    short = [name for name in cells if pc.count_distinct(cells[name]).as_py() <= SHORT_LIST]
    lists = {name: pc.unique(present(table.distinct(name))) for name in short}
    text = describe_columns(cells, limit - 70, lists)
    return f"{text}\n  (Ranges and counts are of {len(table.sample):,} rows from all over the table.)"


def describe_columns(
    columns: Mapping[str, pa.Array], limit: int, lists: Mapping[str, pa.Array] | None = None
) -> str:
    """Describe columns in `limit` characters. With many columns, each gets less detail, down to its name."""
    if len(columns) < limit / 15:
        described = [_column(name, cells, (lists or {}).get(name)) for name, cells in columns.items()]
        for lines in zip(*described, strict=True):
            if len(text := "\n".join(lines)) <= limit:
                return text
    by_kind = defaultdict(list)
    for name, cells in columns.items():
        by_kind[_kind(known) if len(known := present(cells[:200])) else "empty"].append(name)
    share = limit // max(1, len(by_kind))
    return "\n".join(
        f"  {kind} ({len(names)}): {_clipped(', '.join(names), share - 30)}"
        for kind, names in by_kind.items()
    )


def _clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def _kind(cells: pa.Array) -> str:
    values = numbers(cells)
    if not np.isnan(values).any():
        if pc.any(pc.match_substring_regex(cells[:200], r"^0\d")).as_py():
            return "digits, zero-padded"
        return "number" if has_fractions(values) else "integer"
    if looks_like_dates(cells):
        return "date"
    return "text" if pc.mean(pc.utf8_length(cells)).as_py() > 40 else "string"


def _column(name: str, cells: pa.Array, values: pa.Array | None) -> tuple[str, str, str]:
    """Return a long description, a shorter one and a shortest."""
    known = present(cells)
    distinct = pc.unique(known) if values is None else values
    if not len(distinct):
        return (f"  {name}: empty",) * 3
    kind, shown = _kind(distinct), [repr(cell[:40]) for cell in distinct[:SHORT_LIST].to_pylist()]
    count = f", {len(distinct)} values" if len(distinct) <= len(known) / 2 else ""
    empty = f", {1 - len(known) / len(cells):.1%} empty or NA" if len(known) < len(cells) else ""
    short = f"  {name}: {kind}{count}{empty}"
    if count and len(distinct) <= SHORT_LIST and kind not in ("number", "integer"):
        return (f"{short}: {', '.join(sorted(shown))}",) * 2 + (short,)
    if kind not in ("text", "string"):
        with suppress(ValueError, InputError):
            order = times(distinct, name)
            span = f"{short}; from {distinct[int(order.argmin())]} to {distinct[int(order.argmax())]}"
            listing = ", ".join(distinct.take(np.argsort(order)[:SHORT_LIST]).to_pylist())
            return f"{short}: {listing}" if count and len(distinct) <= SHORT_LIST else span, span, short
    return f"{short}; such as {', '.join(shown[:3])}", f"{short}; such as {shown[0]}", short


def listing(kinds: Mapping[str, Sequence[str]]) -> Iterable[str]:
    """Yield a line for each kind of file (read/kinds.py). Single files of one folder share a line."""
    singles = defaultdict(list)
    for kind, names in kinds.items():
        if "*" not in kind:
            singles[dirname(kind)].append(basename(names[0]))
    for folder, names in singles.items():
        yield f"  {folder or '.'}/: {listed(names, 40)}"
    for kind, names in kinds.items():
        if "*" in kind:
            folders = sorted(set(map(dirname, names)))
            examples = listed(list(map(basename, folders)), 4)
            among = f" in {len(folders):,} folders ({examples})" if len(folders) > 1 else ""
            yield f"  {kind}: {len(names):,} files{among}, such as {names[0]!r} and {names[-1]!r}"
