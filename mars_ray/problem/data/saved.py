"""Everything that preparation decided, in plain formats that a later release can still load."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from mars_ray.errors import InputError
from mars_ray.problem.data.layout.recipe import Recipe
from mars_ray.problem.data.read.cells import to_numpy
from mars_ray.problem.data.score.form import Form
from mars_ray.problem.data.split import Partition
from mars_ray.problem.facts import TaskFacts

FORMAT = 1


class Manifest(BaseModel):
    """task.json."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    data: Path
    fingerprint: str  # of the files
    labels: str  # a digest of every id and label
    facts: TaskFacts
    recipe: Recipe
    form: Form
    renumber: bool  # see View
    forward: bool  # see Partition
    sample: dict[str, str]  # output -> the constant that fills the sample submission of each view
    scorer: str | None = None
    splitter: str | None = None  # kept for people to read: its output is in made.zip


@dataclass(frozen=True)
class SavedTask:
    manifest: Manifest
    partition: Partition
    made: bytes | None  # what a splitter script wrote

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        columns = {"fold": self.partition.folds.astype(np.int8), "unit": self.partition.units}
        pq.write_table(
            pa.table({k: v for k, v in columns.items() if v is not None}), folder / "split.parquet"
        )
        if self.made:
            (folder / "made.zip").write_bytes(self.made)
        # Last and atomically: a folder with task.json is whole.
        (folder / "task.partial").write_text(self.manifest.model_dump_json(indent=1), encoding="utf-8")
        (folder / "task.partial").replace(folder / "task.json")

    @classmethod
    def load(cls, folder: Path) -> "SavedTask":
        try:
            saved = json.loads((folder / "task.json").read_bytes())
            if saved["format"] > FORMAT:
                raise InputError(f"{folder} was written by a newer mars-ray: upgrade to resume it")
            manifest = Manifest.model_validate(saved)
            with pq.ParquetFile(folder / "split.parquet") as file:
                table = file.read()
            made = (folder / "made.zip").read_bytes() if manifest.splitter else None
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"the saved task in {folder} cannot be read: {str(error)[:200]}") from None
        units = to_numpy(table["unit"]) if "unit" in table.column_names else None
        return cls(
            manifest, Partition(to_numpy(table["fold"]).astype(int), units, manifest.forward, ""), made
        )
