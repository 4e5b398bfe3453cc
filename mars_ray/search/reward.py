"""The efficiency-guided reward, R = G * (t / L) ** w, kept exact while the range of scores moves.

G scales a score to 0..1 between the worst and the best so far. Both move, so a stored reward would go
stale. With M the score signed so that higher is better, and e = (t / L) ** w, the total reward of any set
of results is (sum(M * e) - worst * sum(e)) / (best - worst). The tree keeps those sums, not rewards.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Sum = TypeVar("Sum", float, NDArray[np.float64])


@dataclass
class Reward:
    higher_is_better: bool
    w: float
    limit: float  # L, in seconds
    baseline: float | None = None  # the score of a constant prediction
    worst: float = math.inf  # of M
    best: float = -math.inf

    def signed(self, score: float) -> float:
        """M: the score, negated where lower is better."""
        return score if self.higher_is_better else -score

    def efficiency(self, seconds: float) -> float:
        """e = (t / L) ** w, with t at least one second."""
        return math.pow(max(seconds, 1) / self.limit, self.w)

    @property
    def floor(self) -> float:
        """M of the baseline, or minus infinity where there is none."""
        return -math.inf if self.baseline is None else self.signed(self.baseline)

    def observe(self, score: float) -> bool:
        """Widen the range, and say whether this is a new best."""
        signed = self.signed(score)
        is_best = signed > self.best
        self.worst, self.best = min(self.worst, signed), max(self.best, signed)
        return is_best

    def terms(self, score: float, seconds: float) -> tuple[float, float, float]:
        """What one result adds to the sums: e, M * e, and M * e with M clipped at the baseline."""
        signed, efficiency = self.signed(score), self.efficiency(seconds)
        return efficiency, signed * efficiency, max(signed, self.floor) * efficiency

    def total(self, efficiency: Sum, raw: Sum, clipped: Sum) -> Sum:
        """The sum of R over the results whose terms were summed.

        One wild score would squeeze every other G to 1 and leave speed to decide. So once any node beats
        the baseline, scores below the baseline count as the baseline.
        """
        if self.best <= self.worst:
            return 0.5 * efficiency
        if self.best > self.floor:
            signed, worst = clipped, max(self.worst, self.floor)
        else:
            signed, worst = raw, self.worst
        return (signed - worst * efficiency) / (self.best - worst)

    def of(self, score: float, seconds: float) -> float:
        """R of one result, in today's range."""
        return self.total(*self.terms(score, seconds))
