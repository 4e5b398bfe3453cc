"""What stands in for the model and the task. docs/simulation.md says which figures are measured."""

import math
from bisect import bisect
from dataclasses import dataclass
from random import Random

# Quantiles of the share of its parent's loss that a valid improvement removes. The two ends are assumed.
LEVELS = (0, 0.1, 0.25, 0.46, 0.5, 0.75, 0.9, 1)
GAINS = (-0.6, -0.21, -0.021, 0, 0.0004, 0.042, 0.3, 0.5)
DRAFT_BUGS, IMPROVEMENT_BUGS = 0.77, 0.37
REPAIRS = (0.37, 0.29, 0.27, 0.13)  # the chance that attempt 1, 2, 3 and each later one succeeds
DRAFT_CALLS = 7


@dataclass(frozen=True)
class Solution:
    loss: float  # a constant prediction has 1
    seconds: float
    floor: float  # the loss that its family can approach
    room: float  # how far above the floor its draft was


@dataclass(frozen=True)
class World:
    floors: tuple[float, float] = (0.2, 0.2)  # each draft's floor is uniform between these
    inherits: float = 0.5  # how much of its parent's log run time a child keeps
    payoff: float = 0.0  # the floor falls as (run time) ** -payoff
    run: float = 440  # median seconds of a draft's run
    call: float = 122  # median seconds of a model call
    spread: float = 0.6  # log-sd of both
    bugs: bool = True

    @property
    def check(self) -> float:
        return self.run / 40

    def draft(self, rng: Random) -> Solution:
        floor, room = rng.uniform(*self.floors), rng.uniform(0.15, 0.5)
        return Solution(floor + room, self.run * self._chance(rng), floor, room)

    def improve(self, parent: Solution, rng: Random) -> Solution:
        seconds = self.run * (parent.seconds / self.run) ** self.inherits
        # At inherits = 0.5 this keeps the log-sd at `spread`. Either way a child takes 1.2 times its parent.
        seconds *= self._chance(rng) ** math.sqrt((1 + self.inherits) / 2)
        change = gain(rng.random()) * parent.loss
        if change > 0:
            # Gains are the measured ones at a draft's level, and shrink toward the floor. Harm does not.
            excess = max(parent.loss - parent.floor * (seconds / self.run) ** -self.payoff, 1e-9)
            change = excess * -math.expm1(-change * min(1, excess / parent.room) ** 2 / excess)
        return Solution(parent.loss - change, seconds, parent.floor, parent.room)

    def writing(self, calls: int, rng: Random) -> float:
        return sum(self.call * self._chance(rng) for _ in range(calls))

    def is_buggy(self, draft: bool, attempt: int, rng: Random) -> bool:
        first = DRAFT_BUGS if draft else IMPROVEMENT_BUGS
        return self.bugs and rng.random() < (1 - REPAIRS[min(attempt, 4) - 1] if attempt else first)

    def _chance(self, rng: Random) -> float:
        return math.exp(rng.gauss(0, self.spread))


def gain(level: float) -> float:
    i = bisect(LEVELS, level)
    return GAINS[i - 1] + (GAINS[i] - GAINS[i - 1]) * (level - LEVELS[i - 1]) / (LEVELS[i] - LEVELS[i - 1])


LANDSCAPES = {
    "deep": World(),
    "families": World(floors=(0.1, 0.5)),
    "costly": World(floors=(0.2, 0.35), inherits=1, payoff=0.15),
}
