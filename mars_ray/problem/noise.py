"""95% intervals by Student's t."""

from collections.abc import Sequence
from statistics import fmean, stdev

Interval = tuple[float, float]


def half_width(standard_error: float, freedom: int) -> float:
    """Return half the width of a 95% interval, with `freedom` degrees of freedom."""
    from scipy.special import stdtrit  # late: it takes 0.2 s

    return float(stdtrit(freedom, 0.975) * standard_error)


def is_noisy(runs: Sequence[float]) -> bool:
    return len(set(runs)) > 1


def run_noise(runs: Sequence[float]) -> float:
    """Return how far two runs of the same code can differ by chance, as the half-width of a 95% interval."""
    return 2 * 2**0.5 * stdev(runs) if is_noisy(runs) else 0


def mean_interval(new: Sequence[float], old: Sequence[float] = ()) -> Interval | None:
    """Return the interval of the mean of some runs or, with `old`, of its difference from theirs."""
    samples = [runs for runs in (new, old) if runs]
    if not (freedom := sum(len(runs) - 1 for runs in samples)):
        return None
    variance = sum((score - fmean(runs)) ** 2 for runs in samples for score in runs) / freedom
    half = half_width((variance * sum(1 / len(runs) for runs in samples)) ** 0.5, freedom)
    middle = fmean(new) - fmean(old or [0])
    return middle - half, middle + half
