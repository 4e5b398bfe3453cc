"""Lessons: what the search has learned, in two pools, and how replies cite them."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

Pool = Literal["solution", "debug"]


class Lesson(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str  # S1, S2, ... in the solution pool and D1, D2, ... in the debug pool
    pool: Pool
    text: str
    expansion: int | None  # where it was learned; None in an earlier run
    node: int | None  # None for the repair of a check script, which comes before any node
    corrects: str | None = None  # the id of a lesson that it replaces
    origin: str | None = None  # the folder of the earlier run that learned it


def window(pool: Sequence[Lesson], k_m: int) -> list[Lesson]:
    """The k_m newest lessons, oldest first."""
    return list(pool[-k_m:]) if k_m else []


def revised_window(pool: Sequence[Lesson], k_m: int, cited: Collection[str]) -> list[Lesson]:
    """At most k_m lessons that no later one corrects, oldest first. Uncited ones make room first.

    The newest half of them stay in any case, or a lesson could go before anyone has had the chance to cite it.
    """
    corrected = {lesson.corrects for lesson in pool}
    standing = [lesson for lesson in pool if lesson.id not in corrected]
    fresh = {lesson.id for lesson in window(standing, (k_m + 1) // 2)}
    ranked = sorted(standing, key=lambda lesson: 2 if lesson.id in fresh else lesson.id in cited)
    kept = {lesson.id for lesson in window(ranked, k_m)}
    return [lesson for lesson in standing if lesson.id in kept]


def citations(prose: str, shown: Sequence[Lesson]) -> list[str]:
    """The ids on a reply's `Lessons:` line. An id that the prompt did not show is no citation."""
    lines = re.findall(r"\blessons[ a-z*_]{0,12}:(.*)", prose, re.IGNORECASE)
    named = set(re.findall(r"\b[SD]\d+\b", " ".join(lines)))
    return [lesson.id for lesson in shown if lesson.id in named]
