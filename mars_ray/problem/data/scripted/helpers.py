"""What layout.py may import, and the program that calls it. It runs under the solutions' Python."""

from __future__ import annotations

import csv
import hashlib
import importlib
import io
import json
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

FIELDS = ("id", "group", "time", "label", "split", "file", "content")
BLOCK = 2**24  # bytes, in which a row must fit


def link(source: str | Path, target: str | Path) -> None:
    """Put a file of the data, or each file of a folder, at `target` without copying it."""
    if os.path.isdir(source):
        for name in os.listdir(source):
            link(os.path.join(source, name), os.path.join(target, name))
    elif not os.path.exists(source):
        raise FileNotFoundError(source)
    elif not (os.path.islink(target) and os.readlink(target) == os.path.abspath(source)):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.symlink(os.path.abspath(source), target)


def copy_rows(
    source: str | Path,
    target: str | Path,
    column: str,
    values: Iterable[object],
    drop: Collection[str] = (),
    separator: str = ",",
) -> None:
    """Stream the rows of a CSV or Parquet file whose `column` holds one of `values`. No cell changes."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    is_parquet = str(source).lower().endswith((".parquet", ".pq"))
    wanted, is_whole = pa.array(list(map(str, values)), pa.string()), not drop
    schema, batches = _parquet(source) if is_parquet else _csv(source, separator)
    if lacking := {column, *drop}.difference(schema.names):
        raise KeyError(f"{source} has no column {min(lacking)!r}, only {schema.names[:50]}")
    names = [name for name in schema.names if name not in drop]

    def kept() -> Iterator[Any]:
        nonlocal is_whole
        for table in _gathered(batches, 100 * len(wanted)):  # each look-up hashes all the values anew
            rows = table.filter(pc.is_in(table[column].cast(pa.string()), wanted))
            is_whole = is_whole and len(rows) == len(table)
            yield rows.select(names)

    os.makedirs(os.path.dirname(target), exist_ok=True)
    if is_parquet:
        with pq.ParquetWriter(target, schema.empty_table().select(names).schema) as writer:
            for table in kept():
                writer.write_table(table)
    else:
        _write_csv(target, names, kept(), separator)
    if is_whole and Path(source).suffix == Path(target).suffix:
        os.unlink(target)
        link(source, target)


def _gathered(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Yield tables of at least `size` bytes, within bounds."""
    import pyarrow as pa

    held, total = [], 0
    for batch in batches:
        held.append(batch)
        if (total := total + batch.nbytes) >= min(max(size, BLOCK), 8 * BLOCK):
            yield pa.Table.from_batches(held)
            held, total = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _parquet(source: str | Path) -> tuple[Any, Iterable[Any]]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(source, pre_buffer=False)
    return file.schema_arrow, file.iter_batches(use_threads=False)


def _csv(source: str | Path, separator: str) -> tuple[Any, Iterable[Any]]:
    import pyarrow as pa
    import pyarrow.csv

    with pa.input_stream(str(source)) as stream:
        head = stream.read(BLOCK).decode("utf-8-sig", "replace")
    names = next(csv.reader(io.StringIO(head, newline=""), delimiter=separator))
    longest = max(map(len, head.split("\n")))
    reader = pyarrow.csv.open_csv(
        str(source),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=min(8 * BLOCK, max(2**21, 100 * longest))),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return reader.schema, reader


def _write_csv(target: str | Path, names: list[str], tables: Iterable[Any], separator: str) -> None:
    import pyarrow as pa
    import pyarrow.csv

    def text(table: Any, quoting: str) -> Any:
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
        pyarrow.csv.write_csv(table, buffer := pa.BufferOutputStream(), options)
        return buffer.getvalue()

    csv.writer(header := io.StringIO(), delimiter=separator, lineterminator="\n").writerow(names)
    with pa.output_stream(str(target)) as file:
        file.write(header.getvalue().encode())
        for table in tables:
            try:  # Arrow quotes every cell of text or none, and readers skip a line that is empty
                file.write(text(table, "none" if names[1:] else "needed"))
            except pa.ArrowInvalid:
                file.write(text(table, "needed"))


def content_digest(content: str) -> str:
    return hashlib.sha1(content.strip().encode(errors="replace")).hexdigest()[:20]


def _write_units(units: Any, data: Path) -> None:
    with open("units.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(FIELDS)
        for unit in units.to_dict("records") if hasattr(units, "to_dict") else units:
            if unknown := set(unit).difference(FIELDS):
                raise KeyError(f"a unit has the key {min(unknown)!r}, which is none of {FIELDS}")
            *cells, path, content = (
                "" if value is None or value != value else str(value) for value in map(unit.get, FIELDS)
            )
            writer.writerow([*cells, path.removeprefix(f"{data}/"), content and content_digest(content)])


def main() -> None:
    request, layout = json.loads(Path("request.json").read_bytes()), importlib.import_module("layout")
    data, out = Path("data").resolve(), Path("out").resolve()
    out.mkdir()
    if request["call"] == "units":
        plan = {name.lower(): value for name, value in vars(layout).items() if name.isupper()}
        plan = {name: value for name, value in plan.items() if name in request["constants"]}
        Path("plan.json").write_text(json.dumps(plan | {"notes": layout.__doc__ or ""}), "utf-8")
        _write_units(layout.units(data), data)
    elif request["call"] == "write_train":
        layout.write_train(data, request["ids"], out)
    elif request["call"] == "write_test":
        layout.write_test(data, request["ids"], out, out.with_name("answers.csv"))
    else:
        layout.write_new(data, out)


if __name__ == "__main__":
    main()
