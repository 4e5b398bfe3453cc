"""Debug: a diagnosis of a failure, then a diff."""

from collections.abc import Sequence
from dataclasses import dataclass

from mars_ray.operators.context import Authoring, Failure
from mars_ray.operators.protocol import Change, Tools
from mars_ray.prompts.request import Attempt
from mars_ray.search.lessons import Lesson
from mars_ray.solution.files import Files


@dataclass(frozen=True)
class Debug(Authoring):
    """Reply: the diagnosis in prose, a `Lessons:` line, then edit blocks."""

    role = "debug"
    plan: str
    files: Files
    script: str  # what was run: main.py, check.py or the user's command
    problem: str
    log: str
    earlier: Sequence[Attempt]  # the repairs of this chain so far
    lessons: list[Lesson]


async def propose(tools: Tools) -> Change:
    assert tools.failure is not None
    return await repair(tools, tools.failure)


async def repair(tools: Tools, failure: Failure, script: str | None = None) -> Change:
    """Repair a solution or, with `script`, the unfinished code on which that script failed."""
    tools.repairs += 1
    lessons = await tools.lessons("debug")
    request = Debug(
        tools.context,
        tools.plan,
        failure.files,
        script or tools.context.rules.command,
        failure.problem,
        failure.log,
        failure.earlier,
        lessons,
        seed=tools.seed + 3 * tools.repairs,
    )
    return await tools.edit(request, failure.files, lessons, unfinished=script)
