"""Columns of text cells, and what they hold as numbers, codes and positions."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mars_ray.problem.cache import digest
from mars_ray.problem.data.reproduce import canonical

Array = NDArray[Any]
MISSING = ["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#DIV/0!", "#VALUE!"]
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@cache
def missing_words() -> pa.Array:
    return pa.array(MISSING)


def present(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return trimmed.filter(pc.invert(pc.is_in(trimmed, missing_words())))


def all_match(cells: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern)).as_py() is not False


def texts(values: Iterable[object] | Array) -> pa.Array:
    return pa.array(values if isinstance(values, np.ndarray) else list(values)).cast(pa.string())


def to_numpy(cells: pa.Array) -> Array:
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def is_missing(cells: pa.Array) -> Array:
    return to_numpy(pc.is_in(cells, missing_words()))


def numbers(cells: pa.Array) -> Array:
    """Parse cells as floats, with NaN where a cell is not a number."""
    valid = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, "nan")
    return to_numpy(valid.cast(pa.float64()))


def has_fractions(values: Array) -> bool:
    return bool((values > np.floor(values)).any())


def positions(cells: pa.Array, among: pa.Array) -> Array:
    """Each cell's index in `among`, or -1."""
    return to_numpy(pc.index_in(cells, among).fill_null(-1))


def locate(cells: pa.Array, among: pa.Array) -> Array:
    """Positions, allowing for the respelling that data frames do (7.0 for 007)."""
    found = positions(cells, among)
    if (found < 0).any():
        encoded = cells.dictionary_encode()
        loose = {canonical(cell): index for index, cell in enumerate(among.to_pylist())}
        again = np.array([loose.get(canonical(cell), -1) for cell in encoded.dictionary.to_pylist()])
        found = np.where(found < 0, again[encoded.indices.to_numpy()], found)
    return found


def codes(cells: pa.Array) -> Array:
    return to_numpy(cells.dictionary_encode().indices)


def random_keys(count: int, seed: int) -> Array:
    """A random key per row (SplitMix64). Unlike numpy's streams, it is the same in every release."""
    keys = (np.arange(count, dtype=np.uint64) + np.uint64(int(digest(seed)[:15], 16))) * 0x9E3779B97F4A7C15
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return np.asarray(keys ^ (keys >> 31))


def raw_bytes(cells: pa.Array) -> bytes:
    _, offsets, data = cells.buffers()
    if not len(cells):
        return b""
    ends = np.frombuffer(offsets, np.int32)
    return bytes(data[ends[cells.offset] : ends[cells.offset + len(cells)]]) if data else b""
