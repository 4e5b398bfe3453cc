"""Reading each table format as a stream of batches in which every cell is text, so that ids survive."""

import json
import os
import zipfile
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError, UnknownLayout
from mars_ray.problem.data.read.cells import as_text, texts
from mars_ray.problem.data.read.delimited import read_delimited
from mars_ray.problem.data.read.names import column_names
from mars_ray.problem.data.read.workbook import sheet_as_csv

MAX_UNSTREAMED_BYTES = 500 * 10**6  # of what is read whole: a .json file or line, and an unzipped .xlsx
MAX_ROWS = 10**8  # in a Parquet file: as text, a column of so many numbers nears Arrow's 2 GB


class NotATable(InputError):
    """A .json file holds something other than records."""


def read_batches(path: str, name: str, encoding: str) -> Iterator[pa.RecordBatch]:
    """Read a table of any format as batches of text. There is at least one, which may be empty."""
    suffix = name.lower().rpartition(".")[2]
    try:
        if suffix in ("parquet", "pq"):
            yield from _parquet(path, name)
        elif suffix in ("json", "jsonl", "ndjson"):
            if suffix == "json" and os.path.getsize(path) > MAX_UNSTREAMED_BYTES:
                raise UnknownLayout(
                    f"{name} is over the limit of 500 MB for .json: save it as .jsonl or .csv"
                )
            yield from _json(path, name, encoding)
        elif suffix == "xlsx":
            with zipfile.ZipFile(path) as zipped:
                if sum(entry.file_size for entry in zipped.infolist()) > MAX_UNSTREAMED_BYTES:
                    raise InputError(f"{name} unpacks to over the limit of 500 MB: save it as CSV")
            yield from read_delimited(pa.py_buffer(sheet_as_csv(path, name)), name, "utf-8", ",")
        else:
            yield from read_delimited(path, name, encoding)
    except (pa.ArrowException, ValueError, OSError, RecursionError, zipfile.BadZipFile) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise wrong_encoding(name, encoding) from None
        why = "a row is over 2 MB, or a quote is never closed" if "straddl" in str(error) else str(error)
        raise (NotATable if suffix == "json" else InputError)(f"{name} cannot be read: {why[:300]}") from None


def separator_of(path: str, name: str, encoding: str) -> str:
    """Return what separates a table's cells, or nothing where it is no text table."""
    metadata = next(read_batches(path, name, encoding)).schema.metadata or {}
    return str(metadata.get(b"separator", b"").decode())


def wrong_encoding(name: str, encoding: str) -> InputError:
    return InputError(
        f"{name} is not {encoding} text. Set task.encoding to the files' encoding, such as cp1252, utf-16 or "
        "gbk, or save them all as UTF-8"
    )


def _parquet(path: str, name: str) -> Iterator[pa.RecordBatch]:
    """Read the values that pandas would. Its index comes first, unless that only counts rows from 0."""
    with pq.ParquetFile(path) as file:
        if file.metadata.num_rows > MAX_ROWS:
            raise UnknownLayout(f"{name} has more than {MAX_ROWS:,} rows")
        saved = file.schema_arrow.pandas_metadata or {}
        index = saved.get("index_columns", [])
        counters = [
            i for i in index if isinstance(i, dict) and (i["name"] or (i["start"], i["step"]) != (0, 1))
        ]
        stored = sorted(file.schema_arrow.names, key=lambda field: field not in index)
        header = [str(counter["name"] or "") for counter in counters]
        header += ["" if field.startswith("__index_level_") else field for field in stored]
        names = column_names(header, name)
        kinds = {column["field_name"]: column["numpy_type"] for column in saved.get("columns", [])}
        yield pa.record_batch([texts([])] * len(names), names)
        rows = 0
        for batch in file.iter_batches(max(100, 10**6 // len(names))):
            places = np.arange(rows, rows + len(batch))
            rows += len(batch)
            cells = [texts(counter["start"] + counter["step"] * places) for counter in counters]
            yield pa.record_batch(cells + [_parquet_text(batch, f, kinds.get(f, "")) for f in stored], names)


def _parquet_text(batch: pa.RecordBatch, field: str, pandas_type: str) -> pa.Array:
    cells, types = batch[field], pa.types
    if pandas_type.startswith(("period", "interval")) or types.is_duration(cells.type):
        frame = batch.select([field]).to_pandas()
        values = frame[field] if field in frame else frame.index.to_series()
        return texts(map(as_text, values.astype(object).where(values.notna(), None)))
    cells = cells.dictionary_decode() if types.is_dictionary(cells.type) else cells
    if types.is_integer(cells.type) or types.is_floating(cells.type) or str(cells.type).endswith("string"):
        return cells.cast(pa.string()).fill_null("")
    return texts(map(as_text, cells.to_pylist()))


def _json(path: str, name: str, encoding: str) -> Iterator[pa.RecordBatch]:
    def values() -> Iterator[object]:
        with open(path, encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            is_list = name.lower().endswith(".json") and file.read(1000).lstrip().startswith("[")
            file.seek(0)
            if is_list:
                yield from json.load(file)
            for number, line in enumerate(iter(lambda: file.readline(MAX_UNSTREAMED_BYTES), ""), 1):
                try:
                    yield from [json.loads(line)] if line.strip() else []
                except json.JSONDecodeError as error:
                    if name.lower().endswith(".json") and number == 1:
                        raise ValueError("it is not a list of records") from None
                    raise ValueError(f"line {number} is not JSON, or is over 500 MB ({error.msg})") from None

    def records() -> Iterator[dict[str, object]]:
        for value in values():
            if not isinstance(value, dict):
                raise ValueError("it is not a list of records")
            yield value

    keys: dict[str, object] = {}
    count = sum(1 for _ in map(keys.update, records()))
    if not keys or (count == 1 and name.lower().endswith(".json")):
        raise ValueError("it is not a list of records")
    names, rows = column_names(list(keys), name), records()
    step = max(1, min(10**6 // len(keys), 2**25 * count // os.path.getsize(path)))  # rows of about 32 MB
    while chunk := list(islice(rows, step)):
        yield pa.record_batch([[as_text(row.get(key)) for row in chunk] for key in keys], names)
