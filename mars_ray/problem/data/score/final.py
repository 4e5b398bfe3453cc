"""The submission that the user gets: under their own header and ids, and in their order."""

import inspect
import pprint
from collections.abc import Mapping, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.csv

from mars_ray.problem.data import reproduce
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.write_csv import write_header, write_rows

PIECE_CELLS = 2**17  # written at a time


class FinalSubmission:
    def __init__(
        self, form: SubmissionFormat, header: Sequence[tuple[str, str]], rows: pa.RecordBatch, listing: str
    ) -> None:
        """`header` gives each column's name and source: an output, or a column of `rows`, as input/`listing` has it."""
        self._form, self.count = form, len(rows)
        self.sources = [source for _, source in header]
        outputs = set(form.outputs)
        self._keys = {name: rows[name] for name in self.sources if name not in outputs}
        self._spec = reproduce.Spec(
            listing=listing,
            id_columns=form.id_columns,
            outputs=form.outputs,
            header=[name for name, _ in header],
            sources=self.sources,
            numeric=form.numeric,
            classes=form.classes if form.kind == "label" else [],
            probabilities=form.kind in ("probability", "probabilities"),
            exclusive=form.exclusive,
        )

    @classmethod
    def of_dataset(cls, dataset: Dataset, form: SubmissionFormat, rows: Array) -> "FinalSubmission":
        schema, outputs = dataset.schema, iter(form.outputs)
        header = [(name, key or next(outputs)) for name, key in schema.header]
        header = header or [(name, name) for name in (*(schema.keys or [form.id_column]), *form.outputs)]
        keys = {form.id_column, *(source for _, source in header)}.difference(form.outputs)
        return cls(form, header, pa.record_batch({k: dataset.column(k).take(rows) for k in keys}), "test.csv")

    @classmethod
    def of_sample(cls, sample: pa.RecordBatch, form: SubmissionFormat) -> "FinalSubmission":
        return cls(form, [(name, name) for name in sample.schema.names], sample, "sample_submission.csv")

    def write(self, values: Array, file: IO[bytes]) -> None:
        """Write the submission from the predictions for its rows."""
        write_header(file, self._spec["header"])
        step = max(256, PIECE_CELLS // values.shape[1])
        for start in range(0, self.count, step):
            piece = slice(start, start + step)
            columns = {name: cells[piece] for name, cells in self._keys.items()}
            columns |= zip(self._form.outputs, self._form.cells(values[piece]), strict=True)
            write_rows(file, [columns[name] for name in self._spec["sources"]])

    def reproducer(self, members: Mapping[str, tuple[float, list[str]]]) -> str:
        """The text of best/reproduce.py, from the weight and the scripts of each member's folder."""
        return (
            f"{inspect.getsource(reproduce)}\n\nSPEC: Spec = {pprint.pformat(self._spec, sort_dicts=False)}\n"
            f"MEMBERS = {members!r}\n\n"
            'if __name__ == "__main__":\n    reproduce(Path(__file__).resolve().parent, SPEC, MEMBERS)\n'
        )
