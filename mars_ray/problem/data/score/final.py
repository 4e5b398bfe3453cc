"""The submission that the user gets: under their own header and ids, and in their order."""

import inspect
import pprint
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mars_ray.problem.data import reproduce
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.submission import MAX_ROW, BadSubmission, SubmissionFormat
from mars_ray.problem.data.write_csv import write_header, write_rows

PIECE_CELLS = 2**17  # written at a time
MAX_COMPARED_CELLS = 500_000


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

    def sample(self, submission: Path) -> tuple[slice, Array]:
        """Evenly spaced rows of a file that `write` made, and their values. Only those rows are parsed."""
        step = self.count * len(self._form.outputs) // (MAX_COMPARED_CELLS + 1) + 1
        with open(submission, "rb", buffering=2**20) as file:
            text = b"".join(islice(_records(file), 1, None, step))
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=MAX_ROW, column_names=self._spec["sources"]
            ),
            pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._spec["sources"], pa.string())),
        )
        values = self._form.table_values(table.select(self._form.outputs).columns, len(table))
        return slice(None, None, step), values

    def reproducer(self, members: Mapping[str, tuple[float, list[str]]]) -> str:
        """The text of best/reproduce.py, from the weight and the scripts of each member's folder."""
        return (
            f"{inspect.getsource(reproduce)}\n\nSPEC: Spec = {pprint.pformat(self._spec, sort_dicts=False)}\n"
            f"MEMBERS = {members!r}\n\n"
            'if __name__ == "__main__":\n    reproduce(Path(__file__).resolve().parent, SPEC, MEMBERS)\n'
        )


def _records(file: IO[bytes]) -> Iterator[bytes]:
    """The rows of a CSV file, unparsed. A row goes on to the next line while a quote is open."""
    for record in file:
        while b'"' in record and record.count(b'"') % 2 and (more := file.readline()):
            record += more
        yield record


def check_rerun(form: SubmissionFormat, new: Array, old: Array, truth: Array, forward: bool) -> None:
    """Refuse a rerun whose predictions differ from the search's more than added training data explains.

    Where the added rows are the latest (`forward`), they can explain any difference.
    """
    if len(new) < 20 or (old == old[0]).all():
        return
    if (new == new[0]).all():
        raise BadSubmission("the rerun predicts the same for every row")
    if forward:
        return
    if not form.numeric:
        # Chance agreement is high where one class dominates.
        chance = np.mean(new == old[np.random.default_rng(0).permutation(len(old))])
        wrong = form.kind == "label" and np.mean(new == old) < chance + 0.1 * (1 - chance)
    else:
        is_answered = np.ptp(truth, axis=0) > 0  # a column such as a confidence has no true value
        if is_answered.any():
            new, old, truth = new[:, is_answered], old[:, is_answered], truth[:, is_answered]
        varies = (np.ptp(old, axis=0) > 0) & (np.ptp(new, axis=0) > 0)
        pairs = zip(new.T[varies], old.T[varies], strict=True)
        agreement = [np.corrcoef(ranks(ours), ranks(theirs))[0, 1] for ours, theirs in pairs]
        scale = np.maximum(old.std(0), truth.std(0))
        is_shifted = (abs(new - old).mean(0) > scale)[scale > 0].any()
        wrong = is_shifted or not agreement or np.mean(agreement) < 0.3
    if wrong:
        raise BadSubmission("the rerun's predictions disagree grossly with those that were validated")
