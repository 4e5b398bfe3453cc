import random

import pytest

from mars_ray.search.stopping import Sample, reason_to_stop

LIMIT = 1000


def verdict(ends, total, loss=lambda step: 1.0, until=LIMIT):
    """Watch a loop whose steps end at these times. Returns when it is stopped and why, or None."""
    samples, seconds = [], 1
    while seconds < until:
        done = sum(end <= seconds for end in ends)
        samples.append(Sample(seconds, f"progress {done}/{total} loss={loss(done)}" if done else "", done))
        if reason := reason_to_stop(samples, LIMIT):
            return seconds, reason
        seconds += max(1, seconds / 10)
    return None


def test_a_job_that_cannot_finish_is_stopped_early():
    seconds, reason = verdict(range(30, 3001, 30), 100)
    assert seconds < LIMIT / 3 and "may take 1000" in reason


def test_a_job_that_falls_silent_is_stopped():
    seconds, reason = verdict([5, 10, 15], 20)
    assert seconds < LIMIT / 3 and "stalled" in reason


def test_a_loss_must_stay_infinite_to_stop_a_job():
    ends = range(10, 500, 10)
    assert "diverged" in verdict(ends, 49, lambda step: "nan" if step > 4 else 1)[1]
    assert verdict(ends, 49, lambda step: "inf" if step % 7 == 1 else 1) is None


@pytest.mark.parametrize(
    ("ends", "total"),
    [
        ([], 0),
        ([600 + 10 * step for step in range(30)], 30),
        ([150, 260, 330, 370, *range(380, 900, 10)], 56),
        ([300, 600, 900], 3),
        ([1, 2, 3], 3),
    ],
    ids=["no lines", "long start", "speeds up", "few long steps", "long work after its loop"],
)
def test_slow_starters_survive(ends, total):
    assert verdict(ends, total) is None


def test_no_job_with_an_uneven_pace_is_stopped_if_it_would_finish():
    draw = random.Random(0)
    for _ in range(200):
        total, start = draw.randint(3, 200), draw.uniform(0, 400)
        lengths = [draw.uniform(0.6, 1.4) for _ in range(total)]
        ends = [start + (990 - start) * sum(lengths[: step + 1]) / sum(lengths) for step in range(total)]
        assert verdict(ends, total) is None
