"""Permutation importance: how much worse predict.py scores with one column, or one side table, shuffled."""

import io
import json
import math
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mars_ray.execution.runner import JobSpec
from mars_ray.problem.data.deploy.export import model_folders
from mars_ray.problem.data.explain import shuffling
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.score.withheld import Withheld
from mars_ray.problem.data.task import Task, View
from mars_ray.problem.explanation import Importance, Importances
from mars_ray.problem.protocol import Invalid, Member, RunJob
from mars_ray.solution.files import imports
from mars_ray.threads import in_thread

SCRIPT = "_shuffling.py"
ENOUGH_ROWS = 2000
MOST_COLUMNS = 100
GRACE = 30  # seconds after its own limit, for a job that is stuck in an import
# One fold's predictions: first with nothing shuffled, then with each column. None where predict.py failed.
Predictions = list[Array | None]


async def importances(
    task: Task,
    member: Member,
    features: Sequence[str],
    inputs: Callable[[View], list[str]],
    run: RunJob,
    seconds: float,
) -> Importances:
    """Measure permutation importances, a fold at a time, while `seconds` last. Raises Invalid."""
    columns = [(table, owner, True) for table, owner in task.owners().items()]
    columns += [("test.csv", name, False) for name in features]
    names = [table if by_value else name for table, name, by_value in columns]
    most = min(MOST_COLUMNS, int(seconds / (task.facts.scorer_seconds or 1e-9)))
    folds = list(zip(task.explained_views, model_folders(member.trained, last_only=False), strict=False))
    done: list[tuple[Withheld, Predictions]] = []
    for (view, held), model in folds[::-1]:
        plan = {"seconds": seconds, "libraries": _libraries(member.files), "columns": columns[:most]}
        own = {SCRIPT: Path(shuffling.__file__).read_text("utf-8"), shuffling.PLAN: json.dumps(plan)}
        job = JobSpec({**member.files, **own}, ("python", SCRIPT), seconds + GRACE, inputs(view))
        try:
            result = await run(replace(job, model=model, returns=shuffling.RESULT))
        except Invalid:
            if done:
                break
            raise
        began = time.monotonic()
        done.append((held, await in_thread(_read, task, view, result.returned)))
        took = result.seconds + time.monotonic() - began + most * task.facts.scorer_seconds
        seconds -= took
        if seconds < took or sum(len(own.rows) for own, _ in done) >= ENOUGH_ROWS:
            break
    done = [(held, own) for held, own in done if len(own) == len(done[0][1]) and own and own[0] is not None]
    if not done or len(done[0][1]) < 2:
        raise Invalid(
            "predict.py failed on a sample of the rows, or was too slow. `mars-ray finish` allows it longer."
        )
    return await in_thread(_measure, task, names, done)


def _libraries(files: Mapping[str, str]) -> list[str]:
    own = {name.partition("/")[0].removesuffix(".py") for name in files}
    named = {module for name, text in files.items() if name.endswith(".py") for module in imports(text)}
    return sorted(module for module in named if module.partition(".")[0] not in own)


def _read(task: Task, view: View, archive: bytes) -> Predictions:
    """Return each submission's values, in the order of the rows' numbers."""
    found: Predictions = []
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(archive)) as file:
        for name in file.namelist():
            found.append(None)
            with suppress(BadSubmission):
                found[-1] = task.read(view, file.read(name))[np.argsort(view.test_rows)]
    return found


def _measure(task: Task, names: Sequence[str], done: Sequence[tuple[Withheld, Predictions]]) -> Importances:
    if task.validation.answers:  # a scorer script takes one set of rows
        done = done[:1]
    rows = np.concatenate([held.rows for held, _ in done])
    order, held = np.argsort(rows), done[0][0]
    if done[1:]:
        held = task.validation.subset(np.searchsorted(task.validation.rows, rows[order]))
    joined = [
        None if any(part is None for part in parts) else np.concatenate(parts)[order]
        for parts in zip(*(own for _, own in done), strict=True)
    ]
    plain = joined[0]
    assert plain is not None
    sign = -1 if task.facts.higher_is_better else 1
    usual = held.raw_score(plain)
    measured, failed = [], []
    for name, values in zip(names, joined[1:], strict=False):
        loss = math.nan
        with suppress(BadSubmission):
            loss = math.nan if values is None else sign * (held.score(values) - usual)
        if values is None or not math.isfinite(loss):
            failed.append(name)
        else:
            half = None if held.answers else held.half_width(values, plain)
            interval = None if half is None else (loss - half, loss + half)
            measured.append(Importance(name=name, loss=loss, interval=interval))
    measured.sort(key=lambda each: -each.loss)
    return Importances(
        measured=measured, rows=len(rows), failed=failed, untried=task.shuffled_columns + 1 - len(joined)
    )
