"""Clean tables of text cells. Each is parsed once per machine into an Arrow file, and read back in pieces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.cache import digest, file_key, once
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.read.names import find_name, name_key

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
        return find_name(name, self.columns)

    def spelled_like(self, names: Sequence[str]) -> "Table":
        """The same table, with another table's spelling of the columns that they share."""
        known = set(names)
        free = {name_key(name): name for name in known - set(self.columns)}
        return replace(self, columns=[c if c in known else free.pop(name_key(c), c) for c in self.columns])


def open_table(files: DataFiles, name: str) -> Table:
    return cached_table(files, name, file_key(files.path(name)), lambda: read_batches(files.path(name), name))


def cached_table(
    files: DataFiles, name: str, key: object, batches: Callable[[], Iterator[pa.RecordBatch]]
) -> Table:
    path = once(files.scratch / "tables" / digest(key), lambda path: write_arrow(path, batches()))
    return arrow_table(name, path)


def arrow_table(name: str, path: Path) -> Table:
    with pa.OSFile(str(path)) as file:
        return Table(name, path, pa.ipc.open_file(file).schema.names)


def write_arrow(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    """Write an Arrow IPC file. There must be at least one batch."""
    first = next(batches)
    with pa.ipc.new_file(str(path), first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
