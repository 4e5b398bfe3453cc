"""Which labelled rows are trained on, scored in the search, and sealed."""

from dataclasses import dataclass

import numpy as np

from mars_ray.problem.data.read.cells import Array
from mars_ray.settings import TaskSettings

NEVER = -1  # the fold of a row that is never scored
VALIDATION_SHARE, SEALED_SHARE = 0.2, 0.15
UNSEALED = "There are too few rows to seal any, so the only score is the search's own, which is optimistic."
ALL_KNOWN = (
    "Too few rows are new to the run that this one starts from, or they cannot be told from its rows, so none are "
    "sealed. The only score is the search's own, which is optimistic."
)


@dataclass(frozen=True)
class Partition:
    """The fold of each labelled row. The search's folds are numbered first, and then the sealed ones."""

    folds: Array  # the fold that scores the row, or NEVER
    units: Array | None  # rows of one unit are not independent: copies, a group, or a block of time
    how: str  # the split in words
    sealed: int = 0  # the number of sealed folds
    eras: Array | None = None  # by time: the first fold that may not train on the row, or NEVER
    is_supplied: bool = False  # the user's data names the validation rows

    @property
    def count(self) -> int:
        """The number of the search's folds."""
        return int(self.folds.max()) + 1 - self.sealed

    @property
    def forward(self) -> bool:
        """Whether a fold trains on earlier rows only."""
        return self.eras is not None

    @property
    def is_validation(self) -> Array:
        return (self.folds >= 0) & (self.folds < self.count)

    @property
    def is_sealed(self) -> Array:
        return self.folds >= self.count

    @property
    def sealed_sentence(self) -> str:
        """The end of TaskFacts.measured, or nothing where no row is sealed."""
        return f" Another {self.is_sealed.sum():,} are sealed for the final score." if self.sealed else ""

    def training(self, number: int) -> Array:
        """Mark the rows that a fold trains on."""
        if self.eras is not None:
            return self.eras < number
        if self.is_supplied and number >= self.count:  # its rows are part of the user's first fold
            number = 0
        return np.asarray((self.folds != number) & ~self.is_sealed)


def sealing(partition: Partition, settings: TaskSettings, known: Array | None) -> tuple[list[str], list[str]]:
    """Return the notes and the warnings about a partition's sealed rows."""
    if not partition.sealed and settings.sealed_share is None:
        return [], [UNSEALED if known is None else ALL_KNOWN]
    if not partition.sealed or known is None:
        return [], []
    note = f"Earlier runs were shaped by {known.sum():,} of these {len(known):,} rows, and none of those is sealed."
    return [note], []
