"""The final score: an answer's predictions for the sealed rows, which nothing has seen before."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mars_ray.problem.data.score.interval import MIN_UNITS
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.task import Task
from mars_ray.problem.facts import Assessment

Submissions = Sequence[Sequence[bytes]]  # one member's: for each view, that of each of its models


def assess(
    task: Task, members: Sequence[Submissions], weights: Sequence[float], leader: Path, how: str
) -> Assessment:
    """Score the members' blend. `leader` is the first one's predictions.parquet. Raises BadSubmission."""
    form, held = task.form, task.sealed_rows()
    name, baseline_values = task.sealed_baseline(held)
    values = np.empty_like(held.truth)
    for number, view in enumerate(task.refit_views):  # the search's views ask for the same rows
        merged = (
            form.merge((task.read(view, each) for each in own[number]), [1] * len(own[number]))
            for own in members
        )
        values[np.searchsorted(held.rows, view.test_rows)] = form.merge(merged, weights)
    score, half = held.score(values), held.half_width(values)
    baseline = gain_half = None
    with suppress(BadSubmission):
        baseline = held.score(baseline_values)
        gain_half = held.half_width(values, baseline_values)

    where = "window" if task.forward else "group" if task.facts.split == "group" else "independent unit"
    method = f"Scored once on {len(held.rows):,} sealed rows"
    if task.facts.split in ("time", "group") or (not task.facts.layout and held.draws < len(held.rows)):
        method += f" in {held.draws:,} {where}{'s' * (held.draws > 1)}"
    method += f" that had no part in the search, {how}."
    # Too few sealed windows or groups cannot show their own spread, so take it from the validation rows.
    if held.draws < MIN_UNITS and half is not None:
        validation = task.validation
        if validation.draws >= MIN_UNITS and (usual := validation.half_width(task.validation_values(leader))):
            half = max(half, usual * (validation.draws / held.draws) ** 0.5)
        else:
            method += f" The interval cannot show how much another {where} would differ."
    return Assessment(
        score=score,
        interval=None if half is None else held.interval(score, half, baseline),
        method=method,
        baseline=baseline,
        baseline_name=name,
        gain_interval=None
        if baseline is None or gain_half is None
        else (score - baseline - gain_half, score - baseline + gain_half),
        replicates=held.replicates(values),
    )
