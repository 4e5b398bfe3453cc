"""Everything that preparation decided, in plain formats that a later release can still load."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from mars_ray.errors import InputError
from mars_ray.problem.data.layout.recipe import Recipe
from mars_ray.problem.data.read.cells import to_numpy
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.split import Partition
from mars_ray.problem.facts import TaskFacts

STORED_FORMAT = 2  # format 1 reads the user's data, and this one its own copy (stored.py)
DATA = "data"  # that copy's folder, beside task.json


class Manifest(BaseModel):
    """task.json."""

    model_config = ConfigDict(frozen=True)

    format: int = 1
    data: Path  # absolute, though task.json names a stored copy relative to itself
    fingerprint: str  # of the files
    labels: str  # a digest of every id and label
    facts: TaskFacts
    recipe: Recipe
    form: SubmissionFormat
    renumber: bool  # see View
    forward: bool  # see Partition
    sample: dict[str, str]  # output -> the constant that fills the sample submission of each view
    scorer: str | None = None
    splitter: str | None = None  # kept for people to read: its output is in made.zip
    salt: str | None = None  # shuffles the views in place of `labels`, which a migration may change

    @property
    def is_stored(self) -> bool:
        return self.format >= STORED_FORMAT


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
        if self.manifest.is_stored and not (folder / DATA).exists():
            shutil.copytree(self.manifest.data, folder / DATA)
        self.save_manifest(folder)

    def save_manifest(self, folder: Path) -> None:
        """Write task.json atomically. It comes last, so a folder that has it is whole."""
        manifest = self.manifest.model_copy(update={"data": Path(DATA)} if self.manifest.is_stored else {})
        (folder / "task.partial").write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        (folder / "task.partial").replace(folder / "task.json")

    @classmethod
    def load(cls, folder: Path) -> "SavedTask":
        try:
            saved = json.loads((folder / "task.json").read_bytes())
            if saved["format"] > STORED_FORMAT:
                raise InputError(f"{folder} was written by a newer mars-ray: upgrade to resume it")
            manifest = Manifest.model_validate(saved)
            if manifest.is_stored:
                manifest = manifest.model_copy(update={"data": folder.resolve() / DATA})
            with pq.ParquetFile(folder / "split.parquet") as file:
                table = file.read()
            made = (
                (folder / "made.zip").read_bytes() if manifest.splitter and not manifest.is_stored else None
            )
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"the saved task in {folder} cannot be read: {str(error)[:200]}") from None
        units = to_numpy(table["unit"]) if "unit" in table.column_names else None
        return cls(
            manifest, Partition(to_numpy(table["fold"]).astype(int), units, manifest.forward, ""), made
        )
