"""How a text table was saved: its encoding, its separator, where its header is, how it writes numbers."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes

from mars_ray.errors import InputError
from mars_ray.task.files import words

ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]  # where several fit, the first wins
MISSING = ["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#DIV/0!", "#VALUE!"]
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
SPACES = " \u00a0\u202f'\u2019"  # between thousands
CURRENCY = "^[$\u20ac\u00a3] ?| ?[$\u20ac\u00a3]$"
MINUS = "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$"  # accountants write (5) and 5- for -5
POINT = rf"^[-+]?(\d+|[1-9]\d{{0,2}}([,{SPACES}]\d{{3}})+)?(\.\d+)?([eE][-+]?\d+)?$"
COMMA = rf"^[-+]?(\d+|[1-9]\d{{0,2}}([.{SPACES}]\d{{3}})+)?(,\d+)?([eE][-+]?\d+)?$"


def encoding_of(sample: bytes, name: str) -> str:
    fits = from_bytes(sample, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    known = [code for code in ENCODINGS if any(code in fit.could_be_from_charset for fit in fits)]
    if not known:
        raise InputError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text: save it as UTF-8")
    return known[0]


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


@cache
def missing_words() -> pa.Array:
    return pa.array(MISSING)


def present(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return trimmed.filter(pc.invert(pc.is_in(trimmed, missing_words())))


def all_match(cells: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern)).as_py() is not False


def number_marks(head: pa.RecordBatch, separator: str, name: str) -> dict[str, str]:
    """The decimal mark of each column whose numbers need rewriting. One table has one style."""
    point, comma, either, odd = {}, {}, {}, set()
    # In Python: Arrow compiles a pattern on every call, which adds up over thousands of columns.
    is_plain, is_point, is_comma = (re.compile(pattern, re.ASCII).match for pattern in (NUMBER, POINT, COMMA))
    for column, given in zip(head.schema.names, head.columns, strict=True):
        distinct = set(map(str.strip, given.to_pylist()))
        cells = distinct.difference(MISSING)
        if words(column)[-1:] == ["id"] or max(map(len, cells), default=0) > 40:
            continue
        if not all(map(is_plain, cells)) or any(cell[:1] in ("#", "?") for cell in distinct):
            odd.add(column)
            cells = {re.sub(MINUS, r"-\1\2\3", re.sub(CURRENCY, "", cell)) for cell in cells}
        as_point, as_comma = column not in odd or all(map(is_point, cells)), all(map(is_comma, cells))
        if as_point and as_comma:
            either[column] = cells
        elif as_point:
            point[column] = cells
        elif as_comma:
            comma[column] = cells
    if comma and not (point and separator == ","):  # beside 0.5, a quoted "1,2" is a list
        return dict.fromkeys(point, ".") | dict.fromkeys(comma | either, ",")
    for column, cells in either.items():
        if (unclear := sorted(cell for cell in cells if "," in cell)) and not point:
            raise InputError(
                f"{name}: in column {column!r}, the comma in {unclear[0]!r} could mark decimals or "
                "thousands. Save the numbers with a decimal point and no thousands separator"
            )
    return {column: "." for column in point | either if column in odd}


def plain_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Rewrite 1.234,5 or $1,234.5 as 1234.5 and a missing number as nothing. Leave other cells alone."""
    trimmed = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(trimmed, missing_words()), "", cells)
    if all_match(cells, r"^-?\d*$"):
        return cells
    if mark == "," and all_match(cells, r"^-?\d*,?\d*$"):  # the usual case, at a fifth of the cost
        return pc.replace_substring(cells, ",", ".")
    bare = pc.replace_substring_regex(pc.replace_substring_regex(trimmed, CURRENCY, ""), MINUS, r"-\1\2\3")
    thousands, pattern = (".", COMMA) if mark == "," else (",", POINT)
    plain = pc.replace_substring(pc.replace_substring_regex(bare, f"[{thousands}{SPACES}]", ""), mark, ".")
    return pc.if_else(pc.and_(pc.match_substring_regex(bare, pattern), pc.not_equal(bare, "")), plain, cells)
