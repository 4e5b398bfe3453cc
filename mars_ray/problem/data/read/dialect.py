"""How a text table was saved: its encoding, its separator, and where its header is."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
from charset_normalizer import from_bytes

from mars_ray.errors import InputError

ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]  # where several fit, the first wins
BLOCK = 2**18


def encoding_of(source: str | pa.Buffer, name: str) -> str:
    """Detect the encoding of a file, compressed or not, or of bytes. The codec drops a byte-order mark."""
    # A table may not fit in memory, so its first block that is not plain ASCII speaks for it.
    with pa.input_stream(source) as stream:
        block = next((block for block in iter(lambda: stream.read(BLOCK), b"") if not block.isascii()), b"")
        if len(block) == BLOCK and b"\0" not in block:  # end between two characters
            block = (block + stream.read(2**10)).rstrip(bytes(range(128, 256)))
    fits = from_bytes(block, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    # Not fits.best(), which takes some UTF-8 tables for Windows-1252.
    known = [code for code in ENCODINGS if any(code in fit.could_be_from_charset for fit in fits)]
    if not known:
        raise InputError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text: save it as UTF-8")
    return known[0].replace("utf_8", "utf_8_sig")


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: list[str]
    header_lines: int  # lines up to and including the header
    quoted: bool  # False: a quote mark is just text


def _is_quoted(head: str, separator: str) -> bool:
    """Raw text, as TSV files hold it, may open a quote and never close it, which would swallow rows."""
    lines = re.split("\r?\n", head)[:-1] if '"' in head else []
    widths = {line.count(separator) for line in lines if line.strip()}
    if len(widths) != 1 or widths == {0}:
        return True
    try:  # every line is a whole row, so none may end inside quotes
        return sum(1 for _ in csv.reader(lines, delimiter=separator, strict=True)) == len(lines)
    except csv.Error:
        return False


def dialect_of(head: str, name: str) -> Dialect:
    """Take the separator that gives the most rows one width, and the first full row as the header."""
    csv.field_size_limit(2**31 - 1)
    candidates = []
    for separator in ",;\t|":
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
            candidates.append((width > 1 and share >= 0.5, share, width, separator, quoted, rows))
    if not candidates:
        raise InputError(f"{name} is empty")
    _, _, width, separator, quoted, rows = max(candidates, key=lambda candidate: candidate[:3])
    filled = [sum(map(bool, map(str.strip, row))) for row, _ in rows]
    for (row, line), count in zip(rows, filled, strict=True):
        unnamed_index = len(row) == 2 and not row[0].strip()
        if count >= min(max(filled), max(2, max(filled) // 2 + 1)) or unnamed_index:
            if len(row) != width:
                raise InputError(f"{name}: the header has {len(row)} columns, but most rows have {width}")
            return Dialect(separator, [cell.strip() for cell in row], line, quoted)
    raise InputError(f"{name} has no header")
