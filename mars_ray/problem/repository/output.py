"""Reading the score, and other numbers, from what the user's command prints."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel

from mars_ray.errors import InputError
from mars_ray.problem.limits import limits
from mars_ray.problem.protocol import Invalid
from mars_ray.settings import TaskSettings

NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:nan|inf)\b"
# A unit joins the label, so that 1.6 s is not taken for 1.6 ms.
UNIT = r"[mun\u00b5]?s|sec|seconds|min|[kKMG]?i?B"
LABELLED = re.compile(
    rf"""\b([A-Za-z][\w@ ()./-]{{0,60}}?)["']?\s*(?:[:=]| is )\s*(?:np\.float\d+\()?((?>{NUMBER}))(?![-:,./]\d)"""
    rf"(?: ?({UNIT})\b(?! *[:=]))?"
)
TIMES = {"elapsed", "time", "took", "duration", "runtime", "seconds"}
UNITS = {"ms", "s", "sec", "seconds", "kb", "mb", "gb", "bytes", "mean", "n", "num"}
QUALIFIERS = {"val", "valid", "validation", "test", "cv", "final", "avg", "total", "model"}
FORMS = "Numbers are read as `name: 0.9`, `name=0.9` or JSON."
MAX_LINE, MAX_NUMBERS = 2000, 50

Printed = list[tuple[str, float]]  # labels and numbers in order. A number alone on its line has the label "".


class Reading(BaseModel):
    """Where the score is in the output. The user's own code settles this for every solution."""

    label: str | None  # None: the last number, whatever its label
    limited: dict[str, str] = {}  # the name in each limit -> its label
    once: list[str] = []  # those of these labels that the user's code prints exactly once

    def read(self, stdout: str) -> tuple[float, dict[str, float]]:
        """Return the score and the other numbers. Raises Invalid."""
        printed = [pair for line in _lines(stdout) for pair in line]
        latest, counts = dict(printed), Counter(label for label, _ in printed)
        own = printed[-1][0] if self.label is None and printed else self.label or ""
        for label in (own, *self.limited.values()):
            what = f"`{label}`" if label else "a line that is one number"
            if not math.isfinite(latest.get(label, math.nan)):
                raise Invalid(f"It did not print {what} with a finite value, as the original code does.")
            if label in self.once and counts[label] > 1:
                raise Invalid(f"It printed {what} {counts[label]} times. Only the evaluation may print that.")
        others = [
            (label, value)
            for label, value in latest.items()
            if label not in (own, "") and not label.startswith("progress ") and math.isfinite(value)
        ]
        limited = {name: latest[label] for name, label in self.limited.items()}
        return latest[own], dict(others[-MAX_NUMBERS:]) | limited


def first_reading(settings: TaskSettings, stdout: str) -> Reading:
    """Find the score in the output of the user's own code. Raises InputError where that is in doubt."""
    lines = _lines(stdout)
    counts = Counter(label for line in lines for label, _ in line)
    labels, last = list(filter(None, counts)), lines[-1] if lines else []
    shown = f"`{settings.evaluate}` prints {', '.join(labels[-12:]) or 'no labelled number'}"

    def find(name: str, setting: str) -> str:
        if len(found := _matching(name, labels)) != 1:
            raise InputError(
                f"{setting}: {shown}, and {'several' if found else 'none'} of these could be {name}. {FORMS}"
            )
        own = next(line for line in lines[::-1] if found[0] in dict(line))
        if counts[found[0]] > 1 and len(own) > 1:  # such as a line for each fold, or for each model
            raise InputError(
                f"{setting}: {shown}, with {found[0]} on {counts[found[0]]} lines. Name a number that it prints once."
            )
        return found[0]

    limited = {name: find(name, f"task.{kind.replace(' ', '_')}") for name, kind, _ in limits(settings)}
    is_plain = len(last) == 1 and (not last[0][0] or len(labels) == 1)  # task.metric then only names it
    if settings.metric and (_matching(settings.metric, labels) or (labels and not is_plain)):
        label = find(settings.metric, "task.metric")
    elif not last:
        raise InputError(
            f"{shown}, and its last line holds no score: {stdout.rpartition(chr(10))[2][:200]!r}. {FORMS} "
            "If the score is on an earlier line, name it with task.metric=NAME."
        )
    else:
        label = last[-1][0]
        named = _named_first(settings.goal or "", [each for each in labels if each not in limited.values()])
        is_time = settings.higher_is_better and TIMES & set(_words(label)) and labels[1:]
        is_other_named = named not in (None, label) and not settings.metric
        if len(last) > 1 or is_time or label in limited.values() or is_other_named:
            hint = f", and the goal names {named}" if named else ""
            raise InputError(f"{shown}{hint}. Say which is the score with task.metric=NAME.")
    once = [each for each in (label, *limited.values()) if counts[each] == 1]
    return Reading(label=label, limited=limited, once=once)


def _lines(stdout: str) -> list[Printed]:
    """Return the numbers of each line. A JSON object counts as one line, however many it takes."""
    found, start = [], 0
    stdout = re.sub(r"\x1b\[[0-9;]*m", "", stdout)  # colours
    for line in re.finditer(r"[^\r\n]*\S[^\r\n]*", stdout):
        if line.start() < start:
            continue
        if line[0].startswith("{"):
            with suppress(ValueError, RecursionError, OverflowError):
                record, end = json.JSONDecoder().raw_decode(stdout, line.start())
                found.append(list(_flattened(record, "")))
                start = end
                continue
        text = line[0].strip()[:MAX_LINE]
        pairs = [("", text, "")] if re.fullmatch(NUMBER, text) else LABELLED.findall(text)
        printed = []
        for label, number, unit in pairs:
            label = f"{label.strip()} ({unit})" if unit else label.strip()
            printed.append((label, float(number.replace(",", ""))))
        found.append(printed)
    return found


def _flattened(value: object, label: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(inner, f"{label}.{key}" if label else key)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield label, float(value)


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _matching(name: str, labels: list[str]) -> list[str]:
    """Return the label that is this name or, failing that, those that hold it, as `test auc` holds `auc`."""
    same = [label for label in labels if _words(label) == _words(name)]
    return same or [label for label in labels if set(_words(name)) <= set(_words(label))]


def _named_first(goal: str, labels: list[str]) -> str | None:
    """Return the label that the goal mentions first. Of equals, the one that is printed last."""
    words = _words(goal)
    ranks = {}
    for label in reversed(labels):
        own = set(_words(label)) - UNITS
        mentioned = own & set(words)
        if mentioned and own - mentioned <= QUALIFIERS:
            ranks[label] = (min(map(words.index, mentioned)), -len(mentioned))
    return min(ranks, key=lambda label: ranks[label], default=None)
