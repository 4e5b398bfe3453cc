"""Writing columns of text cells as CSV."""

import io
from collections.abc import Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.read.cells import raw_bytes
from mars_ray.problem.data.reproduce import quote


def write_header(file: IO[bytes], names: Sequence[str]) -> None:
    file.write((",".join(map(quote, names)) + "\n").encode())


def csv_lines(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row as CSV text. Arrow's own writer quotes every text cell, and here all cells are text."""
    return pc.binary_join_element_wise(*map(_quote_all, columns), ",")


def write_lines(file: IO[bytes], pieces: Sequence[pa.Array]) -> None:
    """Write rows from their pieces, each a result of csv_lines."""
    joined = [part for piece in pieces for part in (",", piece)][1:]
    file.write(raw_bytes(pc.binary_join_element_wise(*joined, "\n", "")))


def write_rows(file: IO[bytes], columns: Sequence[pa.Array]) -> None:
    lines = csv_lines(columns)
    if len(columns) == 1:  # readers skip an empty line
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    write_lines(file, [lines])


def to_csv(header: Sequence[str], columns: Sequence[pa.Array]) -> bytes:
    file = io.BytesIO()
    write_header(file, header)
    write_rows(file, columns)
    return file.getvalue()


def _quote_all(cells: pa.Array) -> pa.Array:
    joined = raw_bytes(cells)
    if not any(mark in joined for mark in (b",", b'"', b"\r", b"\n")):
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[,"\r\n]'), quoted, cells)
