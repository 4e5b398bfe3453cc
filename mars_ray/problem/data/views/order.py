"""The order of the rows in test.csv. A solution may rely on the one that it was scored with, so that never changes."""

import numpy as np
from pydantic import BaseModel

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.read.cells import Array, row_codes
from mars_ray.problem.data.read.dates import times
from mars_ray.problem.data.read.names import listed


class RowOrder(BaseModel):
    groups: list[str] = []  # rows with equal cells in these columns are together
    time: str | None = None  # within a group, they ascend in this column

    def sort(self, dataset: Dataset, rows: Array, time_format: str | None = None) -> Array:
        """Return these rows in this order. Groups and ties stay as they come."""
        groups = row_codes((dataset.any_column(name).take(rows) for name in self.groups), len(rows))
        moments = (
            [times(dataset.any_column(self.time).take(rows), self.time, time_format)] if self.time else []
        )
        return np.asarray(rows[np.lexsort((*moments, groups))])

    @property
    def sentence(self) -> str:
        """What authors are told of it."""
        together = f"Rows with the same {listed(self.groups)} are together"
        if self.groups:
            return f"{together}, in order of {self.time!r}." if self.time else f"{together}."
        return f"They are in order of {self.time!r}." if self.time else "They are in no particular order."


def window_order(dataset: Dataset, time: str, series: list[str]) -> RowOrder:
    """Return the order that the test rows have, for the windows to mirror: by time, by series and time, or none."""
    rows = dataset.test_rows
    if not dataset.test or time not in dataset.test.fields:
        return RowOrder(time=time)
    for order in RowOrder(time=time), RowOrder(groups=series, time=time):
        try:
            if np.array_equal(order.sort(dataset, rows), rows):
                return order
        except (ValueError, InputError):  # the test rows' times cannot be read
            break
    return RowOrder()
