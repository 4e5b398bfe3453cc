"""The form of a prediction: what solutions must write, and how it is read, scored and merged."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic import BaseModel, ConfigDict

from mars_ray.problem.data.metrics import METRICS, Metric
from mars_ray.problem.data.read.cells import Array, locate, numbers, positions, texts
from mars_ray.problem.data.read.names import listed

Kind = Literal["number", "label", "probability", "probabilities", "other"]
ROUNDING = 1e-6


class BadSubmission(Exception):
    """A solution's output cannot be scored. The message is for the model, so it holds no label."""


class Form(BaseModel):
    """Values are matrices with a column per output: floats, class numbers for labels, text for the rest."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    id_column: str
    outputs: list[str]
    classes: list[str] = []
    exclusive: bool = False  # exactly one output is true in each row
    metric: str | None = None  # a built-in one

    @property
    def numeric(self) -> bool:
        return self.kind not in ("label", "other")

    @cached_property
    def built_in(self) -> Metric | None:
        return METRICS[self.metric] if self.metric else None

    def truth(self, targets: Sequence[pa.Array]) -> Array:
        """The perfect prediction."""
        if self.kind in ("number", "other"):
            return self.values(targets)
        found = np.column_stack([locate(cells, texts(self.classes)) for cells in targets])
        if self.kind == "label":
            return found
        if self.kind == "probability":
            return np.asarray(found == len(self.classes) - 1, float)
        return np.asarray(found == np.arange(len(self.classes)), float)

    def values(self, columns: Sequence[pa.Array]) -> Array:
        if self.numeric:
            return np.column_stack([numbers(pc.utf8_trim_whitespace(cells)) for cells in columns])
        if self.kind == "label":
            return np.column_stack([locate(cells, texts(self.classes)) for cells in columns])
        return np.column_stack([cells.to_numpy(zero_copy_only=False) for cells in columns])

    def cells(self, values: Array) -> list[pa.Array]:
        if self.kind == "label":
            return [texts(self.classes).take(column) for column in np.ascontiguousarray(values.T)]
        return [texts(column) for column in np.ascontiguousarray(values.T)]

    def read(self, submission: bytes, ids: pa.Array) -> Array:
        """A submission's values, in the order of these ids."""
        wanted = [self.id_column, *self.outputs]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(submission),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24),
                pyarrow.csv.ParseOptions(newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string())),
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
        given = table[self.id_column].combine_chunks()
        if not given.equals(ids):
            order = locate(ids, given)
            if (order < 0).any() or len(np.unique(order)) < len(ids):
                lacking = ids.filter(order < 0 if (order < 0).any() else positions(ids, given) < 0)
                raise BadSubmission(
                    f"submission.csv lacks ids of input/test.csv: {listed(lacking[:3].to_pylist())}"
                )
            table = table.take(order)
        columns = [table[name].combine_chunks() for name in self.outputs]
        values = self.values(columns)
        for wrong, rule in self._faults(values):
            if wrong.any():
                row, column = np.argwhere(wrong)[0]
                cell, name = columns[column][row].as_py()[:60], self.outputs[column]
                raise BadSubmission(
                    f"submission.csv has {cell!r} in column {name!r} for id {ids[row].as_py()!r} "
                    f"({wrong.sum():,} such cells in all). Each must be {rule}"
                )
        return values

    def _faults(self, values: Array) -> list[tuple[Array, str]]:
        if not self.numeric:
            return (
                [(values < 0, f"one of the classes {listed(self.classes)}")] if self.kind == "label" else []
            )
        faults = [(~np.isfinite(values), "a finite number")]
        if self.kind != "number":
            faults.append(((values < -ROUNDING) | (values > 1 + ROUNDING), "a probability from 0 to 1"))
        if self.built_in and self.built_in.takes_logarithms:
            faults.append((values < 0, "0 or more, since the metric takes logarithms"))
        return faults

    def measure(self, truth: Array, values: Array, weights: Array | None = None) -> Array:
        """The built-in metric, once per row of weights."""
        assert self.built_in
        if self.built_in.needs == "label" and self.numeric:
            truth, values = truth.argmax(1)[:, None], values.argmax(1)[:, None]
        elif self.exclusive and len(self.outputs) == 2 and self.metric != "log_loss":
            truth, values = truth[:, 1:], values[:, 1:]
        return self.built_in(
            truth, values, np.ones((1, len(truth))) if weights is None else weights, self.exclusive
        )

    def merge(self, members: Sequence[Array], weights: Sequence[float]) -> Array:
        """A weighted mean, or a vote in which a tie goes to the earlier member."""
        if len(members) == 1:
            return members[0]
        if self.numeric:
            return np.asarray(np.average(members, axis=0, weights=weights))
        votes = [
            sum(w * (own == other) for other, w in zip(members, weights, strict=True)) for own in members
        ]
        return np.asarray(np.take_along_axis(np.array(members), np.round(votes, 9).argmax(0)[None], 0)[0])

    def constant(self, truth: Array) -> Array:
        """One row: the best guess that knows only these training labels."""
        if self.kind == "other":
            return truth[:1]
        if self.kind == "label":
            return np.array([[np.bincount(column).argmax() for column in truth.T]])
        if self.built_in and self.built_in.takes_logarithms:
            return np.asarray(np.expm1(np.log1p(truth).mean(0))[None])
        is_absolute = self.metric in ("mae", "median_ae", "mape", "smape")
        return np.asarray((np.median(truth, 0) if is_absolute else truth.mean(0))[None])
