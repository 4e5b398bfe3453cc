"""What is known about a task. These records go into the journal and the prompts, so they hold no label."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from mars_ray.settings import Split


class Decisions(BaseModel):
    """How solutions will be measured: guessed by rule, reviewed by the model, overridden by the user."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    metric: str  # a built-in metric's name; any other name needs a scorer script
    higher_is_better: bool
    split: Split
    split_column: str | None = None
    horizon: PositiveInt | None = None  # periods to forecast, where the data has no test rows
    reason: str = ""
    positive_class: str | None = None  # of two classes, the one that a probability or F1 is about
    # What a metric that is not built in takes from solutions. None: judge by the targets and the sample.
    prediction: Literal["number", "label", "probability", "other"] | None = None
    needs_script: bool = False  # the rules misread the files, or leave out data that the task needs


class Series(BaseModel):
    """How a table holds time series: one row for each series and time."""

    model_config = ConfigDict(frozen=True)

    time: str  # the column
    time_format: str | None  # for strptime, with %q for the quarter; None where times are numbers
    columns: list[str]  # those that name a series; empty for a single series
    horizon: int | None  # periods to forecast, where the engine made the test rows
    window: int = 1  # the periods that are predicted at once in the search


class Layout(BaseModel):
    """Where things are in a solution's input/ folder. Every table there is a clean UTF-8 CSV file."""

    model_config = ConfigDict(frozen=True)

    train: str  # the labelled table
    test: str  # the rows to predict, in the order of sample_submission.csv
    id_column: str
    targets: list[str]
    outputs: list[str]  # the columns of sample_submission.csv after the id
    # number and label: one output per target. probability: of classes[-1], per target.
    # probabilities: one output per class, in the order of classes.
    prediction: Literal["number", "label", "probability", "probabilities", "other"]
    classes: list[str] = []
    train_only: list[str] = []  # columns that the rows to predict lack
    train_rows: int
    test_rows: int
    series: Series | None = None
    sides: dict[str, dict[str, str]] = {}  # side table -> its join column -> the main table's column


class Assessment(BaseModel):
    """An answer's score on rows or runs that had no part in choosing it."""

    model_config = ConfigDict(frozen=True)

    score: float
    interval: tuple[float, float] | None  # 95%
    method: str  # how it was measured, in words
    baseline: float | None  # on the same rows, or in as many runs
    baseline_name: str
    gain_interval: tuple[float, float] | None  # of the score minus the baseline's
    broken_limit: str | None = None  # how often the answer broke task.at_most or task.at_least, in words
    replicates: list[float] = []  # the jackknife's, with which two answers on the same rows are compared


class TaskFacts(BaseModel):
    model_config = ConfigDict(frozen=True)

    goal: str
    metric: str
    higher_is_better: bool
    measured: str  # one sentence for people and prompts: which rows are scored, and how they were chosen
    contents: str = ""  # a bounded description of input/ as solutions see it
    split: Split | None = None
    split_column: str | None = None
    folds: int = 1
    validation_rows: int = 0
    baseline: float | None = None  # the score of a constant prediction
    perfect: float | None = None  # the score of the true answers
    scorer_seconds: float = 0  # of one run of a scorer script
    layout: Layout | None = None  # None with task.evaluate or a layout script
    command: str | None = None  # task.evaluate
    protected: list[str] = []  # files of the user's repository that may not change
    has_test: bool = True  # False: the answer is the model alone, and there is no submission
    notes: list[str] = []  # for the user, at the start: rows and files that solutions do not get
    warnings: list[str] = []  # reasons to doubt the scores
    needs_model: bool = False  # there is nothing to submit, so a solution counts only with a predict.py
    # Digests of what the search's scores and the final score are measured on. Equal ones can be compared.
    validation_key: str = ""
    final_key: str = ""
    data_key: str = ""  # a digest of the user's tables, whatever their location

    @property
    def drafts_edit_given(self) -> bool:
        """Whether even a draft starts from the user's own code, which must therefore work."""
        return self.command is not None

    @property
    def withholds_rows(self) -> bool:
        return self.command is None
