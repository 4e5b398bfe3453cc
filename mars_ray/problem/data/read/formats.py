"""Reading each table format as a stream of batches in which every cell is text, so that ids survive."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import NUMBER
from mars_ray.problem.data.read.dialect import dialect_of, encoding_of
from mars_ray.problem.data.read.numerals import number_marks, plain_numbers

# A row must fit in a block. Small blocks stay in the cache and parse twice as fast, so they follow the rows.
MIN_BLOCK, MAX_BLOCK, ROWS_IN_BLOCK = 2**21, 2**25, 1000
MAX_COLUMNS = 20_000
MAX_UNSTREAMED_BYTES = 500 * 10**6  # .json and unzipped .xlsx are read whole


def read_batches(path: str, name: str) -> Iterator[pa.RecordBatch]:
    """At least one batch, which may be empty."""
    suffix = name.lower().rpartition(".")[2]
    try:
        if suffix in ("parquet", "pq"):
            yield from _parquet(path)
        elif suffix in ("json", "jsonl", "ndjson"):
            yield from _json(path, name)
        elif suffix == "xlsx":
            yield from _delimited(pa.py_buffer(_sheet(path, name)), name)
        else:
            yield from _delimited(path, name)
    except (pa.ArrowException, ValueError, OSError, RecursionError, zipfile.BadZipFile) as error:
        why = (
            "a row is over 2 MB, or a quote is never closed" if "straddl" in str(error) else str(error)[:300]
        )
        raise InputError(f"{name} cannot be read: {why}") from None


def _delimited(source: str | pa.Buffer, name: str) -> Iterator[pa.RecordBatch]:
    encoding = encoding_of(source, name)
    with pa.input_stream(source) as stream:
        head = stream.read(2**20).decode(encoding, "ignore")
    if head[:1000].count("\0") > 20:
        raise InputError(f"{name} is not a text table: save it as UTF-8 CSV")
    dialect = dialect_of(head, name)
    names = _column_names(dialect.header, name)
    if not "".join(islice(io.StringIO(head, newline=""), dialect.header_lines, None)).strip():
        yield pa.record_batch({column: pa.array([], pa.string()) for column in names})
        return
    reader = pyarrow.csv.open_csv(
        pa.input_stream(source),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=min(MAX_BLOCK, max(MIN_BLOCK, ROWS_IN_BLOCK * len(head) // (head.count("\n") + 1))),
            column_names=names,
            skip_rows=dialect.header_lines,
            encoding="utf8" if encoding == "utf_8_sig" else encoding,  # Arrow's own, which is faster
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char='"' if dialect.quoted else False,
            newlines_in_values=True,
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(f" \t\x1a{dialect.separator}") else "skip"
            ),
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    batches = (_without_filler(batch, dialect.header) for batch in reader)
    first = next(batches)
    marks = number_marks(first.slice(0, max(200, 100_000 // len(names))), dialect.separator, name)
    padded = {column for column in names if _is_padded(first[column].slice(0, 200))}
    # Spreadsheets leave empty, unnamed columns at the edges.
    kept = [c for c, given in zip(names, dialect.header, strict=True) if given or pc.max(first[c]).as_py()]
    last: list[str] = []
    for batch in chain([first], batches):
        columns = {c: pc.utf8_trim_whitespace(batch[c]) if c in padded else batch[c] for c in kept}
        yield pa.record_batch(
            {c: plain_numbers(v, marks[c]) if c in marks else v for c, v in columns.items()}
        )
        if len(batch):
            last = batch[0][-1000:].to_pylist()
    if last and last.count(last[-1]) == 1 and re.fullmatch(r"(grand )?totals?:?", last[-1].strip().lower()):
        raise InputError(f"{name} ends with a {last[-1]!r} row, which is not an example: delete that row")


def _is_padded(cells: pa.Array) -> bool:
    values = [value for value in cells.to_pylist() if value]
    return bool(values) and all(value != value.strip() for value in values)


def _column_names(header: list[str], name: str) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns")
    names = [" ".join(cell.split()) or f"Unnamed: {index}" for index, cell in enumerate(header)]
    seen = set()
    for column in names:
        if column in seen:
            hint = " (is its header missing?)" if re.match(NUMBER, column) else ""
            raise InputError(f"{name} has two columns named {column!r}{hint}")
        seen.add(column)
    return names


def _without_filler(batch: pa.RecordBatch, header: list[str]) -> pa.RecordBatch:
    """Drop empty rows, and repeats of the header where files were joined end to end."""
    for filler in ([""] * len(header), header):
        same = pa.scalar(True)
        for cells, value in zip(batch.columns, filler, strict=True):
            same = pc.and_(same, pc.equal(pc.utf8_trim_whitespace(cells), value))
            if not same.true_count:
                break
        else:
            batch = batch.filter(pc.invert(same))
    return batch


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        raise ValueError("it has a column of raw bytes: save those as files, and list their names")
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return "" if value is None else str(value)


def _parquet(path: str) -> Iterator[pa.RecordBatch]:
    def text(cells: pa.Array) -> pa.Array:
        kind = cells.type
        if pa.types.is_nested(kind) or pa.types.is_timestamp(kind) or "binary" in str(kind):
            return pa.array([_text(value) for value in cells.to_pylist()], pa.string())
        return cells.cast(pa.string()).fill_null("")

    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        yield pa.record_batch({name.strip(): pa.array([], pa.string()) for name in names})
        for batch in file.iter_batches(max(100, 10**6 // len(names))):
            yield pa.record_batch({name.strip(): text(batch[name]) for name in names})


def _json_lines(lines: Iterable[str]) -> Iterator[object]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg})") from None


def _json(path: str, name: str) -> Iterator[pa.RecordBatch]:
    encoding = encoding_of(path, name)

    def records() -> Iterator[dict[str, object]]:
        with open(path, encoding=encoding) as file:
            is_list = file.read(1000).lstrip().startswith("[")
            if is_list and file.seek(0, io.SEEK_END) > MAX_UNSTREAMED_BYTES:
                raise ValueError("it is over 500 MB: save it as JSON Lines")
            file.seek(0)
            rows: Iterable[object] = json.load(file) if is_list else _json_lines(file)
            for row in rows:
                if not isinstance(row, dict):
                    raise ValueError("it is not a list of records")
                yield row

    names = list(dict.fromkeys(key for row in records() for key in row))
    columns = _column_names(names, name)
    if not names:
        raise InputError(f"{name} is empty")
    if len(list(islice(records(), 2))) == 1 and name.lower().endswith(".json"):
        raise ValueError("it is one object, not a list of records")
    rows = records()
    while chunk := list(islice(rows, max(100, 10**6 // len(names)))):
        yield pa.record_batch([[_text(row.get(key)) for row in chunk] for key in names], columns)


def _shown(cell: Any) -> str:
    """A cell's text as the spreadsheet shows it, where that matters: 00042, or a date without a time."""
    value, form = cell.value, cell.number_format or ""
    if type(value) is int and set(form) == {"0"}:
        return f"{value:0{len(form)}}"
    if isinstance(value, datetime) and "h" not in form.lower() and value.time() == datetime.min.time():
        return value.date().isoformat()
    return _text(value)


def _sheet(path: str, name: str) -> bytes:
    """A workbook's one sheet of data, as CSV."""
    import openpyxl  # late: it takes 0.2 s

    with zipfile.ZipFile(path) as zipped:
        if sum(entry.file_size for entry in zipped.infolist()) > MAX_UNSTREAMED_BYTES:
            raise ValueError("it unpacks to over 500 MB: save it as CSV")
    sheets = {}
    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            rows = [[*map(_shown, row)] for row in sheet.rows if any(cell.value is not None for cell in row)]
            if rows and sheet.sheet_state == "visible":
                sheets[sheet.title] = rows
        book.close()
    except (KeyError, SyntaxError) as error:
        raise ValueError(f"it is not a valid workbook ({error})") from None
    tables = {title: rows for title, rows in sheets.items() if len(rows) > 2 and max(map(len, rows)) > 1}
    if len(tables) > 1:
        raise InputError(f"{name} has several sheets of data ({', '.join(tables)}): give each its own file")
    rows = next(iter((tables or sheets).values()), [])
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text).writerows([*row, *[""] * (width - len(row))] for row in rows)
    return text.getvalue().encode()
