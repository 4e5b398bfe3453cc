"""Descriptions of columns for prompts, within a number of characters."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.read.cells import has_fractions, numbers, present
from mars_ray.problem.data.read.dates import looks_like_dates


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
        if pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py():
            return "digits, zero-padded"
        return "number" if has_fractions(values) else "integer"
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


def describe_columns(head: pa.RecordBatch, names: Sequence[str], limit: int) -> str:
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
