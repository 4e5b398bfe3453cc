"""The final score: an answer's predictions for the sealed rows, which nothing has seen before."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mars_ray.problem.data.score.baseline import baseline
from mars_ray.problem.data.score.interval import MIN_UNITS
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.task import Task
from mars_ray.problem.facts import Assessment

Submissions = Sequence[Sequence[bytes]]  # one member's: for each view, that of each of its models


class Sealed:
    def __init__(self, task: Task) -> None:
        self._task, partition, none = task, task.saved.partition, task.dataset.test_rows[:0]
        numbers = range(partition.count, partition.count + partition.sealed)
        # To train on all that may come before the sealed rows, or only on what the search's last fold did.
        self.refit_views = [task.fold_view(f"sealed-{n}", n, n, none) for n in numbers]
        self.search_views = [
            task.fold_view(f"sealed-late-{n}", partition.count - 1, n, none) for n in numbers
        ]

    def assess(
        self, members: Sequence[Submissions], weights: Sequence[float], leader: Path, how: str
    ) -> Assessment:
        """Score the members' blend. `leader` is the first one's predictions.parquet. Raises BadSubmission."""
        task, form, partition = self._task, self._task.form, self._task.saved.partition
        held = task.withheld(partition.is_sealed, form.ranks_rows and partition.sealed > 1)
        values = np.empty_like(held.truth)
        for number, view in enumerate(self.refit_views):  # the two kinds of view ask for the same rows
            merged = (
                form.merge((task.read(view, each) for each in own[number]), [1] * len(own[number]))
                for own in members
            )
            values[np.searchsorted(held.rows, view.test_rows)] = form.merge(merged, weights)
        score, half = held.score(values), held.half_width(values)

        name, plain = baseline(
            task.dataset, form, partition, task.facts.layout.series if task.facts.layout else None
        )
        rival = gain = None
        with suppress(BadSubmission):
            rival = held.score(plain)
            gain = held.half_width(values, plain)

        where = "window" if task.forward else "group"
        method = f"Scored once on {len(held.rows):,} sealed rows"
        method += f" in {held.draws:,} {where}{'s' * (held.draws > 1)}" * (
            task.facts.split in ("time", "group")
        )
        method += f" that had no part in the search, {how}."
        if (
            held.draws < MIN_UNITS and half is not None
        ):  # how much these differ shows only among the validation rows
            validation = task.validation
            if validation.draws >= MIN_UNITS and (
                usual := validation.half_width(task.validation_values(leader))
            ):
                half = max(half, usual * (validation.draws / held.draws) ** 0.5)
            else:
                method += f" The interval cannot show how much another {where} would differ."
        return Assessment(
            score=score,
            interval=None if half is None else held.interval(score, half, rival),
            method=method,
            baseline=rival,
            baseline_name=name,
            gain_interval=None
            if rival is None or gain is None
            else (score - rival - gain, score - rival + gain),
        )
