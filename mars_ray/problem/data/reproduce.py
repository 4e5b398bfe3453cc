"""Runs the solution and writes ./submission.csv. Needs Python alone, and the solution's own packages.

    python reproduce.py

It reads the prepared data in ./input. Where several solutions were blended, it runs each one in members/.
"""

import csv
import math
import operator
import re
import subprocess
import sys
from array import array
from collections.abc import Iterator, Mapping, MutableSequence, Sequence
from decimal import Decimal, InvalidOperation
from functools import cache, reduce
from pathlib import Path
from typing import Any, TypedDict

SUM_ROUNDING = 1e-9


class Spec(TypedDict):
    listing: str  # the table in input/ that lists the rows
    id_columns: list[str]
    outputs: list[str]  # the columns that solutions predict
    header: list[str]  # of the final file
    sources: list[str]  # for each of those, an output or a column of that table
    numeric: bool  # average numbers; otherwise vote
    classes: list[str]
    probabilities: bool
    exclusive: bool  # a row's probabilities sum to 1


def canonical(cell: str) -> str:
    """One spelling for what a data frame may turn an id or a label into: 007, 7 and 7.0, or TRUE and True."""
    text = cell.strip().lower()
    try:
        number = Decimal({"true": "1", "false": "0"}.get(text, text))
        return str(number.normalize()) if number.is_finite() and "_" not in text else text
    except (InvalidOperation, ArithmeticError):
        return text


def format_number(value: float) -> str:
    """The shortest text that reads back as the value, as Arrow writes it: 100, 0.000001, 1e-7, 1e+10."""
    if value == 0 or 1e-4 <= abs(value) < 1e10 or not math.isfinite(value):
        return repr(value).removesuffix(".0")
    number = Decimal(repr(value)).normalize()
    return format(number, "f" if -6 <= number.adjusted() < 10 else "e")


def quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if re.search('[,"\r\n]', cell) else cell


def _read_rows(path: Path, names: Sequence[str]) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = filter(None, csv.reader(file))
        places = list(map(next(rows).index, names))
        for row in rows:
            yield [row[place] for place in places]


def _read_member(spec: Spec, path: Path, ids: Sequence[str]) -> Iterator[Sequence[Any]]:
    """A submission's predictions, row by row in the order of `ids`. Each cell takes 8 bytes until then."""
    classes = spec["classes"]
    spelling = {canonical(name): name for name in classes}
    label = cache(lambda cell: cell if not classes or cell in classes else spelling[canonical(cell)])
    cells: MutableSequence[Any] = array("d") if spec["numeric"] else []
    given, named, width = [], len(spec["id_columns"]), len(spec["outputs"])
    for row in _read_rows(path, [*spec["id_columns"], *spec["outputs"]]):
        given.append("|".join(row[:named]))
        cells.extend(map(float if spec["numeric"] else label, row[named:]))
    order: Sequence[int] = range(len(ids))
    if given != ids:
        rows = {key: row for row, key in enumerate(given)}
        loose = {} if all(key in rows for key in ids) else {canonical(key): row for key, row in rows.items()}
        order = array("q", (rows[key] if key in rows else loose[canonical(key)] for key in ids))
    found = (cells[row * width : (row + 1) * width] for row in order)
    return (_probabilities(row, spec["exclusive"]) for row in found) if spec["probabilities"] else found


def _probabilities(row: Sequence[float], exclusive: bool) -> Sequence[float]:
    row = [min(max(value, 0.0), 1.0) for value in row]
    total = reduce(operator.add, row)
    return [value / total for value in row] if exclusive and abs(total - 1) > SUM_ROUNDING else row


def _vote(cells: Sequence[str], weights: Sequence[float]) -> str:
    tally: dict[str, float] = {}
    for cell, weight in zip(cells, weights, strict=True):
        tally[cell] = tally.get(cell, 0) + weight
    return quote(max(tally, key=lambda cell: round(tally[cell], 9)))  # a tie goes to the earlier member


def _average(values: Sequence[float], weights: Sequence[float]) -> str:
    if len(values) == 1:
        return format_number(values[0])
    total = -0.0  # adding to it changes nothing, not even the sign of a zero
    for value, weight in zip(values, weights, strict=True):  # sum() rounds differently from Python 3.12 on
        total += value * weight
    return format_number(total / math.fsum(weights))


def combine(
    spec: Spec, test: Path, submissions: Sequence[Path], weights: Sequence[float], destination: Path
) -> None:
    """Write the weighted mean or vote of the submissions, under the final header and in the order of `test`."""
    ids = list(map("|".join, _read_rows(test, spec["id_columns"])))
    members = [_read_member(spec, path, ids) for path in submissions]
    keys = [name for name in spec["sources"] if name not in spec["outputs"]]
    places = list(map([*keys, *spec["outputs"]].index, spec["sources"]))
    merge = _average if spec["numeric"] else _vote
    with open(destination, "w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(quote, spec["header"])) + "\n")
        for named, *rows in zip(_read_rows(test, keys), *members, strict=True):
            cells = [quote(cell.strip()) for cell in named]
            cells += [merge(column, weights) for column in zip(*rows, strict=True)]
            file.write((",".join([cells[place] for place in places]) or '""') + "\n")


def reproduce(here: Path, spec: Spec, members: Mapping[str, tuple[float, Sequence[str]]]) -> None:
    submissions, weights = [], [weight for weight, _ in members.values()]
    for name, (_, scripts) in members.items():
        folder = here / name
        if not (folder / "input").exists():
            (folder / "input").symlink_to("../../input")
        (folder / "submission.csv").unlink(missing_ok=True)
        for script in scripts:
            subprocess.run([sys.executable, script], cwd=folder, check=True)
        submissions.append(folder / "submission.csv")
    combine(spec, here / "input" / spec["listing"], submissions, weights, here / "submission.csv")
