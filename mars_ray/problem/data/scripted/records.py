"""Some rows of any file that has rows, read without parsing all of it."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import as_text, texts
from mars_ray.problem.data.read.delimited import read_delimited
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.read.kinds import kinds_of
from mars_ray.problem.data.read.names import SUFFIX
from mars_ray.problem.data.scripted.parts import SAMPLE

HEAD_BYTES, MAX_JSON_BYTES, MAX_RECORDS = 2**22, 10**9, 10_000
FAULTS = (InputError, ValueError, OSError, RecursionError, pa.ArrowException)

Tables = Mapping[str, pa.RecordBatch]


def tables_in(paths: Mapping[str, str]) -> Tables:
    """Return rows from one file of each kind: a table's, a text's lines, or each collection in a JSON object."""
    found: dict[str, pa.RecordBatch | None] = {}
    for name, *_ in kinds_of(paths.keys() - {SAMPLE}).values():
        path = paths[name]
        value = read_json(path, name)
        if isinstance(value, dict):
            for key, inner in islice({"": value, **value}.items(), 30):
                found[f"{name} {key}".strip()] = _table(inner)
        elif name.lower().endswith((".txt", ".csv", ".tsv")) and (rows := _ends(path, name)) is not None:
            found[name] = rows
        else:
            found[name] = first_rows(path, name) if value is None else _table(value)
    return {name: table for name, table in found.items() if table}


def _ends(path: str, name: str) -> pa.RecordBatch | None:
    """Return a text table's first and last rows, since a wrong end of a filter shows at an end of a log."""
    with open(path, "rb") as file, suppress(*FAULTS):
        text = file.read(HEAD_BYTES)
        if os.path.getsize(path) > 2 * HEAD_BYTES:
            file.seek(-HEAD_BYTES, os.SEEK_END)
            text = text[: text.rfind(b"\n") + 1] + file.read().partition(b"\n")[2]
        text += file.read()
        if name.lower().endswith(".txt"):
            lines = text.decode().splitlines()
            cells = zip(*(line.split("\t") for line in lines), strict=False)
            return pa.record_batch(
                {"line": texts(lines)} | {str(n): texts(own) for n, own in enumerate(cells)}
            )
        return pa.concat_batches(list(read_delimited(pa.py_buffer(text), name, "utf-8")))
    return None


def _table(value: object) -> pa.RecordBatch | None:
    """Return the start of a list of records, or of a mapping from ids, as text."""
    if isinstance(value, dict) and len(value) > 10:
        pairs = islice(value.items(), MAX_RECORDS)
        value = [{"key": key, **(own if isinstance(own, dict) else {"value": own})} for key, own in pairs]
    if not isinstance(value, list):
        return None
    records = [each for each in value[:MAX_RECORDS] if isinstance(each, dict)]
    keys = islice(dict.fromkeys(key for record in records for key in record), 1000)
    columns = {key: texts(as_text(record.get(key))[:10_000] for record in records) for key in keys}
    return pa.record_batch(columns) if columns else None


def first_rows(path: str, name: str, encoding: str = "utf-8") -> pa.RecordBatch | None:
    """Return the rows in the first few megabytes of a table, as text. None for any other file."""
    suffix = match[1].lower() if (match := SUFFIX.search(name)) else ""
    with suppress(*FAULTS):
        if suffix.startswith(("csv", "tsv")):
            compression = {"gz": "gzip", "bz2": "bz2"}.get(suffix[4:])
            with pa.input_stream(path, compression=compression) as stream:
                start = stream.read(HEAD_BYTES)
            start = start[: start.rfind(b"\n") + 1] if len(start) == HEAD_BYTES else start
            return _first(read_delimited(pa.py_buffer(start), name, encoding))
        if "json" in suffix:
            return _table(value) if isinstance(value := read_json(path, name), list) else None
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


def read_json(path: str, name: str) -> object:
    """Return a JSON file's value or, as a list, its first lines'. None for any other file."""
    if name.lower().endswith((".json", ".jsonl", ".ndjson")):
        with open(path, "rb") as file:
            with suppress(*FAULTS):
                if name.lower().endswith(".json") and os.path.getsize(path) <= MAX_JSON_BYTES:
                    return json.load(file)
            file.seek(0)
            with suppress(*FAULTS):
                lines = file.read(8 * HEAD_BYTES).splitlines()
                if file.read(1):  # the last line is cut short
                    lines = lines[:-1]
                return [json.loads(line) for line in lines[:MAX_RECORDS] if line] or None
    return None


def columns_of(path: str, name: str) -> set[str]:
    """Return a table's columns or, as `a.b`, the fields of a JSON file's records. Any other file has none."""

    def fields(value: object, prefix: str) -> Iterator[str]:
        if isinstance(value, list):
            yield from (field for each in value[:1] for field in fields(each, prefix))
        elif isinstance(value, dict) and not any(sum(map(str.isdigit, key)) > 1 for key in list(value)[:50]):
            for key, inner in value.items():
                yield prefix + key
                if not prefix:
                    yield from fields(inner, f"{key}.")

    if (value := read_json(path, name)) is not None:
        return set(fields(value, ""))
    rows = first_rows(path, name)
    return set() if rows is None else set(rows.schema.names)
