import random

import pytest

from mars_ray.solution.constants import find
from mars_ray.solution.ranges import declared, guessed, with_values


def read(line):
    files = {"model.py": line + "\n"}
    ranges, unread = declared(files, find(files, ()))
    return "unread" if unread else [(repr(each.low), repr(each.high), each.log) for each in ranges]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("RATE = 0.05  # tune: 1e-3 to 0.3 log", [("0.001", "0.3", True)]),
        ("DEPTH = 6  # Tune: 3..10", [("3", "10", False)]),
        ("DEPTH = 6  # tune: 3-10", [("3", "10", False)]),
        ("SHIFT = 0  # tune: [-1.5, 1]", [("-1.5", "1.0", False)]),
        ("fit(a=1, depth=6)  # tune: 3 to 10", [("3", "10", False)]),
        ("DEPTH = 6  # of a tree; tune: 3 to 10", [("3", "10", False)]),
        ("ROWS = 2000  # tune: 1k to 10k", "unread"),
        ("SHARE = 1/3  # tune: 0.1 to 0.5", "unread"),
        ("# tune: 3 to 10\nDEPTH = 6", "unread"),
        ("SEED = 1  # tune: 1 to 1000", []),
        ("RATE = 0.05  # to tune", []),
        ("RATE = 0.05  # tune: 0 to 1 log", "unread"),
        ("RATE = 0.05  # tune: 1, 2, 3", "unread"),
        ("RATE = 0.05  # tune: higher", "unread"),
    ],
)
def test_declarations(line, expected):
    assert read(line) == expected


def test_values_are_written_where_they_stand_and_read_back():
    draw = random.Random(0)
    files = {
        "a.py": "RATE = 0.5\r\nfit(depth=3, gap=-2.0, depth2=0)\r\nRATE = 1e-4\r\n",
        "b.yaml": "decay: 0.01\n",
    }
    ranges = guessed(found := find(files, ()), found)
    assert len(ranges) == 6 and all(each.low <= each.constant.value <= each.high for each in ranges)
    for _ in range(100):
        values = {
            each.constant.key: float(f"{draw.uniform(-1, 1) * 10 ** draw.randint(-7, 4):.4g}")
            for each in ranges
        }
        written = with_values(files, ranges, values)
        assert {each.key: each.value for each in find(written, ())} == values
        assert written["a.py"].count("\r\n") == 3


def test_a_constant_that_nears_zero_may_cross_it():
    original = find({"a.py": "SHIFT = 1.0"}, ())
    assert (
        guessed(original, original)[0].low > 0 > guessed(find({"a.py": "SHIFT = 0.13"}, ()), original)[0].low
    )


def test_a_guessed_range_never_loses_the_originals():
    original = find({"a.py": "GAIN = 1.0"}, ())
    assert all(
        guessed(find({"a.py": f"GAIN = {value}"}, ()), original)[0].high >= 8 for value in (0.1, 0.3, -0.5)
    )
