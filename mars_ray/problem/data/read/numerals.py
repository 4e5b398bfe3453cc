"""How a task's tables write their numbers (1.234,5 or $1,234.5), and rewriting them all in one plain way."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import ERRORS, NUMBER, all_match, present
from mars_ray.problem.data.read.names import listed, name_key, words
from mars_ray.problem.data.read.tables import Table

SPACES = " \u00a0\u202f'\u2019"  # between thousands
CURRENCY = "^[$\u20ac\u00a3][ \u00a0]?|[ \u00a0]?[$\u20ac\u00a3]$"
MINUS = "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$"  # accountants write (5) and 5- for -5
PATTERNS = {
    mark: rf"^[-+]?(\d+|[1-9]\d{{0,2}}([{other}{SPACES}]\d{{3}})+)?([{mark}]\d+)?([eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}
MARKS = {"point": ".", "comma": ",", None: None}
MAX_JUDGED, MAX_STRAYS = 300, 0.1  # cells of a column, and the share of them that may be words


@dataclass(frozen=True)
class NumberStyle:
    """How one column of one table writes its numbers."""

    marks: str  # the decimal marks that fit all its numbers
    odd: list[str]  # a sample of its numbers that have marks besides digits
    count: int  # its cells that are not missing
    strays: float  # how many of its cells are not numbers
    may_be_lists: bool  # such as 1,2
    has_errors: bool


def with_plain_numbers(
    tables: Sequence[Table],
    kept: Collection[str],
    decimal: str | None,
    known: Mapping[str, str] | None = None,
) -> tuple[list[Table], list[str], dict[str, str]]:
    """Rewrite the columns of numbers, but for those that are `kept`.

    Also returns a note of what changed, and the decimal mark of the tables with each separator. Those that are
    `known` from the training data settle what these tables leave in doubt.
    A column is numbers in all the tables that have it, or in none. Parquet and JSON only follow the others.
    """
    columns: dict[str, dict[str, NumberStyle]] = defaultdict(dict)  # by the column's key, then by table
    written = {
        name_key(c) for table in tables if table.separator for c in table.columns if words(c)[-1:] != ["id"]
    }
    for table in tables:
        for column in table.columns:
            if column not in kept and name_key(column) in written:
                columns[name_key(column)][table.name] = _style(table.sample[column], table.separator)
    shown: dict[str, set[str]] = defaultdict(set)  # the marks that each table surely uses
    for key, seen in list(columns.items()):
        if sum(s.strays for s in seen.values()) > MAX_STRAYS * sum(s.count for s in seen.values()):
            del columns[key]
            continue
        for name, style in seen.items():
            if len(style.marks) == 1 and not style.may_be_lists:
                shown[name].add(style.marks)
    results, changed, used = [], {}, {}
    for table in tables:
        alike = set().union(*(shown[other.name] for other in tables if other.separator == table.separator))
        trained = set((known or {}).get(table.separator, ""))
        marks = {}
        for column in (column for column in table.columns if name_key(column) in columns):
            seen = columns[name_key(column)]
            evidence = set().union(*(shown[name] for name in seen)) or alike
            own = seen[table.name]
            mark = _mark(table, column, own, evidence or trained, MARKS[decimal])
            if mark and own.odd:
                used[table.separator] = mark
            is_plain = not any(s.has_errors or not all(map(_is_plain, s.odd)) for s in seen.values())
            if mark == "," or (mark == "." and not is_plain):
                marks[column] = mark
                cells = [cell for cell in own.odd if mark == "," or not _is_plain(cell)]
                for cell in cells[:1] or ERRORS[1 : 1 + own.has_errors]:
                    changed[column] = f"{cell!r} as {plain_numbers(pa.array([cell]), mark)[0].as_py()!r}"
        results.append(table.derive(marks, partial(_rewritten, table, marks)) if marks else table)
    examples = ", ".join(list(dict.fromkeys(changed.values()))[:3])
    notes = [f"Solutions get plain numbers in {listed(list(changed))}: {examples}."] if changed else []
    return results, notes, used


_is_plain = re.compile(NUMBER).match


def _style(column: pa.Array, separator: str) -> NumberStyle:
    cells = present(column)
    marked = cells.filter(pc.match_substring_regex(cells, r"[^\d+-]|\d-"))
    places = range(0, len(marked), len(marked) // MAX_JUDGED + 1)
    sample = marked.take(pa.array(places, pa.int64())).to_pylist()
    bare = {cell: re.sub(MINUS, r"-\1\2\3", re.sub(CURRENCY, "", cell[:60])) for cell in sample}
    fits = {
        cell: {mark for mark, pattern in PATTERNS.items() if re.match(pattern, number, re.ASCII)}
        for cell, number in bare.items()
        if re.search(r"\d", number)
    }
    odd = [cell for cell, marks in fits.items() if marks]
    marks = "".join(sorted({".", ","}.intersection(*map(fits.__getitem__, odd))))
    strays = len(marked) * (1 - len(odd) / len(bare)) if bare else 0
    is_code = len(marked) == len(cells) and all(cell[0] == "(" or cell[-1] == "-" for cell in odd)
    is_list = any(re.fullmatch(r"\d+(,\d+){2,}", cell) and not fits[cell] for cell in bare)
    if not marks or is_list or is_code or len({*re.findall("[$\u20ac\u00a3]", "".join(odd))}) > 1:
        strays = float("inf") if len(cells) else 0
    pairs = [re.fullmatch(r"([1-9]\d*|0),([1-9]\d*|0)", cell) for cell in odd]
    may_be_lists = marks == "," and separator in (",", "") and all(pairs)
    if may_be_lists:  # the items of a list have like lengths
        may_be_lists = max(len(p[1]) for p in pairs if p) <= max(len(p[2]) for p in pairs if p)
    return NumberStyle(
        marks, odd, len(cells), strays, may_be_lists, pc.is_in(column, pa.array(ERRORS)).true_count > 0
    )


def _mark(table: Table, column: str, own: NumberStyle, evidence: set[str], given: str | None) -> str | None:
    """Return a column's decimal mark, or None to leave it as it is. Raises InputError where it is in doubt."""
    if given:
        return given if given in own.marks else None
    has_commas = any("," in cell for cell in own.odd)
    if own.marks == "," and not has_commas and "." in evidence:
        return None  # such as 192.168.100.200, where other columns have a decimal point
    if len(own.marks) == 1 and not own.may_be_lists:
        return own.marks
    if not has_commas and (not table.separator or table.name.lower().endswith(".xlsx")):
        return "."  # the numbers were stored as numbers
    if len(evidence) == 1:
        return next((mark for mark in evidence if mark in own.marks), None)
    unclear = [cell for cell in own.odd if re.search("[.,]", cell)]
    if not unclear or (not has_commas and not evidence and table.separator != ";"):
        return "."
    raise InputError(
        f"{table.name}: in column {column!r}, the {'comma' if has_commas else 'point'} in {unclear[0]!r} could "
        f"mark decimals or {'a list' if own.may_be_lists else 'thousands'}. Set task.decimal=comma or point, "
        "whichever marks decimals in these files"
    )


def _rewritten(table: Table, marks: dict[str, str]) -> Iterator[pa.RecordBatch]:
    for batch in table.batches():
        yield pa.record_batch(
            {c: plain_numbers(batch[c], marks[c]) if c in marks else batch[c] for c in table.columns}
        )


def plain_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Rewrite 1.234,5 or $1,234.5 as 1234.5, and a spreadsheet's error as nothing. Leave other cells alone."""
    if mark == "," and all_match(cells, r"^-?\d*,?\d*$"):  # the usual case, at a fifth of the cost
        return pc.replace_substring(cells, ",", ".")
    trimmed = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(trimmed, pa.array(ERRORS)), "", cells)
    bare = pc.replace_substring_regex(pc.replace_substring_regex(trimmed, CURRENCY, ""), MINUS, r"-\1\2\3")
    plain = pc.replace_substring_regex(bare, f"[{'.' if mark == ',' else ','}{SPACES}]", "")
    is_number = pc.and_(pc.match_substring_regex(bare, PATTERNS[mark]), pc.match_substring_regex(bare, r"\d"))
    return pc.if_else(is_number, pc.replace_substring(plain, mark, "."), cells)
