"""The record of a recognised layout, which is saved with the task."""

from pydantic import BaseModel, ConfigDict


class UnknownLayout(Exception):
    """The data may be fine, but no built-in layout fits it."""


class Sources(BaseModel):
    """The tables that hold the rows. With no training table, folders name the classes."""

    model_config = ConfigDict(frozen=True)

    train: str | None = None
    labels: str | None = None
    validation: str | None = None
    test: str | None = None
    sample: str | None = None  # the sample submission
    others: list[str] = []

    @property
    def main(self) -> list[str | None]:
        return [self.train, self.labels, self.validation, self.test, self.sample]


class Side(BaseModel):
    """Another table that solutions get."""

    model_config = ConfigDict(frozen=True)

    sources: list[str]
    columns: list[str]
    by_id: bool
    withheld: list[str] = []


class Recipe(BaseModel):
    """All that was inferred about the files. It is saved, so a later release reads the same rows."""

    model_config = ConfigDict(frozen=True)

    sources: Sources
    id_column: str  # made up where the data has none
    keys: list[str]  # the columns that name a row in the user's submission
    targets: list[str]
    per_class: dict[str, str] = {}  # class -> its column in the submission
    fold_column: str | None = None
    row_numbers: list[str] = []  # columns that only count rows, which would mark the validation rows
    fresh_ids: bool = False  # the training rows' own ids cannot be shown
    file_columns: dict[str, str] = {}  # column of paths in a view -> the column that names the files
    sides: dict[str, Side] = {}  # by name in a view
    shared: list[str] = []  # files that every view gets
