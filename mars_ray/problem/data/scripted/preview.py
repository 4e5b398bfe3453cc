"""Describing files of any layout for a prompt, from their first bytes."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.problem.data.describe import describe_columns, fit, listing
from mars_ray.problem.data.read.cells import as_text, texts
from mars_ray.problem.data.read.delimited import read_delimited
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.read.kinds import kinds_of
from mars_ray.problem.data.read.names import SUFFIX, is_document

HEAD_BYTES, MAX_JSON_BYTES = 2**22, 10**9
MAX_KINDS = 40
FAULTS = (InputError, ValueError, OSError, RecursionError, pa.ArrowException)


def describe_files(paths: Mapping[str, str], limit: int, encoding: str = "utf-8") -> str:
    """List the files, and show the start of one of each kind. `paths` says where each is."""
    kinds = kinds_of(name for name in paths if not is_document(name))
    tree = fit(listing(kinds), limit // 3)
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
    return f"{tree}\n{fit((_describe(paths[name], name, int(room), encoding) for name in shown), limit - len(tree))}"


def _describe(path: str, name: str, room: int, encoding: str) -> str:
    title, room = f"{name} ({os.path.getsize(path):,} bytes)", min(max(room, 400), 3000)
    with open(path, "rb") as file:
        start = file.read(HEAD_BYTES)
    if (value := _json(path, name)) is not None:
        return f"{title}, with its lists cut short:\n{json.dumps(_skeleton(value), ensure_ascii=False)[: room - 100]}"
    lines = []
    if b"\0" not in start[:1000]:
        text = start[:100_000].decode(encoding, "replace").splitlines()
        count = f"{len(start.splitlines()):,} lines; " * (len(start) < HEAD_BYTES)
        lines = [f"{title}: {count}it starts", *(_cut(line, room // 8) for line in text[:4])]
    elif name.lower().endswith((".parquet", ".pq")):
        with suppress(*FAULTS), pq.ParquetFile(path) as stored:
            fields = ", ".join(f"{field.name}: {field.type}" for field in stored.schema_arrow)
            lines = [f"{title}: {stored.metadata.num_rows:,} rows of {_cut(fields, room // 3)}"]
    lines = lines or [f"{title} starts with {start[: 128 if name.endswith('.npy') else 40]!r}"]
    if (rows := first_rows(path, name, HEAD_BYTES, encoding)) is not None:
        columns = dict(zip(rows.schema.names[:1000], rows.columns, strict=False))
        lines += [f"In its first {len(rows):,} rows:", describe_columns(columns, room // 2)]
    return "\n".join(lines)


def _cut(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[: limit * 2 // 3]} ... {line[-limit // 3 :]}"


def first_rows(path: str, name: str, size: int, encoding: str = "utf-8") -> pa.RecordBatch | None:
    """Return the rows in about the first `size` bytes of a table, as text. None for any other file."""
    suffix = match[1].lower() if (match := SUFFIX.search(name)) else ""
    with suppress(*FAULTS):
        if suffix.startswith(("csv", "tsv")):
            compression = {"gz": "gzip", "bz2": "bz2"}.get(suffix[4:])
            with pa.input_stream(path, compression=compression) as stream:
                start = stream.read(size)
            start = start[: start.rfind(b"\n") + 1] if len(start) == size else start
            return _first(read_delimited(pa.py_buffer(start), name, encoding))
        if "json" in suffix:
            records = value if isinstance(value := _json(path, name), list) else []
            records = [record for record in records[:10_000] if isinstance(record, dict)]
            keys = dict.fromkeys(key for record in records for key in record)
            columns = {key: texts(as_text(record.get(key))[:1000] for record in records) for key in keys}
            return pa.record_batch(columns) if columns else None
        if suffix in ("parquet", "pq"):
            with pq.ParquetFile(path, pre_buffer=False) as file:
                batch = next(file.iter_batches(min(20_000, 10**6 // len(file.schema_arrow) + 1)), None)
            return batch and pa.record_batch(
                [texts(map(as_text, cells.to_pylist())) for cells in batch], batch.schema.names
            )
        if suffix:
            return _first(read_batches(path, name, encoding))
    return None


def _first(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch | None:
    return next((batch for batch in batches if len(batch)), None)


def _json(path: str, name: str) -> object:
    """Return a JSON file's value or, as a list, its first lines'. None for any other file."""
    if name.lower().endswith((".json", ".jsonl", ".ndjson")):
        with open(path, "rb") as file:
            with suppress(*FAULTS):
                if name.lower().endswith(".json") and os.path.getsize(path) <= MAX_JSON_BYTES:
                    return json.load(file)
            file.seek(0)
            with suppress(*FAULTS):
                lines = file.read(8 * HEAD_BYTES).splitlines()
                return [
                    json.loads(line) for line in lines[: -1 if file.read(1) else None][:10_000] if line
                ] or None
    return None


def _skeleton(value: object, depth: int = 0) -> object:
    if isinstance(value, list):
        shown = value[: 1 if value and isinstance(value[0], dict | list) else 3]
        return [_skeleton(each, depth + 1) for each in shown] + [f"... {len(value):,} in all"] * (
            shown != value
        )
    if isinstance(value, dict) and depth < 8:
        keys = list(value)[: 3 if len(value) > 40 else None]
        more = {"...": f"{len(value):,} in all"} if len(keys) < len(value) else {}
        return {key: _skeleton(value[key], depth + 1) for key in keys} | more
    return _cut(str(value), 80) if isinstance(value, str | dict) else value


def columns_of(path: str, name: str) -> set[str]:
    """Return a table's columns or, as `a.b`, the fields of a JSON file's records. Any other file has none."""

    def fields(value: object, prefix: str) -> Iterator[str]:
        if isinstance(value, list):
            yield from (field for each in value[:1] for field in fields(each, prefix))
        elif isinstance(value, dict) and not any(sum(map(str.isdigit, key)) > 1 for key in list(value)[:50]):
            for key, inner in value.items():
                yield prefix + key
                yield from fields(inner, f"{key}.") if not prefix else ()

    if (value := _json(path, name)) is not None:
        return set(fields(value, ""))
    rows = first_rows(path, name, HEAD_BYTES)
    return set() if rows is None else set(rows.schema.names)
