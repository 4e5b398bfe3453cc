"""Whether the scores of two groups of runs, which were measured alike, differ by more than noise."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from mars_ray.problem.facts import Assessment
from mars_ray.problem.noise import mean_interval


def noise(
    scores: tuple[Sequence[float], Sequence[float]], finals: tuple[Sequence[Assessment], Sequence[Assessment]]
) -> float | None:
    """Return half of the 95% interval of the difference between two groups' means, or None if nothing shows it.

    It adds the noise of the sealed rows, which all the runs share, to that between the runs of a group.
    """
    between_runs = mean_interval(*scores)
    parts = [(between_runs[1] - between_runs[0]) / 2] if between_runs else []
    if all(finals) and all(each.interval for own in finals for each in own):
        parts.append(_sealed_rows_noise(*finals))
    return math.hypot(*parts) if parts else None


def _sealed_rows_noise(ours: Sequence[Assessment], theirs: Sequence[Assessment]) -> float:
    halves = [fmean(np.ptp(each.interval or 0) / 2 for each in own) for own in (ours, theirs)]
    if len({len(each.replicates) for each in (*ours, *theirs)}) > 1 or not ours[0].replicates:
        return math.hypot(*halves)
    # Both are scored on the same batches of rows, so much of their noise cancels.
    first, second = (np.mean([each.replicates for each in own], 0) for own in (ours, theirs))
    alone = fmean(np.std(each.replicates) for each in (*ours, *theirs))
    return float(fmean(halves) * np.std(first - second) / alone) if alone else math.hypot(*halves)
