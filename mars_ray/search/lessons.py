"""Lessons: what the search has learned, in two pools, and how replies cite them."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

Pool = Literal["solution", "debug"]


class Lesson(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str  # S1, S2, ... in the solution pool and D1, D2, ... in the debug pool
    pool: Pool
    text: str
    expansion: int  # where it was learned
    node: int | None  # None for the repair of a check script, which comes before any node


def window(pool: Sequence[Lesson], k_m: int) -> list[Lesson]:
    """The k_m newest lessons, oldest first."""
    return list(pool[-k_m:]) if k_m else []


def citations(prose: str, shown: Sequence[Lesson]) -> list[str]:
    """The ids on a reply's `Lessons:` line. An id that the prompt did not show is no citation."""
    lines = re.findall(r"\blessons[ a-z*_]{0,12}:(.*)", prose, re.IGNORECASE)
    named = set(re.findall(r"\b[SD]\d+\b", " ".join(lines)))
    return [lesson.id for lesson in shown if lesson.id in named]
