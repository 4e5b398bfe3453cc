"""A first look at the user's data, before anything is spent: read it, and guess how to measure solutions."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.problem.data.decide.guess import guess, named_metrics
from mars_ray.problem.data.decide.preview import preview, preview_unknown
from mars_ray.problem.data.decide.reconcile import reconcile
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.discover import discover
from mars_ray.problem.data.layout.recipe import UnknownLayout
from mars_ray.problem.data.metrics import METRICS
from mars_ray.problem.data.read.archives import is_archive
from mars_ray.problem.data.read.dialect import encoding_of
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.names import SUFFIX, is_document, listed
from mars_ray.problem.facts import Decisions
from mars_ray.settings import TaskSettings

DESCRIPTIONS = ("description.md", "description.txt", "readme.md", "readme.txt")
MAX_DESCRIPTION_BYTES = 200_000


@dataclass(frozen=True)
class Survey:
    settings: TaskSettings
    goal: str
    preview: str
    guess: Decisions
    files: DataFiles
    dataset: Dataset | None

    @property
    def needs_splitter(self) -> bool:
        return self.dataset is None


def survey(settings: TaskSettings, scratch: Path) -> Survey:
    data = settings.data
    if data is None or not data.exists():
        raise InputError(f"task.data: there is no folder or file at {data}")
    if data.is_file() and not SUFFIX.search(data.name) and not is_archive(data.name):
        raise InputError(
            f"task.data: {data.name} is not a .csv, .tsv, .parquet, .jsonl, .xlsx, .zip or .tar file"
        )
    if settings.scorer and not settings.scorer.is_file():
        raise InputError(f"task.scorer: there is no file at {settings.scorer}")
    try:
        found = _look(settings, DataFiles(data, scratch))
    except OSError as error:
        raise InputError(f"task.data cannot be read: {error}") from None
    try:
        return replace(found, guess=reconcile(settings, found.dataset, found.goal, found.guess))
    except ValueError as error:
        raise InputError(str(error)) from None


def unknown_layout(settings: TaskSettings, goal: str, files: DataFiles, why: str) -> Survey:
    metric = next(iter(named_metrics(goal)), METRICS["accuracy"])
    decisions = Decisions(metric=metric.name, higher_is_better=metric.higher_is_better, split="stratified")
    return Survey(settings, goal, preview_unknown(files, why), decisions, files, None)


def _look(settings: TaskSettings, files: DataFiles) -> Survey:
    if all(map(is_document, files.names)):
        raise InputError(f"task.data: {files.data} holds no data")
    goal = settings.goal or _description(files)
    try:
        dataset = discover(files, settings.target)
    except UnknownLayout as why:
        if not goal:
            raise InputError(
                f"the layout of {files.data} is not a known one ({why}). Describe the task in description.md "
                "or task.goal, and the model will write a script to read it"
            ) from None
        return unknown_layout(settings, goal, files, str(why))
    goal = goal or f"Predict {listed(dataset.recipe.targets)}."
    is_set = settings.split in ("random", "stratified") or bool(settings.split and settings.split_column)
    return Survey(
        settings, goal, preview(dataset), guess(dataset, goal, with_split=not is_set), files, dataset
    )


def _description(files: DataFiles) -> str:
    by_name = {os.path.basename(n).lower(): n for n in sorted(files.names, key=lambda name: -name.count("/"))}
    for name in filter(None, map(by_name.get, DESCRIPTIONS)):
        path = files.path(name)
        if os.path.getsize(path) > MAX_DESCRIPTION_BYTES:
            raise InputError(f"{name} is over 200 kB: shorten it, or set task.goal")
        if text := Path(path).read_text(encoding_of(path, name)).strip():
            return text
    return ""
