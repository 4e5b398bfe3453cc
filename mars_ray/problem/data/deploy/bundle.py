"""best/deploy/bundle.json: all that is needed to turn new raw data into predictions."""

from pathlib import Path

from pydantic import BaseModel

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Schema
from mars_ray.problem.data.score.submission import SubmissionFormat

DEPLOY, BUNDLE, KEPT = (
    "deploy",
    "bundle.json",
    "input",
)  # in best/; in that; the folder of what every run is given


class Model(BaseModel):
    """One node of the answer. Paths start at best/."""

    folder: str
    weight: float
    code: list[str]  # its files, within its folder
    trained: list[
        str | None
    ]  # each model/ of it, whose predictions are averaged. None where it saves nothing.
    hub_models: list[str]


class Bundle(BaseModel):
    format: int = 1
    columns: Schema
    form: SubmissionFormat
    constant: dict[str, str]
    encoding: str
    has_ids: bool  # False where the engine numbered the rows
    files: dict[
        str, str
    ]  # each column of paths that solutions get -> the user's column that names those files
    sides: dict[str, list[str]]  # each side table's columns
    numbers: list[str]  # the columns that hold numbers
    dates: dict[str, str]  # the format of each column of dates
    categories: dict[str, list[str]]  # the values of each column that has few
    coverage: dict[
        str, float
    ]  # for each side table about rows, the share of the labelled ones that are in it
    models: list[Model] = []

    @property
    def needed(self) -> list[str]:
        """The columns that new rows must have."""
        schema = self.columns
        return list(
            dict.fromkeys(
                [*[schema.id_column] * self.has_ids, *schema.keys, *schema.features, *self.files.values()]
            )
        )

    @classmethod
    def load(cls, best: Path) -> "Bundle":
        if not best.is_dir():
            raise InputError(f"There is no {best}: the run has no answer.")
        try:
            return cls.model_validate_json((best / DEPLOY / BUNDLE).read_bytes())
        except FileNotFoundError:
            raise InputError(
                f"{best} holds no model that can predict. That takes a run on task.data whose answer has a "
                "predict.py; one with main.py alone trains whenever it predicts (see reproduce.py)."
            ) from None
        except ValueError:
            raise InputError(f"{best / DEPLOY / BUNDLE} is damaged.") from None
