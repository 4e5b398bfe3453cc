"""What drives an answer's predictions, and where it errs. It holds labels, so it goes into no prompt."""

from pydantic import BaseModel, ConfigDict

from mars_ray.problem.noise import Interval


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Importance(_Record):
    name: str  # of a column or a side table
    loss: float  # how much worse the score is once it is shuffled
    interval: Interval | None


class Importances(_Record):
    measured: list[Importance]  # the largest first
    rows: int
    failed: list[str]  # with these shuffled, predict.py gave no valid submission
    untried: int  # columns that there was no time to shuffle


class Slice(_Record):
    rule: str  # such as "age from 18 to 25"
    rows: int
    error: float


class Slices(_Record):
    error_name: str
    overall: float
    worst: list[Slice]  # only those that are worse beyond chance


class Confusion(_Record):
    classes: list[str]
    counts: list[list[int]]  # by true class, then by predicted class


class Explanation(_Record):
    """Feature importances, the worst slices and plots, all measured on validation rows."""

    rows: int
    target: str  # the one that the plots show, where there are several
    node: int | None = None  # the node whose model gave the importances
    importances: Importances | None = None
    no_importances: str = ""  # why there are none
    slices: Slices | None = None
    confusion: Confusion | None = None
    calibrated: str = ""  # the class whose probability the calibration shows
    calibration: list[tuple[float, float, int]] = []  # mean probability, share that came true, and cases
    residuals: list[tuple[float, float]] = []  # prediction, and truth minus prediction, of a sample
