"""Reading a CSV or TSV file: its separator, where its header is, and its cells as they were written."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mars_ray.errors import InputError
from mars_ray.problem.data.read.names import column_names

# A row must fit in a block. Small blocks stay in the cache and parse twice as fast, so they follow the rows.
MIN_BLOCK, MAX_BLOCK, ROWS_IN_BLOCK = 2**21, 2**25, 1000


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: list[str]
    header_lines: int  # lines up to and including the header
    quoted: bool  # False: a quote mark is just text
    padded: bool  # a space follows every separator


def read_delimited(
    source: str | pa.Buffer, name: str, encoding: str, separators: str = ",;\t|"
) -> Iterator[pa.RecordBatch]:
    with pa.input_stream(source) as stream:
        head = codecs.getincrementaldecoder(encoding)().decode(stream.read(2**20)).removeprefix("\ufeff")
    if "\0" in head[:100]:
        raise UnicodeError
    dialect = _dialect(head, name, separators)
    names = column_names(dialect.header, name)
    yield pa.record_batch(
        [pa.array([], pa.string())] * len(names), names, metadata={"separator": dialect.separator}
    )
    if not "".join(islice(io.StringIO(head, newline=""), dialect.header_lines, None)).strip():
        return
    reader = pyarrow.csv.open_csv(
        pa.input_stream(source),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=min(MAX_BLOCK, max(MIN_BLOCK, ROWS_IN_BLOCK * len(head) // (head.count("\n") + 1))),
            column_names=names,
            skip_rows=dialect.header_lines,
            encoding=encoding,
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
    for batch in reader:
        if dialect.padded:
            batch = pa.record_batch(list(map(pc.utf8_trim_whitespace, batch.columns)), names)
        yield _without_filler(batch, dialect.header)


def _without_filler(batch: pa.RecordBatch, header: list[str]) -> pa.RecordBatch:
    """Drop empty rows, and repeats of the header where files were joined end to end."""
    for filler in ([""] * len(header), header):
        same = pa.scalar(True)
        for place, value in enumerate(filler):
            same = pc.and_(same, pc.equal(pc.utf8_trim_whitespace(batch[place]), value))
            if not same.true_count:
                break
        else:
            batch = batch.filter(pc.invert(same))
    return batch


def _is_quoted(head: str, separator: str) -> bool:
    """Whether quote marks delimit cells. In raw text, an unclosed quote would otherwise swallow rows."""
    lines = re.split("\r?\n", head)[:-1] if '"' in head else []
    widths = {line.count(separator) for line in lines if line.strip()}
    if len(widths) != 1 or widths == {0}:
        return True
    try:  # every line is a whole row, so none may end inside quotes
        return sum(1 for _ in csv.reader(lines, delimiter=separator, strict=True)) == len(lines)
    except csv.Error:
        return False


def _dialect(head: str, name: str, separators: str) -> Dialect:
    """Take the separator that gives the most rows one width, and the first full row as the header."""
    csv.field_size_limit(2**31 - 1)
    candidates = []
    for separator in separators:
        quoted = _is_quoted(head, separator)
        text = io.StringIO(head, newline="")
        reader = csv.reader(
            text, delimiter=separator, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        )
        rows = []
        try:
            for row in islice(reader, 100):
                if any(cell.strip() for cell in row):
                    rows.append((row, reader.line_num))
        except csv.Error:
            pass  # the rows so far are enough, and the real reader names any fault
        if rows:
            width, count = max(Counter(len(row) for row, _ in rows).items(), key=lambda pair: pair[::-1])
            share = count / len(rows)
            rank = width > 1 and share >= 0.5, share, width
            candidates.append((rank, separator, quoted, rows))
    if not candidates:
        raise InputError(f"{name} is empty")
    (_, _, width), separator, quoted, rows = max(candidates, key=lambda candidate: candidate[0])
    filled = [sum(map(bool, map(str.strip, row))) for row, _ in rows]
    for (row, line), count in zip(rows, filled, strict=True):
        unnamed_index = len(row) == 2 and not row[0].strip()
        if count >= min(max(filled), max(2, max(filled) // 2 + 1)) or unnamed_index:
            if len(row) != width:
                raise InputError(f"{name}: the header has {len(row)} columns, but most rows have {width}")
            # With two columns, only the header can show that the space is no part of the text.
            later = [cell for cells, at in rows if at >= line + (width > 2) for cell in cells[1:] if cell]
            padded = bool(later) and all(cell.startswith(" ") for cell in later)
            return Dialect(separator, [cell.strip() for cell in row], line, quoted, padded)
    raise InputError(f"{name} has no header")
