"""Lessons from measured differences, and reading them back.

A change has a key, such as `raise FOREST_TREES` or `add boosting`. A rule is `Repeat: KEY.` or `Avoid: KEY.`
"""

import re
from collections.abc import Iterable, Sequence

from mars_ray.loop.prompts import (
    DebugLesson,
    LearnFromRepair,
    LearnFromSolution,
    LogFindings,
    ReadLog,
    Review,
    SolutionLesson,
    Verdict,
)
from mars_ray.search.lessons import Lesson
from mars_ray.solution.constants import NAMED, parse

KEY = r"(?:raise|lower|add|drop) \w+"
RULE = re.compile(rf"\b(Repeat|Avoid): ({KEY})\.")


class Advice:
    """The newest rule on each change."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self._rules = {
            key: (verdict, lesson.id) for lesson in lessons for verdict, key in RULE.findall(lesson.text)
        }

    def on(self, key: str) -> int:
        """1 where it helped, -1 where it hurt, 0 where nothing is known."""
        if key not in self._rules:
            return 0
        return 1 if self._rules[key][0] == "Repeat" else -1

    def cite(self, keys: Iterable[str]) -> str:
        ids = dict.fromkeys(self._rules[key][1] for key in keys if key in self._rules)
        return f"Lessons: {', '.join(ids) or 'none'}\n"


def keys_in(plan: str) -> list[str]:
    return re.findall(rf"\bChange: ({KEY})", plan)


def read_log(request: ReadLog) -> LogFindings:
    warnings = ", ".join(sorted(set(re.findall(r"\b[A-Z]\w{0,40}Warning\b", request.log))))
    result = request.result
    measured = f"It scored {result.score:.5g} in {result.seconds:.1f} s."
    return LogFindings(findings=f"{measured} Warnings in the log: {warnings or 'none'}.")


def learn_from_solution(request: LearnFromSolution) -> SolutionLesson:
    task, score, best, parent = request.task, request.result.score, request.best, request.parent
    if best is None:
        keys = [f"add {name}" for name in models_in("\n".join(request.files.values()))]
        reference, against, interval = task.baseline, "a constant prediction", None
    elif parent and parent.old.node != best.old.node:  # the one change is measured against what it changed
        keys = keys_in(request.result.plan)
        reference, against, interval = parent.old.score, "its parent", parent.interval
    else:
        keys = _keys_of(best.diff)
        reference, against, interval = best.old.score, "the best so far", best.interval
    change = f"{', '.join(keys[:8]) or 'None that has a name'}."
    if reference is None:
        return SolutionLesson(change=change, effect=f"It scored {task.metric} {score:.5g}.")
    effect = f"It scored {task.metric} {score:.5g}, and {against} {reference:.5g}"
    if interval:
        effect += f" (95% interval of the difference: {interval[0]:+.2g} to {interval[1]:+.2g})"
    effect += "."
    # Among several changes, only a choice of model is large enough to be credited.
    credited = keys if len(keys) == 1 else [key for key in keys if key.startswith("add ")]
    if score == reference or (interval and interval[0] <= 0 <= interval[1]):
        credited = []
    verdict = "Repeat" if (score > reference) == task.higher_is_better else "Avoid"
    rule = " ".join(f"{verdict}: {key}." for key in credited)
    return SolutionLesson(change=change, effect=effect, rule=_if_new(rule, request.held))


def learn_from_repair(request: LearnFromRepair) -> DebugLesson:
    repair = request.repair
    problem = " ".join(repair.problem.split())[:200] or "The run failed."
    verdict, outcome = ("Repeat", "worked") if repair.after is None else ("Avoid", "was not enough")
    rules = "".join(f" {verdict}: {key}." for key in keys_in(repair.diagnosis))
    cause = repair.diagnosis.strip().split(" Change:")[0][:200] or problem
    remedy = f"The repair {outcome}.{rules} The problem was: {problem}"
    return DebugLesson(cause=cause, remedy=_if_new(remedy, request.held))


def review(request: Review) -> Verdict:
    known, keep = _claims(lesson.text for lesson in request.held), []
    for number, candidate in enumerate(request.candidates, 1):
        if not _claims([candidate]) <= known:
            keep.append(number)
            known |= _claims([candidate])
    return Verdict(keep=keep)


def _if_new(advice: str, held: Sequence[Lesson]) -> str | None:
    return advice if advice and not _claims([advice]) <= _claims(lesson.text for lesson in held) else None


def _claims(texts: Iterable[str]) -> set[object]:
    """Return what these lessons assert: their rules or, for one with none, its advice without the figures."""
    return {
        claim
        for text in texts
        for claim in RULE.findall(text)
        or [re.sub(r"[\W\d]+", " ", text.rpartition("Remedy:")[2]).lower().strip()]
    }


def models_in(text: str) -> list[str]:
    listed = re.search(r"^MODELS = \[([a-z, ]+)\]", text, re.MULTILINE)
    return re.findall(r"\w+", listed[1]) if listed else []


def _keys_of(diff: str) -> list[str]:
    """Return the keys of the changes that a diff makes."""
    old, new = ("\n".join(line[1:] for line in diff.split("\n") if line.startswith(sign)) for sign in "-+")
    keys = [f"add {name}" for name in models_in(new) if name not in models_in(old)]
    keys += [f"drop {name}" for name in models_in(old) if name not in models_in(new)]
    before, after = ({name: parse(text) or 0 for name, text in NAMED.findall(side)} for side in (old, new))
    changed = [
        name for name in after if before.get(name, after[name]) != after[name] and name != "FIRST_SEED"
    ]
    return keys + [f"{'raise' if after[name] > before[name] else 'lower'} {name}" for name in changed]
