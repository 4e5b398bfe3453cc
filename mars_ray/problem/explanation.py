"""What drives an answer's predictions, and where it errs. It holds labels, so it goes into no prompt."""

from pydantic import BaseModel, ConfigDict

from mars_ray.problem.noise import Interval


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Importance(Part):
    name: str  # of a column or a side table
    loss: float  # how much worse the score is once it is shuffled
    interval: Interval | None


class Importances(Part):
    measured: list[Importance]  # the largest first
    rows: int
    failed: list[str]  # with these shuffled, predict.py gave no valid submission
    untried: int  # for want of time


class Slice(Part):
    rule: str  # such as "age from 18 to 25"
    rows: int
    error: float


class Slices(Part):
    error_name: str
    overall: float
    worst: list[Slice]  # only those that are worse beyond chance


class Confusion(Part):
    classes: list[str]
    counts: list[list[int]]  # by true class, then by predicted class


class Explanation(Part):
    """All of it is measured on validation rows."""

    rows: int
    target: str  # that the plots show, where there are several
    node: int | None = None  # whose model the importances are of
    importances: Importances | None = None
    no_importances: str = ""  # why there are none
    slices: Slices | None = None
    confusion: Confusion | None = None
    calibrated: str = ""  # the class whose probability the calibration shows
    calibration: list[tuple[float, float, int]] = []  # mean probability, share that came true, and cases
    residuals: list[tuple[float, float]] = []  # prediction, and truth minus prediction, of a sample
