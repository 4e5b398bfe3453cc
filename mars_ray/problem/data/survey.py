"""A first look at the user's data, before anything is spent: read it, and guess how to measure solutions."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.problem.data.decide.guess import guess
from mars_ray.problem.data.decide.preview import preview, preview_unknown
from mars_ray.problem.data.decide.reconcile import reconcile
from mars_ray.problem.data.goal import NamedMetric, named_metric
from mars_ray.problem.data.layout.discover import Found, discover
from mars_ray.problem.data.layout.exclude import excluded_columns, leak_warnings
from mars_ray.problem.data.layout.sources import UnknownLayout
from mars_ray.problem.data.metrics import find_metric, nearest_metric
from mars_ray.problem.data.read.archives import is_archive
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.formats import wrong_encoding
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
    found: Found | None
    warnings: Sequence[str] = ()

    @property
    def needs_splitter(self) -> bool:
        return self.found is None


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
        seen = _look(settings, DataFiles(data, scratch, encoding=settings.encoding))
    except OSError as error:
        raise InputError(f"task.data cannot be read: {error}") from None
    try:
        return replace(seen, guess=reconcile(settings, seen.found, seen.goal, seen.guess))
    except ValueError as error:
        raise InputError(str(error)) from None


def unknown_layout(settings: TaskSettings, goal: str, files: DataFiles, why: str) -> Survey:
    metric = named_metric(goal) or NamedMetric("accuracy", None, True)
    decisions = Decisions(metric=metric.name, higher_is_better=metric.higher_is_better, split="stratified")
    return Survey(settings, goal, preview_unknown(files, why), decisions, files, None)


def _look(settings: TaskSettings, files: DataFiles) -> Survey:
    if all(map(is_document, files.names)):
        raise InputError(f"task.data: {files.data} holds no data")
    goal = settings.goal or _description(files)
    name = "" if settings.scorer else settings.metric or ""
    if (near := nearest_metric(name)) and not re.search(rf"(?i)\b{re.escape(name)}\b", goal):
        raise InputError(
            f"task.metric: there is no metric {name!r}. Did you mean {near}? For a metric of your own, "
            "describe it under that name in the description, or give task.scorer"
        )
    named = None if settings.metric else named_metric(goal)
    metric = named.built_in if named and named.is_firm else find_metric(settings.metric or "")
    try:
        found = discover(files, settings, goal, has_classes=bool(metric and metric.needs != "number"))
    except UnknownLayout as why:
        if not goal:
            raise InputError(
                f"the layout of {files.data} is not a known one ({why}). Describe the task in description.md "
                "or task.goal, and the model will write a script to read it"
            ) from None
        return unknown_layout(settings, goal, files, str(why))
    goal = goal or f"Predict {listed(found.dataset.schema.targets)}."
    excluded, guessed = excluded_columns(found, settings.exclude), guess(found, settings, goal)
    warnings = leak_warnings(found.dataset, [*excluded, guessed.split_column])
    return Survey(settings, goal, preview(found, excluded), guessed, files, found, warnings)


def _description(files: DataFiles) -> str:
    by_name = {os.path.basename(n).lower(): n for n in sorted(files.names, key=lambda name: -name.count("/"))}
    for name in filter(None, map(by_name.get, DESCRIPTIONS)):
        path = files.path(name)
        if os.path.getsize(path) > MAX_DESCRIPTION_BYTES:
            raise InputError(f"{name} is over 200 kB: shorten it, or set task.goal")
        try:
            if text := Path(path).read_text(files.encoding).removeprefix("\ufeff").strip():
                return text
        except UnicodeError:
            raise wrong_encoding(name, files.encoding) from None
    return ""
