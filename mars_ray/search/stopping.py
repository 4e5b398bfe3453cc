"""Stopping a job whose progress lines show that it has diverged, has stalled or cannot finish in time.

A progress line is `progress DONE/TOTAL`, and may end in `loss=NUMBER`. A job that prints none is never stopped.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile

STEP = re.compile(r"progress (\d{1,15}) */ *(\d{1,15})")
NOT_FINITE = re.compile(r"loss *[=:] *-?(nan|inf)", re.IGNORECASE)
STEPS_SEEN = 3  # before a job is judged by its loss or its pace
QUIET_SHARE, QUIET_FACTOR = 0.25, 5  # of its time limit, and of its longest silence so far
WARM_UP = 0.2  # of its time limit, in which its pace is not judged
LATE = 1.5  # times its limit, that a job must be heading for


@dataclass(frozen=True)
class Sample:
    """One look at a running job."""

    seconds: float
    step: str  # its latest progress line
    printed: int  # bytes of output so far


def reason_to_stop(samples: Sequence[Sample], limit: float) -> str | None:
    """Say why a job should stop, from its samples in order. `limit` is its time limit in seconds."""
    last = samples[-1]
    done, total = _counts(last)
    if done >= total:
        return None
    # The first sample of each step of the present loop, newest first.
    steps = [next(group) for _, group in groupby(samples, lambda sample: sample.step)][::-1]
    earlier = takewhile(lambda pair: _follows(*pair), pairwise(steps))
    steps = [steps[0], *(before for _, before in earlier)]
    if len(steps) >= STEPS_SEEN and all(NOT_FINITE.search(step.step) for step in steps[:STEPS_SEEN]):
        return f"It had diverged: its loss was not finite at step {done} of {total}."
    outputs = [0, *(next(group).seconds for _, group in groupby(samples, lambda sample: sample.printed))]
    quiet = last.seconds - outputs[-1]
    longest = max(after - before for before, after in pairwise(outputs))
    if quiet > max(QUIET_SHARE * limit, QUIET_FACTOR * longest):
        return f"It had stalled: it printed nothing for {quiet:.0f} seconds after step {done} of {total}."
    if len(steps) < STEPS_SEEN or last.seconds < WARM_UP * limit:
        return None
    paces = [
        (new.seconds - old.seconds) / (_counts(new)[0] - _counts(old)[0]) for new, old in pairwise(steps[:6])
    ]
    needed = steps[0].seconds + min(paces) * (total - done)
    is_speeding_up = paces[0] < 0.8 * paces[1]
    if needed > LATE * limit and not is_speeding_up:
        return (
            f"At step {done} of {total}, it was set to take {needed:.0f} seconds, and may take {limit:.0f}."
        )
    return None


def _counts(sample: Sample) -> tuple[int, int]:
    found = STEP.match(sample.step)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _follows(new: Sample, old: Sample) -> bool:
    """Whether two steps belong to one loop."""
    (done, total), (old_done, old_total) = _counts(new), _counts(old)
    return total == old_total and done > old_done
