"""The constants of a solution that may be tuned: `RATE = 0.05  # tune: 0.01 to 0.3 log`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mars_ray.solution import constants
from mars_ray.solution.constants import Constant
from mars_ray.solution.files import Files

DECLARATION = re.compile(r"#.*?\btune *:(.*)", re.IGNORECASE)
SHARE = re.compile(r"dropout|momentum|frac|share|ratio|prob|smoothing|subsample", re.IGNORECASE)
MOST = 12  # constants in one study


@dataclass(frozen=True)
class Range:
    constant: Constant
    low: float  # both are ints for a whole number
    high: float
    log: bool
    is_guessed: bool = False


def declared(files: Files, found: Sequence[Constant]) -> tuple[list[Range], list[str]]:
    """Return the ranges that comments give for these constants, and the place of each that cannot be used."""
    ranges, unread = [], []
    last_on_line = {(each.path, each.line): each for each in found}
    for path, number, line, comment in _comments(files):
        words = re.findall(constants.NUMBER, re.sub(r"\.\.+|(?<=\d)-", " ", comment))
        ends = sorted(constants.parse(word) or 0 for word in words)
        is_log = "log" in comment.lower()
        is_range = len({*ends}) == len(ends) == 2 and not re.search(r"\d[%a-df-zA-DF-Z]|\d\^|\d/", comment)
        constant = last_on_line.get((path, number))
        if not (constant and is_range) or (is_log and ends[0] <= 0) or max(map(abs, ends)) > 1e15:
            unread.append(f"{path}, line {number + 1}: {line.strip()}")
        elif not re.search("seed$|random_?state", constant.name, re.IGNORECASE):  # luck is no gain
            kind = int if all(isinstance(number, int) for number in (constant.value, *ends)) else float
            ranges.append(Range(constant, kind(ends[0]), kind(ends[1]), is_log))
    return ranges[:MOST], unread


def _comments(files: Files) -> Iterator[tuple[str, int, str, str]]:
    """Yield the file, the number and the text of each line that declares a range, and what follows `tune:`."""
    for path in sorted(path for path in files if path.endswith(constants.SUFFIXES)):
        for number, line in enumerate(constants.lines_of(files[path])):
            if comment := DECLARATION.search(line):
                yield path, number, line, comment[1]


def guessed(found: Sequence[Constant], original: Sequence[Constant]) -> list[Range]:
    """Return a range around each constant and its value in `original`.

    Those in capitals or in files of settings go first.
    """
    before, ranges = {each.key: each.value for each in original}, []
    tunable = [each for each in found if constants.may_vary(each) and abs(each.value) < 1e12]
    tunable.sort(key=lambda each: each.path.endswith(".py") and not each.name.isupper())
    for each in tunable[:MOST]:
        value, first = each.value, before.get(each.key, each.value)
        if isinstance(value, int):
            low, high = sorted((int(value / 4) or int(value > 0), 4 * value or 4))
            ranges.append(Range(each, low, high, low > 0, True))
        elif 0 <= value <= 1 and SHARE.search(each.name):
            ranges.append(Range(each, min(value, 0.01), max(value, 0.99), False, True))
        elif not value or not first:
            reach = 2 * float(max(abs(value), abs(first)) or 1)
            ranges.append(Range(each, value - reach, value + reach, False, True))
        else:
            ends = [number * factor for number in (value, first) for factor in (1 / 8, 8)]
            if abs(value) < abs(first) / 4:  # it is heading for zero, and may do better beyond it
                ends.append(-2.0 * first)
            ranges.append(Range(each, min(ends), max(ends), min(ends) > 0, True))
    return ranges


def with_values(files: Files, ranges: Collection[Range], values: Mapping[str, float]) -> Files:
    """Return the files with these constants set, by their keys."""
    changed = dict(files)
    for constant in sorted((each.constant for each in ranges), key=lambda each: each.span, reverse=True):
        changed[constant.path] = constant.written(values[constant.key], changed[constant.path])
    return changed
