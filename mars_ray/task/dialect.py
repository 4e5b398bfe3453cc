"""How a text table was saved: its encoding, its separator, where its header is, how it writes numbers."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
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


def dialect_of(head: str, name: str) -> Dialect:
    """Take the separator that gives the most rows one width, and the first full row as the header."""
    csv.field_size_limit(2**31 - 1)
    candidates = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
        rows = []
        try:
            for row in islice(reader, 300):
                if any(cell.strip() for cell in row):
                    rows.append((row, reader.line_num))
        except csv.Error:
            pass  # the rows so far are enough, and the real reader names any fault
        if rows:
            width, count = max(Counter(len(row) for row, _ in rows).items(), key=lambda pair: pair[::-1])
            share = count / len(rows)
            candidates.append((width > 1 and share >= 0.5, share, width, separator, rows))
    if not candidates:
        raise InputError(f"{name} is empty")
    _, _, width, separator, rows = max(candidates, key=lambda candidate: candidate[:3])
    filled = [sum(bool(cell.strip()) for cell in row) for row, _ in rows]
    for (row, line), count in zip(rows, filled, strict=True):
        unnamed_index = len(row) == 2 and not row[0].strip()
        if count >= min(max(filled), max(2, max(filled) // 2 + 1)) or unnamed_index:
            if len(row) != width:
                raise InputError(f"{name}: the header has {len(row)} columns, but most rows have {width}")
            return Dialect(separator, [cell.strip() for cell in row], line)
    raise InputError(f"{name} has no header")


def present(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return trimmed.filter(pc.invert(pc.is_in(trimmed, pa.array(MISSING))))


def all_match(cells: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern)).as_py() is not False


def _bare(cells: pa.Array) -> pa.Array:
    """Without a currency sign, and with the minus in front: accountants write (5) and 5- for -5."""
    cells = pc.replace_substring_regex(cells, "^[$\u20ac\u00a3]\\s?|\\s?[$\u20ac\u00a3]$", "")
    return pc.replace_substring_regex(cells, "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$", r"-\1\2\3")


def number_marks(head: pa.RecordBatch, separator: str, name: str) -> dict[str, str]:
    """The decimal mark of each column whose numbers need rewriting. One table has one style."""
    point, comma, either, odd = {}, {}, {}, set()
    for column in head.schema.names:
        if words(column)[-1:] == ["id"]:
            continue
        cells = present(head[column])
        if not all_match(cells, NUMBER) or not all_match(head[column], "^[^#?]*$"):
            odd.add(column)
            if not all_match(_bare(cells[:20]), f"{POINT}|{COMMA}"):
                continue
            cells = _bare(cells)
        as_point, as_comma = column not in odd or all_match(cells, POINT), all_match(cells, COMMA)
        if as_point and as_comma:
            either[column] = cells
        elif as_point:
            point[column] = cells
        elif as_comma:
            comma[column] = cells
    if comma and not (point and separator == ","):  # beside 0.5, a quoted "1,2" is a list
        return dict.fromkeys(point, ".") | dict.fromkeys(comma | either, ",")
    for column, cells in either.items():
        unclear = cells.filter(pc.match_substring(cells, ","))
        if len(unclear) and not point:
            raise InputError(
                f"{name}: in column {column!r}, the comma in {unclear[0].as_py()!r} could mark decimals or "
                "thousands. Save the numbers with a decimal point and no thousands separator"
            )
    return {column: "." for column in point | either if column in odd}


def plain_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Rewrite 1.234,5 or $1,234.5 as 1234.5 and a missing number as nothing. Leave other cells alone."""
    trimmed = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(trimmed, pa.array(MISSING)), "", cells)
    if all_match(cells, r"^-?\d*$"):
        return cells
    if mark == "," and all_match(cells, r"^-?\d*,?\d*$"):  # the usual case, at a fifth of the cost
        return pc.replace_substring(cells, ",", ".")
    bare = _bare(trimmed)
    thousands, pattern = (".", COMMA) if mark == "," else (",", POINT)
    plain = pc.replace_substring(pc.replace_substring_regex(bare, f"[{thousands}{SPACES}]", ""), mark, ".")
    return pc.if_else(pc.and_(pc.match_substring_regex(bare, pattern), pc.not_equal(bare, "")), plain, cells)
