"""The constants of a solution that may be tuned: `RATE = 0.05  # tune: 0.01 to 0.3 log`."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from mars_ray.solution import constants
from mars_ray.solution.constants import Constant
from mars_ray.solution.files import Files

DECLARATION = re.compile(r"# *tune *:(.*)", re.IGNORECASE)
MOST = 12  # constants in one study


@dataclass(frozen=True)
class Range:
    constant: Constant
    low: float  # both are ints for a whole number
    high: float
    log: bool


def declared(files: Files, found: Sequence[Constant]) -> tuple[list[Range], list[str]]:
    """Return the ranges that comments give for these constants, and each such comment that cannot be read."""
    ranges, unread = [], []
    for constant in {(each.path, each.line): each for each in found}.values():  # a line's last
        line = constants.lines_of(files[constant.path])[constant.line]
        if not (comment := DECLARATION.search(line)):
            continue
        words = re.findall(constants.NUMBER, re.sub(r"\.\.+|(?<=\d)-", " ", comment[1]))
        ends = sorted(constants.parse(word) or 0 for word in words)
        is_log = "log" in comment[1].lower()
        if len({*ends}) != 2 or ends[2:] or (is_log and ends[0] <= 0) or max(map(abs, ends)) > 1e15:
            unread.append(line.strip())
        elif not re.search("seed|random_?state", constant.name, re.IGNORECASE):  # luck is no gain
            kind = int if all(isinstance(number, int) for number in (constant.value, *ends)) else float
            ranges.append(Range(constant, kind(ends[0]), kind(ends[1]), is_log))
    return ranges[:MOST], unread


def guessed(found: Sequence[Constant], original: Sequence[Constant]) -> list[Range]:
    """Return a range around each constant. Those in capitals or in files of settings go first.

    One that has come much nearer to zero than it is in `original` may cross it.
    """
    before, ranges = {each.key: each.value for each in original}, []
    tunable = [each for each in found if constants.may_vary(each) and abs(each.value) < 1e12]
    for each in sorted(tunable, key=lambda each: each.path.endswith(".py") and not each.name.isupper())[
        :MOST
    ]:
        value, first = each.value, before.get(each.key, each.value)
        if isinstance(value, int):
            low, high = sorted((int(value / 4) or (value > 0) * 1, 4 * value or 4))
            ranges.append(Range(each, low, high, low > 0))
        elif not value or not first or abs(value) < abs(first) / 4 or value * first < 0:
            reach = 2 * float(max(abs(value), abs(first)) or 1)
            ranges.append(Range(each, value - reach, value + reach, False))
        else:
            ranges.append(Range(each, min(value / 8, value * 8), max(value / 8, value * 8), value > 0))
    return ranges


def with_values(files: Files, ranges: Collection[Range], values: Mapping[str, float]) -> Files:
    """Return the files with these constants set, by their keys."""
    changed = dict(files)
    for constant in sorted((each.constant for each in ranges), key=lambda each: each.span, reverse=True):
        changed[constant.path] = constant.written(values[constant.key], changed[constant.path])
    return changed
