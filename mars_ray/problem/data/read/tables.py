"""Tables of text cells. Each file is parsed once into an Arrow file, and read back in pieces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import UnknownLayout
from mars_ray.problem.cache import digest, file_key, once
from mars_ray.problem.data.read.cells import are_distinct
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.read.names import find_name, name_key
from mars_ray.threads import ahead

HEAD_ROWS, SAMPLE_CELLS = 2000, 2 * 10**6
Batches = Callable[[], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class Table:
    name: str
    path: Path
    fields: dict[str, int]  # each column's place in the Arrow file
    separator: str = ""  # of the user's file; none for Parquet and JSON
    _distinct: dict[str, pa.Array] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def columns(self) -> list[str]:
        return list(self.fields)

    @cached_property
    def _sizes(self) -> list[int]:
        return [len(batch) for batch in self.batches(self.columns[:1])]

    @property
    def rows(self) -> int:
        return sum(self._sizes)

    @cached_property
    def head(self) -> pa.RecordBatch:
        return next((batch for batch in self.batches() if len(batch)), next(self.batches()))[:HEAD_ROWS]

    @cached_property
    def sample(self) -> pa.RecordBatch:
        """The whole table or, of a large one, its first and last pieces and evenly spaced ones between."""
        filled = [number for number, size in enumerate(self._sizes) if size]
        step = self.rows * len(self.fields) // SAMPLE_CELLS + 1
        batches = self.batches(numbers=sorted({*filled[::step], *filled[-1:]}))
        return pa.concat_batches(list(batches))

    def batches(self, columns: Sequence[str] = (), numbers: Sequence[int] = ()) -> Iterator[pa.RecordBatch]:
        names = sorted(columns or self.columns, key=self.fields.__getitem__)
        options = pa.ipc.IpcReadOptions(
            included_fields=[self.fields[name] for name in names], use_threads=False
        )
        with pa.OSFile(str(self.path)) as file:  # not mapped: the pages would count as this process's memory
            reader = pa.ipc.open_file(file, options=options)
            for number in numbers or range(reader.num_record_batches):
                yield reader.get_batch(number).rename_columns(names).select(columns or self.columns)

    def pieces(self, columns: Sequence[str] = ()) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """Yield each batch with the rows that it holds."""
        start = 0
        for batch in self.batches(columns):
            yield slice(start, start + len(batch)), batch
            start += len(batch)

    def column(self, name: str) -> pa.Array:
        """One column, without the spaces around its cells."""
        pieces = [pc.utf8_trim_whitespace(batch[0]) for batch in self.batches([name])]
        if sum(piece.nbytes for piece in pieces) >= 2**31:
            raise UnknownLayout(f"column {name!r} of {self.name} holds more than 2 GB of text")
        return pa.concat_arrays(pieces)

    def distinct(self, name: str) -> pa.Array:
        if name not in self._distinct:
            self._distinct[name] = pc.unique(pa.chunked_array(batch[0] for batch in self.batches([name])))
        return self._distinct[name]

    def is_unique(self, name: str) -> bool:
        return are_distinct(self.head[name]) and are_distinct(self.column(name))

    def find(self, name: str) -> str | None:
        return find_name(name, self.columns)

    def spelled_like(self, names: Sequence[str]) -> "Table":
        """The same table, with another table's spelling of the columns that they share."""
        known = set(names)
        free = {name_key(name): name for name in known - set(self.columns)}
        fields = {c if c in known else free.pop(name_key(c), c): n for c, n in self.fields.items()}
        return self if list(fields) == self.columns else replace(self, fields=fields)

    def derive(self, key: object, batches: Batches) -> "Table":
        """A table that is computed from this one. `key` is all else that it depends on."""
        return cached_table(self.path.parent, self.name, (self.path, self.fields, key), batches)

    def with_columns(self, columns: Mapping[str, pa.Array], key: object) -> "Table":
        """This table with columns added or replaced. `key` is what their cells depend on."""

        def batches() -> Iterator[pa.RecordBatch]:
            for rows, batch in self.pieces():
                own = dict(zip(self.columns, batch.columns, strict=True))
                yield pa.record_batch(own | {name: cells[rows] for name, cells in columns.items()})

        return self.derive((list(columns), key), batches) if columns else self


def open_table(files: DataFiles, name: str) -> Table:
    """Read one of the user's tables. The empty, unnamed columns that spreadsheets leave are not part of it."""
    path, encoding = files.path(name), files.encoding_of(name)
    key = file_key(path), encoding
    table = cached_table(files.scratch / "tables", name, key, lambda: read_batches(path, name, encoding))
    empty = {c for c in table.columns if c.startswith("Unnamed: ") and not pc.max(table.column(c)).as_py()}
    return replace(table, fields={c: n for c, n in table.fields.items() if c not in empty} or table.fields)


def memory_table(files: DataFiles, name: str, columns: dict[str, list[str]]) -> Table:
    return cached_table(files.scratch / "tables", name, columns, lambda: iter([pa.record_batch(columns)]))


def cached_table(folder: Path, name: str, key: object, batches: Batches) -> Table:
    return arrow_table(name, once(folder / digest(key), lambda path: write_arrow(path, batches())))


def arrow_table(name: str, path: Path) -> Table:
    with pa.OSFile(str(path)) as file:
        schema = pa.ipc.open_file(file).schema
    separator = (schema.metadata or {}).get(b"separator", b"").decode()
    return Table(name, path, {column: place for place, column in enumerate(schema.names)}, separator)


def write_arrow(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    """Write an Arrow IPC file. There must be at least one batch."""
    first = next(batches)
    with pa.ipc.new_file(str(path), first.schema) as writer:
        writer.write_batch(first)
        for batch in ahead(batches):
            writer.write_batch(batch)
