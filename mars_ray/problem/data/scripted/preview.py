"""Describing files of any layout for a prompt, from their first bytes."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

import pyarrow.parquet as pq

from mars_ray.problem.data.describe import clip_lines, describe_columns, listing
from mars_ray.problem.data.read.kinds import kinds_of
from mars_ray.problem.data.read.names import SUFFIX, is_document
from mars_ray.problem.data.scripted.records import FAULTS, HEAD_BYTES, first_rows, read_json

MAX_KINDS = 40


def describe_files(paths: Mapping[str, str], limit: int, encoding: str = "utf-8") -> str:
    """List the files, and show the start of one of each kind. `paths` says where each is."""
    kinds = kinds_of(name for name in paths if not is_document(name))
    tree = clip_lines(listing(kinds), limit // 3)
    # Tables say most, and of those the largest.
    shown = sorted(
        (names[0] for names in kinds.values()),
        key=lambda name: (not SUFFIX.search(name), -os.path.getsize(paths[name])),
    )
    shown = sorted(
        shown[: min(MAX_KINDS, limit // 400)],
        key=lambda name: (not SUFFIX.search(name), name.count("/"), name),
    )
    room = (limit - len(tree)) / max(1, sum(1 if SUFFIX.search(name) else 0.4 for name in shown))
    described = (_describe(paths[name], name, int(room), encoding) for name in shown)
    return f"{tree}\n{clip_lines(described, limit - len(tree))}"


def _describe(path: str, name: str, room: int, encoding: str) -> str:
    title, room = f"{name} ({os.path.getsize(path):,} bytes)", min(max(room, 400), 3000)
    with open(path, "rb") as file:
        start = file.read(HEAD_BYTES)
    if (value := read_json(path, name)) is not None:
        return f"{title}, with its lists cut short:\n{json.dumps(_skeleton(value), ensure_ascii=False)[: room - 100]}"
    lines = []
    if b"\0" not in start[:1000]:
        text = start[:100_000].decode(encoding, "replace").splitlines()
        count = f"{len(start.splitlines()):,} lines; " if len(start) < HEAD_BYTES else ""
        lines = [f"{title}: {count}it starts", *(_cut(line, room // 8) for line in text[:4])]
    elif name.lower().endswith((".parquet", ".pq")):
        with suppress(*FAULTS), pq.ParquetFile(path) as stored:
            fields = ", ".join(f"{field.name}: {field.type}" for field in stored.schema_arrow)
            lines = [f"{title}: {stored.metadata.num_rows:,} rows of {_cut(fields, room // 3)}"]
    lines = lines or [f"{title} starts with {start[: 128 if name.endswith('.npy') else 40]!r}"]
    if (rows := first_rows(path, name, encoding)) is not None:
        columns = dict(zip(rows.schema.names[:1000], rows.columns, strict=False))
        lines += [f"In its first {len(rows):,} rows:", describe_columns(columns, room // 2)]
    return "\n".join(lines)


def _cut(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[: limit * 2 // 3]} ... {line[-limit // 3 :]}"


def _skeleton(value: object, depth: int = 0) -> object:
    if isinstance(value, list):
        shown = value[: 1 if value and isinstance(value[0], dict | list) else 3]
        rest = [f"... {len(value):,} in all"] if len(shown) < len(value) else []
        return [_skeleton(each, depth + 1) for each in shown] + rest
    if isinstance(value, dict) and depth < 8:
        keys = list(value)[: 3 if len(value) > 40 else None]
        more = {"...": f"{len(value):,} in all"} if len(keys) < len(value) else {}
        return {key: _skeleton(value[key], depth + 1) for key in keys} | more
    return _cut(str(value), 80) if isinstance(value, str | dict) else value
