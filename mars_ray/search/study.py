"""Choosing the values of a solution's constants, by Optuna's TPE."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Values = Mapping[str, float]
Observation = tuple[Values, float | None]  # higher is better, and None is a trial that failed
RANDOM_TRIALS = 4  # before TPE has anything to go by
NARROW_AFTER = 20  # trials for each constant, after which the ranges are narrowed
NARROW_TO = 10  # the number of best trials around which they close
NARROWEST = 0.3  # the least margin around those: a share of their value, or of a quarter of a linear range
MOST_TRIALS = 500


class Span(NamedTuple):
    low: float  # both are ints for a whole number
    high: float
    log: bool


class Study:
    """Suggests values, and learns from their scores."""

    def __init__(self, ranges: Mapping[str, Span], known: Sequence[Observation], seed: int) -> None:
        """A range whose ends are ints holds whole numbers. Known results outside the ranges are left out."""
        import optuna  # late: it takes half a second

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        whole, real = optuna.distributions.IntDistribution, optuna.distributions.FloatDistribution
        self._ranges = ranges = _narrowed(ranges, known)
        self._distributions: dict[str, Any] = {
            name: whole(int(each.low), int(each.high), each.log)
            if isinstance(each.low, int)
            else real(each.low, each.high, each.log)
            for name, each in ranges.items()
        }
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS, multivariate=True, constant_liar=True, seed=seed % 2**32
            )
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        for values, score in filter(lambda result: self._is_in_range(result[0]), known):
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=dict(values), distributions=self._distributions, value=_value(score)
                )
            )

    def ask(self) -> tuple[int, Values]:
        """Return a trial's number, and its values to 4 digits."""
        trial = self._study.ask(self._distributions)
        return trial.number, {
            name: value if isinstance(value, int) else float(f"{value:.4g}")
            for name, value in trial.params.items()
        }

    def tell(self, number: int, score: float | None) -> None:
        self._study.tell(number, _value(score))

    def _is_in_range(self, values: Values) -> bool:
        ranges = self._ranges
        return values.keys() == ranges.keys() and all(
            ranges[name].low <= value <= ranges[name].high for name, value in values.items()
        )


def has_stalled(scores: Sequence[float | None], constants: int) -> bool:
    """Whether as many trials have followed the best one as came before it.

    A best from before the ranges are first narrowed counts as found at that moment.
    """
    best = max(range(len(scores)), key=lambda place: _value(scores[place]), default=0)
    best = max(best, NARROW_AFTER * constants)
    return len(scores) - best > best or len(scores) >= MOST_TRIALS


def best_first(results: Iterable[Observation]) -> list[Observation]:
    return sorted(results, key=lambda result: -_value(result[1]))


def _narrowed(ranges: Mapping[str, Span], known: Sequence[Observation]) -> Mapping[str, Span]:
    """Return each range cut to the best trials and a margin. TPE's steps are a share of the range."""
    known = [result for result in known if result[0].keys() == ranges.keys()]
    if len(known) < NARROW_AFTER * len(ranges):
        return ranges
    best, narrowed = best_first(known)[:NARROW_TO], {}
    for name, span in ranges.items():
        low, *_, high = sorted(values[name] for values, _ in best)
        # The best trials can cluster too early, so the margin has a floor.
        margin = max(high - low, NARROWEST * (abs(high) if span.log else (span.high - span.low) / 4))
        low, high = max(span.low, low - margin), min(span.high, high + margin)
        narrowed[name] = Span(type(span.low)(low), type(span.low)(high), span.log) if low < high else span
    return narrowed


def _value(score: float | None) -> float:
    return -math.inf if score is None else score
