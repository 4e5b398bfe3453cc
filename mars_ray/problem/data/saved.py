"""A prepared task's folder, in plain formats that a later release can still load.

task.json       the Manifest
split.parquet   each labelled row's fold and, where the split has them, its unit and era (partition.py)
data/           the dataset (dataset.py)
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from mars_ray.errors import InputError
from mars_ray.problem.data.partition import Partition
from mars_ray.problem.data.read.cells import to_numpy
from mars_ray.problem.data.read.files import link_or_copy
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.facts import TaskFacts

FORMAT, DATA = 2, "data"


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    fingerprint: str  # of the files that views link to
    labels: str  # a digest of every id and label
    tables: dict[str, str] = {}  # the user's tables that were read, each with its fingerprint
    facts: TaskFacts
    form: SubmissionFormat
    forward: bool  # see Partition
    sealed_folds: int = 0
    by_fold: bool = False  # the score is the mean of the folds' own, and not that of their pooled predictions
    sample: dict[str, str]  # output -> the constant that fills the sample submission of each view
    scorer: str | None = None
    splitter: str | None = None  # a format-1 run's preparation script, kept only for people to read


@dataclass(frozen=True)
class SavedTask:
    manifest: Manifest
    partition: Partition
    data: Path  # the dataset's folder

    def save(self, folder: Path) -> None:
        if self.data != folder / DATA:
            shutil.rmtree(folder / DATA, ignore_errors=True)
            shutil.copytree(self.data, folder / DATA, copy_function=link_or_copy)
            columns = {
                "fold": self.partition.folds.astype(np.int32),
                "unit": self.partition.units,
                "era": self.partition.eras,
            }
            table = pa.table({name: values for name, values in columns.items() if values is not None})
            pq.write_table(table, folder / "split.parquet")
        write_manifest(self.manifest, folder)

    @classmethod
    def load(cls, folder: Path) -> "SavedTask":
        try:
            manifest = Manifest.model_validate_json((folder / "task.json").read_bytes())
            with pq.ParquetFile(folder / "split.parquet") as file:
                table = file.read()
        except (OSError, ValueError) as error:
            raise InputError(f"the saved task in {folder} cannot be read: {str(error)[:200]}") from None
        require_known_format(manifest.format, folder)
        columns = {name: to_numpy(table[name]).astype(int) for name in table.column_names}
        eras = columns.get("era", columns["fold"]) if manifest.forward else None
        is_supplied = manifest.facts.split is None
        partition = Partition(
            columns["fold"], columns.get("unit"), "", manifest.sealed_folds, eras, is_supplied
        )
        return cls(manifest, partition, folder / DATA)


def write_manifest(manifest: BaseModel, folder: Path) -> None:
    """Write task.json. It comes last, so a folder that has it is whole."""
    (folder / "task.partial").write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    (folder / "task.partial").replace(folder / "task.json")


def require_known_format(version: int, folder: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{folder} was written by a newer mars-ray: upgrade to resume it")
