"""A first look at the user's data, before anything is spent: read it, and guess how to measure solutions."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mars_ray.errors import InputError, UnknownLayout
from mars_ray.problem.data.decide.guess import guess
from mars_ray.problem.data.decide.left_out import left_out
from mars_ray.problem.data.decide.preview import preview
from mars_ray.problem.data.decide.reconcile import built_in, reconcile, settled_metric
from mars_ray.problem.data.decide.targets import form_for
from mars_ray.problem.data.goal import named_metric
from mars_ray.problem.data.layout.discover import Found, discover
from mars_ray.problem.data.layout.exclude import excluded_columns, leak_warnings
from mars_ray.problem.data.layout.sources import is_submission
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
    """Data that a built-in layout fits."""

    settings: TaskSettings
    goal: str
    files: DataFiles
    preview: str
    guess: Decisions
    found: Found
    warnings: Sequence[str]
    left_out: str | None  # data that the task may need


@dataclass(frozen=True)
class Unknown:
    """Data that takes a layout script."""

    settings: TaskSettings
    goal: str
    files: DataFiles
    why: str


def survey(settings: TaskSettings, scratch: Path) -> Survey | Unknown:
    data = settings.data
    if data is None or not data.exists():
        raise InputError(f"task.data: there is no folder or file at {data}")
    if data.is_file() and not SUFFIX.search(data.name) and not is_archive(data.name):
        raise InputError(
            f"task.data: {data.name} is not a .csv, .tsv, .parquet, .jsonl, .xlsx, .zip, .7z or .tar file"
        )
    if settings.scorer and not settings.scorer.is_file():
        raise InputError(f"task.scorer: there is no file at {settings.scorer}")
    try:
        return _look(settings, DataFiles(data, scratch, encoding=settings.encoding))
    except OSError as error:
        raise InputError(f"task.data cannot be read: {error}") from None


def _look(settings: TaskSettings, files: DataFiles) -> Survey | Unknown:
    if all(map(is_document, files.names)):
        raise InputError(f"task.data: {files.data} holds no data")
    goal = settings.goal or description(files)
    name = "" if settings.scorer else settings.metric or ""
    if (near := nearest_metric(name)) and not re.search(rf"(?i)\b{re.escape(name)}\b", goal):
        raise InputError(
            f"task.metric: there is no metric {name!r}. Did you mean {near}? For a metric of your own, "
            "describe it under that name in the description, or give task.scorer"
        )
    settled_metric(settings, "any", True)  # refuses settings that contradict one another
    try:
        return _by_rule(settings, files, goal)
    except InputError as error:
        # With a few plain tables, the error is a fault in the data. With more, the rules may have misread it.
        data = [name for name in files.names if not is_document(name)]
        is_plain = (len(data) <= 4 and all(map(SUFFIX.search, data))) or not any(map(is_submission, data))
        if not isinstance(error, UnknownLayout) and (is_plain or str(error).startswith("task.")):
            raise
        if not goal:
            raise InputError(
                f"the layout of {files.data} is not a known one ({error}). Or describe the task in description.md "
                "or task.goal, and the model will write a script to read it"
            ) from None
        return Unknown(settings, goal, files, str(error))


def _by_rule(settings: TaskSettings, files: DataFiles, described: str) -> Survey:
    named = None if settings.metric else named_metric(described)
    metric = named.built_in if named and named.is_firm else find_metric(settings.metric or "")
    found = discover(files, settings, described, has_classes=bool(metric and metric.needs != "number"))
    goal = described or f"Predict {listed(found.dataset.schema.targets)}."
    excluded, guessed = excluded_columns(found, settings.exclude), guess(found, settings, goal)
    try:
        guessed = reconcile(settings, found, goal, guessed)
    except ValueError as error:
        raise InputError(str(error)) from None
    lost = left_out(found, goal, settings.missing_labels is not None or bool(guessed.horizon))
    # The user's own code was written for the built-in view.
    if lost and described and not settings.repo:
        guessed = guessed.model_copy(update={"needs_script": True, "reason": f"{guessed.reason} But {lost}."})
    form = form_for(found, guessed, built_in(settings, guessed), goal)
    warnings = leak_warnings(found.dataset, [*excluded, guessed.split_column])
    return Survey(
        settings, goal, files, preview(found, excluded, form, guessed.horizon), guessed, found, warnings, lost
    )


def description(files: DataFiles) -> str:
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
