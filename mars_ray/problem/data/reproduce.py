"""Runs the solution and writes ./submission.csv. Needs Python alone, and the solution's own packages.

    python reproduce.py

It reads the prepared data in ./input. Where several solutions were blended, it runs each one in members/.
"""

import csv
import io
import math
import subprocess
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TypedDict


class Spec(TypedDict):
    id_column: str
    outputs: list[str]  # the columns that solutions predict
    header: list[str]  # of the final file
    sources: list[str]  # for each of those, an output or a column of test.csv
    numeric: bool  # average numbers; otherwise vote
    classes: list[str]


def canonical(cell: str) -> str:
    """One spelling for what a data frame may turn an id or a label into: 007, 7 and 7.0, or TRUE and True."""
    text = cell.strip().lower()
    try:
        number = Decimal({"true": "1", "false": "0"}.get(text, text))
        return str(number.normalize()) if number.is_finite() else text
    except (InvalidOperation, ArithmeticError):
        return text


def read_columns(data: bytes) -> dict[str, list[str]]:
    csv.field_size_limit(2**31 - 1)
    header, *rows = filter(None, csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    return {name: [row[index] for row in rows] for index, name in enumerate(header)}


def _locate(wanted: Sequence[str], given: Sequence[str]) -> list[int]:
    exact = {cell: index for index, cell in enumerate(given)}
    if all(cell in exact for cell in wanted):
        return [exact[cell] for cell in wanted]
    loose = {canonical(cell): index for index, cell in enumerate(given)}
    return [exact[cell] if cell in exact else loose[canonical(cell)] for cell in wanted]


def _vote(cells: Sequence[str], weights: Sequence[float]) -> str:
    tally: dict[str, float] = {}
    for cell, weight in zip(cells, weights, strict=True):
        tally[cell] = tally.get(cell, 0) + weight
    return max(tally, key=lambda cell: round(tally[cell], 9))  # a tie goes to the earlier member


def _average(cells: Sequence[str], weights: Sequence[float]) -> str:
    total = math.fsum(float(cell) * weight for cell, weight in zip(cells, weights, strict=True))
    return repr(float(cells[0]) if len(cells) == 1 else total / math.fsum(weights))


def combine(
    spec: Spec, test: Mapping[str, Sequence[str]], submissions: Sequence[bytes], weights: Sequence[float]
) -> bytes:
    members = [read_columns(submission) for submission in submissions]
    orders = [_locate(test[spec["id_column"]], member[spec["id_column"]]) for member in members]
    merge = _average if spec["numeric"] else _vote
    columns = dict(test)
    for output in spec["outputs"]:
        values = [
            [member[output][row] for row in order] for member, order in zip(members, orders, strict=True)
        ]
        if classes := spec["classes"]:
            values = [[classes[index] for index in _locate(cells, classes)] for cells in values]
        columns[output] = [merge(cells, weights) for cells in zip(*values, strict=True)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(spec["header"])
    writer.writerows(zip(*(columns[source] for source in spec["sources"]), strict=True))
    return text.getvalue().encode()


def reproduce(here: Path, spec: Spec, weights: Mapping[str, float]) -> None:
    submissions = []
    for name in weights:
        folder = here / name
        if not (folder / "input").exists():
            (folder / "input").symlink_to("../../input")
        (folder / "submission.csv").unlink(missing_ok=True)
        subprocess.run([sys.executable, "main.py"], cwd=folder, check=True)
        submissions.append((folder / "submission.csv").read_bytes())
    test = read_columns((here / "input/test.csv").read_bytes())
    (here / "submission.csv").write_bytes(combine(spec, test, submissions, list(weights.values())))
