"""The submission format: what solutions must write, and how it is read, scored and merged."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic import BaseModel, ConfigDict

from mars_ray.problem.data.metrics import METRICS, Metric
from mars_ray.problem.data.read.cells import Array, codes, locate, numbers, positions, texts, to_numpy
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.reproduce import SUM_ROUNDING

Kind = Literal["number", "label", "probability", "probabilities", "other"]
ROUNDING = 1e-6
MAX_ROW = 2**27  # bytes, which the mask of a whole slide can approach


class BadSubmission(Exception):
    """A solution's output cannot be scored. The message is for the model, so it holds no label."""


class SubmissionFormat(BaseModel):
    """The columns and the kind of a task's predictions.

    Values are matrices with a column per output: floats, class numbers for labels, text for the rest.
    """

    model_config = ConfigDict(frozen=True)

    kind: Kind
    id_column: str
    keys: list[str] | None = None  # where not the id alone, the columns that name a row. Its id joins them.
    outputs: list[str]
    classes: list[str] = []
    exclusive: bool = False  # exactly one output is true in each row
    metric: str | None = None  # a built-in one
    positive: str | None = None  # of two classes, the one that the metric is about

    @property
    def numeric(self) -> bool:
        return self.kind not in ("label", "other")

    @property
    def asked(self) -> str:
        """What each cell must be, for prompts."""
        positive = f"the probability of class {listed(self.classes[-1:])}"
        return {
            "number": "a number",
            "label": f"one of the classes {listed(self.classes, 20)}",
            "probability": positive if self.classes else "a probability",
            "probabilities": "the probability of that column's class",
            "other": "text in the form of the target",
        }[self.kind]

    @property
    def id_columns(self) -> list[str]:
        return [self.id_column] if self.keys is None else self.keys

    def ids_of(self, table: pa.Table | pa.RecordBatch) -> pa.Array:
        """Return each row's id. Where no column names the rows, that is its number."""
        if not self.id_columns:
            return texts(np.arange(len(table)))
        columns = [pa.chunked_array(table[name]).combine_chunks() for name in self.id_columns]
        return pc.binary_join_element_wise(*columns, "|") if columns[1:] else columns[0]

    @cached_property
    def built_in(self) -> Metric | None:
        return METRICS[self.metric] if self.metric else None

    @property
    def ranks_rows(self) -> bool:
        """Whether the metric compares rows, which misleads where different models predicted them."""
        return self.metric in ("roc_auc", "gini", "average_precision", "pearson", "spearman")

    def truth(self, targets: Sequence[pa.Array]) -> Array:
        """Return the labels as the values of a perfect prediction."""
        if self.kind in ("number", "other"):
            return self.values(targets)
        found = np.column_stack([locate(cells, texts(self.classes)) for cells in targets])
        if self.kind == "label":
            return found
        if self.kind == "probability":
            return np.asarray(found == len(self.classes) - 1, float)
        return np.asarray(found == np.arange(len(self.classes)), float)

    def values(self, columns: Sequence[pa.Array]) -> Array:
        return np.column_stack(list(map(self._parse, columns)))

    def _parse(self, cells: pa.Array) -> Array:
        if cells.type == pa.float64() or self.kind == "other":
            return to_numpy(cells)
        if self.kind == "label":
            return locate(cells, texts(self.classes)).astype(np.int32)
        return numbers(pc.utf8_trim_whitespace(cells))

    def table_values(self, columns: Iterable[pa.ChunkedArray], rows: int) -> Array:
        """Like `values`, but converts one column at a time, into a column-major matrix."""
        dtype = {"label": np.int32, "other": object}.get(self.kind, float)
        values = np.empty((rows, len(self.outputs)), dtype, order="F")
        for place, cells in enumerate(columns):
            values[:, place] = self._parse(cells.combine_chunks())
        return values

    def cells(self, values: Array) -> list[pa.Array]:
        """Each output as text. reproduce.format_number must write numbers in the same way."""
        if self.kind == "label":
            return list(map(texts(self.classes).take, values.T))
        return list(map(texts, values.T))

    def read(self, submission: bytes | Path, ids: pa.Array) -> Array:
        """Check a submission, and return its values in the order of these ids."""
        if self.numeric:
            # Parsing floats directly is several times faster. Only text can be quoted in a message.
            with suppress(BadSubmission):
                return self._read(submission, ids, pa.float64())
        return self._read(submission, ids, pa.string())

    def _read(self, submission: bytes | Path, ids: pa.Array, cell_type: pa.DataType) -> Array:
        wanted = [*self.id_columns, *self.outputs]
        types = dict.fromkeys(self.id_columns, pa.string()) | dict.fromkeys(self.outputs, cell_type)
        block = MAX_ROW if cell_type == pa.string() else 2**20  # small blocks parse faster
        source = submission if isinstance(submission, Path) else pa.py_buffer(submission)
        try:
            with pa.input_stream(source, compression=None) as stream:
                table = pyarrow.csv.read_csv(
                    stream,
                    pyarrow.csv.ReadOptions(use_threads=False, block_size=block),
                    pyarrow.csv.ParseOptions(newlines_in_values=True),
                    pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
                )
            names = table.column_names
        except (pa.ArrowException, UnicodeError) as error:
            raise BadSubmission(f"submission.csv is not a valid CSV file: {str(error)[:200]}") from None
        if any(names.count(name) != 1 for name in wanted):
            raise BadSubmission(f"submission.csv has the columns {listed(names)}, but needs {listed(wanted)}")
        if len(table) != len(ids):
            raise BadSubmission(
                f"submission.csv has {len(table):,} rows, but input/sample_submission.csv has {len(ids):,}"
            )
        given = self.ids_of(table)
        if not given.equals(ids):
            order = locate(ids, given)
            if (order < 0).any() or len(np.unique(order)) < len(ids):
                lacking = ids.filter(order < 0 if (order < 0).any() else positions(ids, given) < 0)
                raise BadSubmission(
                    f"submission.csv lacks ids of input/sample_submission.csv: {listed(lacking[:3].to_pylist())}"
                    if len(lacking)
                    else "some ids repeat, so submission.csv must keep the order of input/sample_submission.csv"
                )
            table = table.take(order)
        values = self.table_values((table[name] for name in self.outputs), len(ids))
        for wrong, rule in self._faults(values):
            if wrong.any():
                row, column = np.argwhere(wrong)[0]
                name = self.outputs[column]
                cell = str(table[name][row].as_py())[:60]
                raise BadSubmission(
                    f"submission.csv has {cell!r} in column {name!r} for id {ids[row].as_py()!r} "
                    f"({wrong.sum():,} such cells in all). Each must be {rule}"
                )
        if self.kind in ("probability", "probabilities"):  # graders refuse what is not quite a probability
            np.clip(values, 0, 1, out=values)
            if self.exclusive:
                totals = reduce(np.add, values.T)  # in the order in which reproduce.py adds
                values /= np.where(abs(totals - 1) > SUM_ROUNDING, totals, 1)[:, None]
        return values

    def _faults(self, values: Array) -> list[tuple[Array, str]]:
        """Return each rule for the cells, after a mask of those that break it."""
        if self.kind == "other":
            return []
        if self.kind == "label":
            return [(values < 0, f"one of the classes {listed(self.classes)}")]
        faults = [(~np.isfinite(values), "a finite number")]
        if self.kind != "number":
            faults.append(((values < -ROUNDING) | (values > 1 + ROUNDING), "a probability from 0 to 1"))
        if self.exclusive:
            faults.append((values.max(1, keepdims=True) <= 0, "above 0 for some class"))
        if self.built_in and self.built_in.takes_logarithms:
            faults.append((values < 0, "0 or more, since the metric takes logarithms"))
        return faults

    def measure(
        self, truth: Array, values: Array, weights: Array | None = None, folds: Array | None = None
    ) -> Array:
        """The built-in metric, once per row of weights. With `folds`, its mean over those where it is defined."""
        assert self.built_in
        weights = np.ones((1, len(truth))) if weights is None else weights
        if self.kind == "other":  # as class numbers, which every metric of labels takes
            both = codes(texts(np.concatenate([truth, values]).ravel())).reshape(2, *truth.shape)
            truth, values = both
        if folds is not None:
            parts = [folds == fold for fold in np.unique(folds)]
            scores = np.array([self.measure(truth[part], values[part], weights[:, part]) for part in parts])
            sizes = np.array([weights[:, part].sum(1) for part in parts]) * np.isfinite(scores)
            with np.errstate(invalid="ignore"):
                return np.asarray((np.nan_to_num(scores) * sizes).sum(0) / sizes.sum(0))
        if self.kind == "probabilities" and self.positive == self.classes[0]:
            truth, values = truth[:, ::-1], values[:, ::-1]
        if self.built_in.needs == "label" and self.numeric:
            truth, values = truth.argmax(1)[:, None], values.argmax(1)[:, None]
        elif self.exclusive and len(self.outputs) == 2 and self.metric != "log_loss":
            truth, values = truth[:, 1:], values[:, 1:]
        return self.built_in(truth, values, weights, self.exclusive)

    def merge(self, members: Iterable[Array], weights: Sequence[float]) -> Array:
        """Blend predictions: by a weighted mean, or for labels and text by a vote in which the earlier wins a tie.

        The mean holds one member at a time. reproduce.py does the same float operations in the same order, so that
        both write the same bytes.
        """
        remaining = iter(members)
        if len(weights) == 1:
            return next(remaining)
        if not self.numeric:
            columns = zip(*(member.T for member in remaining), strict=True)
            return np.array([_vote(np.array(column), weights) for column in columns]).T
        total = next(remaining) * weights[0]
        for weight in weights[1:]:
            total += next(remaining) * weight
        total /= math.fsum(weights)
        return total

    def distances(self, ours: Array, theirs: Array) -> Array:
        """Return how far apart two predictions are in each row: the mean difference, or the share that differs."""
        return np.asarray((abs(ours - theirs) if self.numeric else ours != theirs).mean(1))

    def constant(self, truth: Array) -> Array:
        """The best constant prediction for these training labels, as one row."""
        if self.kind == "other":
            return truth[:1]
        if self.kind == "label":
            return np.array([[np.bincount(column).argmax() for column in truth.T]])
        if self.built_in and self.built_in.takes_logarithms:
            return np.asarray(np.expm1(np.log1p(truth).mean(0))[None])
        is_absolute = self.metric in ("mae", "median_ae", "mape", "smape")
        return np.asarray((np.median(truth, 0) if is_absolute else truth.mean(0))[None])


def _vote(members: Array, weights: Sequence[float]) -> Array:
    """The winner in each column of a matrix with a row per member."""
    votes = sum(weight * (members == member) for member, weight in zip(members, weights, strict=True))
    return np.asarray(members[np.round(votes, 9).argmax(0), np.arange(members.shape[1])])
