"""Clean tables of text cells. Each is parsed once per machine into an Arrow file, and read back in pieces."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mars_ray.task import formats
from mars_ray.task.dialect import NUMBER, missing_words
from mars_ray.task.files import Files, digest, once

Array = NDArray[Any]
HEAD_ROWS = 2000


@dataclass(frozen=True)
class Table:
    name: str
    path: Path
    columns: list[str]

    @cached_property
    def rows(self) -> int:
        return len(self.column(self.columns[0]))

    @cached_property
    def head(self) -> pa.RecordBatch:
        return next((batch for batch in self.batches() if len(batch)), next(self.batches())).slice(
            0, HEAD_ROWS
        )

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        wanted = set(columns or self.columns)
        fields = [index for index, name in enumerate(self.columns) if name in wanted]
        # Not memory-mapped: mapped pages would count as this process's memory.
        with pa.OSFile(str(self.path)) as file:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=fields))
            for number in range(reader.num_record_batches):
                batch = reader.get_batch(number).rename_columns([self.columns[index] for index in fields])
                yield batch.select(columns or self.columns)

    def column(self, name: str) -> pa.Array:
        """One column, without the spaces around its cells."""
        return pa.concat_arrays([pc.utf8_trim_whitespace(batch[0]) for batch in self.batches([name])])

    def find(self, name: str) -> str | None:
        return find(name, self.columns)

    def spelled_like(self, names: Sequence[str]) -> "Table":
        """The same table, with another table's spelling of the columns that they share."""
        known = set(names)
        free = {fold(name): name for name in known - set(self.columns)}
        return replace(self, columns=[c if c in known else free.pop(fold(c), c) for c in self.columns])


def fold(name: str) -> str:
    return re.sub(r"[\s_]+", "", name.casefold())


def find(name: str, names: Sequence[str]) -> str | None:
    return name if name in names else next((other for other in names if fold(other) == fold(name)), None)


def open_table(files: Files, name: str) -> Table:
    return store(files, name, files.key(name), lambda: formats.read(files.path(name), name))


def store(files: Files, name: str, key: object, batches: Callable[[], Iterator[pa.RecordBatch]]) -> Table:
    def write(path: Path) -> None:
        stream = batches()
        first = next(stream)
        with pa.ipc.new_file(str(path), first.schema) as writer:
            writer.write_batch(first)
            for batch in stream:
                writer.write_batch(batch)

    path = once(files.scratch / "tables" / digest(key), write)
    with pa.OSFile(str(path)) as file:
        return Table(name, path, pa.ipc.open_file(file).schema.names)


def texts(values: Iterable[object] | Array) -> pa.Array:
    return pa.array(values if isinstance(values, np.ndarray) else list(values)).cast(pa.string())


def mask(flags: pa.Array) -> Array:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


def is_missing(cells: pa.Array) -> Array:
    return mask(pc.is_in(cells, missing_words()))


def numbers(cells: pa.Array) -> Array:
    """NaN where a cell is not a number."""
    valid = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, "nan")
    return mask(valid.cast(pa.float64()))


def positions(cells: pa.Array, among: pa.Array) -> Array:
    """-1 where a cell is not among the others."""
    return mask(pc.index_in(cells, among).fill_null(-1))


def codes(cells: pa.Array) -> Array:
    return mask(cells.dictionary_encode().indices)


def shuffled(count: int, seed: int) -> Array:
    """A random key per row (SplitMix64). Unlike numpy's streams, it is the same in every release."""
    keys = (np.arange(count, dtype=np.uint64) + np.uint64(int(digest(seed)[:15], 16))) * 0x9E3779B97F4A7C15
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return np.asarray(keys ^ (keys >> 31))


def write_header(file: IO[bytes], names: Sequence[str]) -> None:
    file.write((",".join(_quote(name) for name in names) + "\n").encode())


def csv_lines(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row as CSV text. Arrow's own writer quotes every text cell, and here all cells are text."""
    return pc.binary_join_element_wise(*map(_quote_all, columns), ",")


def write_lines(file: IO[bytes], pieces: Sequence[pa.Array]) -> None:
    """Write rows from their pieces, each a result of csv_lines."""
    joined = [part for piece in pieces for part in (",", piece)][1:]
    file.write(raw_bytes(pc.binary_join_element_wise(*joined, "\n", "")))


def write_rows(file: IO[bytes], columns: Sequence[pa.Array]) -> None:
    write_lines(file, [csv_lines(columns)])


def raw_bytes(cells: pa.Array) -> bytes:
    _, offsets, data = cells.buffers()
    if not len(cells):
        return b""
    ends = np.frombuffer(offsets, np.int32)
    return bytes(data[ends[cells.offset] : ends[cells.offset + len(cells)]]) if data else b""


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if re.search('[,"\r\n]', cell) else cell


def _quote_all(cells: pa.Array) -> pa.Array:
    joined = raw_bytes(cells)
    if not any(mark in joined for mark in (b",", b'"', b"\r", b"\n")):
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[,"\r\n]'), quoted, cells)
