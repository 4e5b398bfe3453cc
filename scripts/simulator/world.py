"""What stands in for the model and the task. docs/simulation.md says which figures are measured."""

import math
from bisect import bisect
from dataclasses import dataclass, replace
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
    folds: int = 1
    noise: float = 0  # sd of a validation loss about the true one, apart from what all nodes share
    twins: float = 0  # the chance that a change repeats a given sibling's that is still in flight
    echoes: float = 0  # and a given finished one's
    carried: float | None = (
        0  # of its partner's gain, that a merge adds to an improvement's; None gains nothing
    )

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

    def merge(self, first: Solution, partner: Solution, common: Solution | None, rng: Random) -> Solution:
        if self.carried is None:
            return first
        gain = (
            max(0, 1 - (partner.loss - partner.floor) / max(common.loss - common.floor, 1e-9))
            if common
            else 0
        )
        loss = first.loss - self.carried * min(1, gain) * max(0, first.loss - first.floor)
        return self.improve(replace(first, loss=loss), rng)

    def repeats(self, in_flight: int, finished: int, rng: Random) -> bool:
        """Whether a change is one that a sibling has made."""
        return rng.random() > (1 - self.twins) ** in_flight * (1 - self.echoes) ** finished

    def fold_losses(self, solution: Solution, rng: Random) -> list[float]:
        return [rng.gauss(solution.loss, self.noise * self.folds**0.5) for _ in range(self.folds)]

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
# The same, with what punishes a greedy search.
ROUGH = {name: replace(world, noise=0.003, twins=0.1, echoes=0.02) for name, world in LANDSCAPES.items()}


def drawn(seed: int) -> World:
    """Return a random landscape. The selection's constants were fitted on these, and on none of LANDSCAPES."""
    rng = Random(f"world {seed}")
    low = rng.uniform(0.05, 0.3)
    return World(
        floors=(low, low + rng.uniform(0, 0.4)),
        inherits=rng.uniform(0.3, 1),
        payoff=rng.uniform(0, 0.12),
        call=rng.uniform(60, 300),
        folds=rng.choice((1, 3, 5)),
        noise=rng.uniform(0, 0.008),
        twins=rng.uniform(0.03, 0.25),
        echoes=rng.uniform(0, 0.05),
    )
