"""Lessons from measured differences, and reading them back.

A change has a key, such as `raise FOREST_TREES` or `add boosting`. A rule is `Repeat: KEY.` or `Avoid: KEY.`
"""

import re
from collections.abc import Iterable, Sequence

from mars_ray.llm import requests
from mars_ray.llm.offline.constants import NAMED, parse
from mars_ray.llm.replies import DebugInsight, LogFindings, SolutionInsight, Verdict
from mars_ray.search.lessons import Lesson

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
        return 0 if key not in self._rules else 1 if self._rules[key][0] == "Repeat" else -1

    def cite(self, keys: Iterable[str]) -> str:
        ids = dict.fromkeys(self._rules[key][1] for key in keys if key in self._rules)
        return f"Lessons: {', '.join(ids) or 'none'}\n"


def keys_in(plan: str) -> list[str]:
    return re.findall(rf"\bChange: ({KEY})", plan)


def read_log(request: requests.ReadLog) -> LogFindings:
    warnings = ", ".join(sorted(set(re.findall(r"\b[A-Z]\w{0,40}Warning\b", request.log))))
    result = request.result
    measured = f"It scored {result.score:.5g} in {result.seconds:.1f} s."
    return LogFindings(findings=f"{measured} Warnings in the log: {warnings or 'none'}.")


def learn_from_solution(request: requests.LearnFromSolution) -> SolutionInsight:
    task, score, comparison = request.task, request.result.score, request.comparison
    if comparison is None:
        keys = [f"add {name}" for name in models_in("\n".join(request.files.values()))]
        reference, against, interval = task.baseline, "a constant prediction", None
    elif comparison.parent:  # the one change is measured against what it changed
        keys = keys_in(request.result.plan)
        reference, against, interval = comparison.parent.score, "its parent", comparison.parent_interval
    else:
        keys = _keys_of(comparison.diff)
        reference, against, interval = comparison.best.score, "the best so far", comparison.interval
    change = f"{', '.join(keys[:8]) or 'None that has a name'}."
    if reference is None:
        return SolutionInsight(change=change, effect=f"It scored {task.metric} {score:.5g}.")
    effect = f"It scored {task.metric} {score:.5g}, and {against} {reference:.5g}"
    effect += (
        f" (95% interval of the difference: {interval[0]:+.2g} to {interval[1]:+.2g})." if interval else "."
    )
    # Among several changes, only a choice of model is large enough to be credited.
    credited = keys if len(keys) == 1 else [key for key in keys if key.startswith("add ")]
    if score == reference or (interval and interval[0] <= 0 <= interval[1]):
        credited = []
    verdict = "Repeat" if (score > reference) == task.higher_is_better else "Avoid"
    return SolutionInsight(
        change=change, effect=effect, rule=" ".join(f"{verdict}: {k}." for k in credited) or None
    )


def learn_from_repair(request: requests.LearnFromRepair) -> DebugInsight:
    problem = " ".join(request.problem.split())[:200] or "The run failed."
    verdict, outcome = ("Repeat", "worked") if request.after is None else ("Avoid", "was not enough")
    rules = "".join(f" {verdict}: {key}." for key in keys_in(request.diagnosis))
    cause = request.diagnosis.strip().split(" Change:")[0][:200] or problem
    return DebugInsight(cause=cause, detection=f"The repair {outcome}.{rules} The problem was: {problem}")


def review(request: requests.Review) -> Verdict:
    """A candidate is a duplicate if it states no new rule or, having none, differs only in its figures."""

    def claims(text: str) -> set[object]:
        return {*RULE.findall(text)} or {re.sub(r"[\W\d]+", " ", text.lower()).strip()}

    known = {claim for lesson in request.held for claim in claims(lesson.text)}
    keep = []
    for number, candidate in enumerate(request.candidates, 1):
        if not claims(candidate) <= known:
            keep.append(number)
            known |= claims(candidate)
    return Verdict(keep=keep)


def models_in(text: str) -> list[str]:
    listed = re.search(r"^MODELS = \[([a-z, ]+)\]", text, re.MULTILINE)
    return re.findall(r"\w+", listed[1]) if listed else []


def _keys_of(diff: str) -> list[str]:
    old, new = ("\n".join(line[1:] for line in diff.split("\n") if line.startswith(sign)) for sign in "-+")
    keys = [f"add {name}" for name in models_in(new) if name not in models_in(old)]
    keys += [f"drop {name}" for name in models_in(old) if name not in models_in(new)]
    before, after = ({name: parse(text) or 0 for name, text in NAMED.findall(side)} for side in (old, new))
    changed = [
        name for name in after if before.get(name, after[name]) != after[name] and name != "FIRST_SEED"
    ]
    return keys + [f"{'raise' if after[name] > before[name] else 'lower'} {name}" for name in changed]
