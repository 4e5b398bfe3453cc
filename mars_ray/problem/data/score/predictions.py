"""A node's predictions.parquet: the validation rows, then the test rows, under the user's own ids."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.submission import SubmissionFormat


def to_parquet(form: SubmissionFormat, ids: pa.Array, values: Array, validation_rows: int) -> bytes:
    cells = list(values.T) if form.numeric else form.cells(values)
    columns = [np.arange(len(values)) < validation_rows, ids, *cells]
    table = pa.table(columns, ["is_validation_row", form.id_column, *form.outputs])
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", use_dictionary=form.kind == "label")
    return file.getvalue()


def from_parquet(form: SubmissionFormat, predictions: bytes | Path, start: int, stop: int) -> Array:
    """The values of a range of rows. Rows after it are not decoded."""
    source = predictions if isinstance(predictions, Path) else pa.BufferReader(predictions)
    batches, rows = [], 0
    with pq.ParquetFile(source, pre_buffer=False, buffer_size=2**16) as file:
        for batch in file.iter_batches(use_threads=False):
            batches.append(batch)
            if (rows := rows + len(batch)) >= stop:
                break
    return form.table_values(pa.Table.from_batches(batches)[start:stop].columns[2:], stop - start)
