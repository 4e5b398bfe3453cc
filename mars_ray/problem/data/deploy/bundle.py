"""best/deploy/bundle.json: all that is needed to turn new raw data into predictions."""

from abc import abstractmethod
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from mars_ray.errors import InputError
from mars_ray.problem.data.dataset import Schema
from mars_ray.problem.data.read.archives import unpacked
from mars_ray.problem.data.read.codes import Spelling
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.views.order import RowOrder

DEPLOY = "deploy"  # in best/
BUNDLE = "bundle.json"  # in deploy/
KEPT = "input"  # in deploy/: the files that every prediction is given


class Model(BaseModel):
    """One node of the answer. Paths start at best/."""

    folder: str
    weight: float
    code: list[str]  # its files, within its folder
    # Each of its model/ folders, whose predictions are averaged. None where it saves nothing.
    trained: list[str | None]
    hub_models: list[str]
    packages: list[str] = []  # that the engine installed for it


class Bundle(BaseModel):
    format: int = 1
    form: SubmissionFormat
    encoding: str
    script: str = ""  # layout.py, where the task has one
    script_packages: list[str] = []  # that the engine installed for that
    models: list[Model] = []

    @property
    def targets(self) -> list[str]:
        return self.form.outputs

    @property
    @abstractmethod
    def data_needed(self) -> str:
        """A sentence that tells the user what new data must hold."""

    @staticmethod
    def load(best: Path) -> "TableBundle | ScriptBundle":
        if not best.is_dir():
            raise InputError(f"There is no {best}: the run has no answer.")
        path = best / DEPLOY / BUNDLE
        try:
            return TypeAdapter(TableBundle | ScriptBundle).validate_json(path.read_bytes())
        except FileNotFoundError:
            raise InputError(
                f"{best} holds no model that can predict. That takes a run on task.data whose answer has a "
                "predict.py; one with main.py alone trains whenever it predicts (see reproduce.py)."
            ) from None
        except ValueError:
            raise InputError(f"{path} is damaged.") from None


class TextTable(BaseModel):
    """How the run's data wrote a table that the layout script reads."""

    separator: str
    codes: dict[str, Spelling]  # of each column that zeros pad


class Expected(BaseModel):
    """A file, folder or pattern that the layout script reads in new data, as the run had it."""

    path: str
    depths: list[int] = []  # of its files below it, where 0 is the path itself; none for a pattern
    tables: dict[str, TextTable] = {}  # by path: itself, or those of a folder of a few different tables
    example: str  # one of its files
    is_shared: bool  # best/ has it, so new data need not

    @property
    def is_table(self) -> bool:
        return self.path in self.tables

    @property
    def examples(self) -> list[str]:
        return [unpacked(name) for name in self.tables or [self.example]]


class ScriptBundle(Bundle):
    expected: list[Expected]
    sample: str | None  # the user's

    @property
    def data_needed(self) -> str:
        own = [name for each in self.expected if not each.is_shared for name in each.examples]
        return f"a folder laid out as the run's test data was, with files like {listed(own or ['none'])}."


class TableBundle(Bundle):
    columns: Schema
    constant: dict[str, str]
    has_ids: bool  # False where the engine numbered the rows
    files: dict[str, str]  # each column of paths that solutions get -> the user's column that names the files
    sides: dict[str, list[str]]  # each side table's columns
    numbers: list[str]  # the columns that hold numbers
    codes: dict[str, Spelling]  # of each column of whole numbers
    order: RowOrder
    dates: dict[str, str]  # the format of each column of dates
    categories: dict[str, list[str]]  # the values of each column that has few
    coverage: dict[str, float]  # each side table about rows -> the share of the labelled rows that are in it

    @property
    def needed(self) -> list[str]:
        """The columns that new rows must have."""
        schema = self.columns
        ids = [schema.id_column] if self.has_ids else []
        return list(dict.fromkeys([*ids, *schema.keys, *schema.features, *self.files.values()]))

    @property
    def targets(self) -> list[str]:
        return self.columns.targets

    @property
    def data_needed(self) -> str:
        sides = [name for name, side in self.columns.sides.items() if not side.is_lookup]
        text = f"a table, or a folder that holds one, with the columns {listed(self.needed, 100)}."
        if sides:
            text += f" The folder also needs {listed(sides)}."
        if self.files:
            text += " It holds the rows' files too."
        return text
