"""Improve: one targeted change to a valid node, or several that commands have checked one by one."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from mars_ray.operators.context import Authoring, Digest, Result
from mars_ray.operators.protocol import Change, Tools
from mars_ray.prompts.request import Attempt
from mars_ray.search.lessons import Lesson
from mars_ray.solution.files import Files


@dataclass(frozen=True)
class Improve(Authoring):
    """Reply: the plan in prose, a `Lessons:` line, then edit blocks."""

    role = "improve"
    files: Files
    parent: Result
    best_score: float
    siblings: list[Attempt]
    angle: str | None  # where to look, so that it differs from siblings whose plans are not written yet
    lessons: list[Lesson]
    log: str = ""  # the parent's, which stands in for findings that are not written yet
    elsewhere: Sequence[Attempt] = ()
    noise: float | None = None
    digest: Digest | None = None  # in place of `elsewhere`
    hint: str | None = None  # the user's, which this step is to carry out


async def propose(tools: Tools, angle: str | None = None) -> Change:
    if not tools.brief.hint:
        await _wait_for_sibling(tools)
        if angle is None and tools.brief.unplanned:
            angle = await tools.pick_theme(tools.context.rules.angles)
    return await tools.edit(request(tools, angle), tools.brief.parents[0].files, tools.brief.lessons)


def request(tools: Tools, angle: str | None = None) -> Improve:
    brief, parent = tools.brief, tools.brief.parents[0]
    return Improve(
        tools.context,
        parent.files,
        parent.result,
        best_score=parent.result.score if brief.best_score is None else brief.best_score,
        siblings=brief.siblings,
        angle=angle,
        lessons=brief.lessons,
        log=parent.log,
        elsewhere=brief.elsewhere,
        noise=brief.noise,
        digest=brief.digest,
        hint=brief.hint,
        seed=tools.seed,
    )


async def _wait_for_sibling(tools: Tools) -> None:
    """Wait to see what an older sibling is changing. That pays where executions are long or few."""
    waited = 0.0
    while waited < tools.brief.patience:
        pause = 0.1 + waited / 10
        await asyncio.sleep(pause)
        await tools.refresh()
        waited += pause
