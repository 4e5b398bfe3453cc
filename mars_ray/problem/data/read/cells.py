"""Columns of text cells, and what they hold as numbers, codes and positions."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mars_ray.problem.cache import digest
from mars_ray.problem.data.reproduce import canonical

Array = NDArray[Any]
ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]  # a spreadsheet's
MISSING = ["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", *ERRORS]
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@cache
def missing_words() -> pa.Array:
    return pa.array(MISSING)


def present(cells: pa.Array) -> pa.Array:
    """Return the cells that are not missing, trimmed."""
    trimmed = pc.utf8_trim_whitespace(cells)
    return trimmed.filter(pc.invert(pc.is_in(trimmed, missing_words())))


def all_match(cells: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern)).as_py() is not False


def texts(values: Iterable[object] | Array) -> pa.Array:
    return pa.array(values if isinstance(values, np.ndarray) else list(values)).cast(pa.string())


def as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        raise ValueError("it has a column of raw bytes: save those as files, and list their names")
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return "" if value is None else str(value)


def to_numpy(cells: pa.Array) -> Array:
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def is_missing(cells: pa.Array) -> Array:
    return to_numpy(pc.is_in(cells, missing_words()))


def numbers(cells: pa.Array) -> Array:
    """Parse cells as floats, with NaN where a cell is not a number."""
    with suppress(pa.ArrowInvalid):
        cells[:20].cast(pa.float64())  # a cast that fails is slow
        return to_numpy(cells.cast(pa.float64()))
    valid = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, "nan")
    return to_numpy(valid.cast(pa.float64()))


def has_fractions(values: Array) -> bool:
    return bool((values > np.floor(values)).any())


def are_distinct(cells: pa.Array) -> bool:
    is_counter = (
        np.isfinite(numbers(cells[:20])).all() and (np.diff(np.sort(numbers(cells), kind="stable")) > 0).all()
    )
    return bool(is_counter or pc.count_distinct(cells).as_py() == len(cells))  # hashing is ten times slower


def positions(cells: pa.Array, among: pa.Array) -> Array:
    """Each cell's index in `among`, or -1."""
    return to_numpy(pc.index_in(cells, among).fill_null(-1))


def locate(cells: pa.Array, among: pa.Array) -> Array:
    """Like `positions`, but also matches a cell that a data frame has respelled, such as 7.0 for 007."""
    found = positions(cells, among)
    if (found < 0).any():
        encoded = cells.dictionary_encode()
        loose = {canonical(cell): index for index, cell in enumerate(among.to_pylist())}
        again = np.array([loose.get(canonical(cell), -1) for cell in encoded.dictionary.to_pylist()])
        found = np.where(found < 0, again[encoded.indices.to_numpy()], found)
    return found


def codes(cells: pa.Array) -> Array:
    """Number the distinct cells from 0, in order of first appearance."""
    return to_numpy(cells.dictionary_encode().indices)


def row_codes(columns: Iterable[pa.Array], rows: int) -> Array:
    """Number the rows from 0 by their cells in these columns. Equal rows get one number."""
    found = np.zeros(rows, np.int64)
    for cells in columns:
        found = codes(pa.array(found * rows + codes(cells))).astype(np.int64)
    return found


def row_positions(columns: Sequence[pa.Array], among: Sequence[pa.Array]) -> Array:
    """Each row's first index among other rows of the same columns, or -1."""
    count = len(columns[0])
    joined = (pa.concat_arrays(pair) for pair in zip(columns, among, strict=True))
    both = pa.array(row_codes(joined, count + len(among[0])))
    return positions(both[:count], both[count:])


def random_keys(count: int, seed: int) -> Array:
    """A random key per row (SplitMix64). Unlike numpy's streams, it is the same in every release."""
    keys = (np.arange(count, dtype=np.uint64) + np.uint64(int(digest(seed)[:15], 16))) * 0x9E3779B97F4A7C15
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return np.asarray(keys ^ (keys >> 31))


def raw_bytes(cells: pa.Array) -> bytes:
    """Return the text of all the cells, end to end."""
    _, offsets, data = cells.buffers()
    if not len(cells):
        return b""
    ends = np.frombuffer(offsets, np.int32)
    return bytes(data[ends[cells.offset] : ends[cells.offset + len(cells)]]) if data else b""
