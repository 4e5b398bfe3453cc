"""How a table writes its numbers (1.234,5 or $1,234.5), and rewriting them plainly."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import MISSING, NUMBER, all_match, missing_words
from mars_ray.problem.data.read.names import words

SPACES = " \u00a0\u202f'\u2019"  # between thousands
CURRENCY = "^[$\u20ac\u00a3] ?| ?[$\u20ac\u00a3]$"
MINUS = "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$"  # accountants write (5) and 5- for -5
POINT = rf"^[-+]?(\d+|[1-9]\d{{0,2}}([,{SPACES}]\d{{3}})+)?(\.\d+)?([eE][-+]?\d+)?$"
COMMA = rf"^[-+]?(\d+|[1-9]\d{{0,2}}([.{SPACES}]\d{{3}})+)?(,\d+)?([eE][-+]?\d+)?$"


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
