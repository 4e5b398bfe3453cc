"""Before the search: an analysis of the data, and the candidate model families."""

from dataclasses import replace

from mars_ray.errors import GaveUp
from mars_ray.loop.measuring import run_jobs
from mars_ray.loop.prompts import Explore, FamilyList, ListFamilies
from mars_ray.loop.run import Run
from mars_ray.operators.context import Context
from mars_ray.prompts import reading
from mars_ray.prompts.rendering import clip, gist
from mars_ray.prompts.request import Attempt
from mars_ray.store.events import Explored

TRIES, SECONDS, ANALYSIS_CHARACTERS = 2, 300, 4000
MAX_FAMILIES = 12
ANY_FAMILY = "whichever suits the task best, and has not been tried"


async def explore(run: Run) -> Explored:
    """Analyse the data and list families. A search needs neither, so it goes on without one that fails."""
    if families := run.problem.rules.families:
        return Explored(analysis="", families=list(families))
    analysis = "" if run.context.command_seconds else await _analyse(run)  # or authors run their own
    return Explored(analysis=analysis, families=await _families(run, replace(run.context, analysis=analysis)))


async def _analyse(run: Run) -> str:
    context = replace(run.context, seconds=min(SECONDS, run.settings.budget.node_seconds))
    read, rejected = reading.script("explore.py", context.hardware.machine), None
    try:
        for _ in range(TRIES):
            script = await run.asker.ask(Explore(context, rejected), read)
            ran = await run_jobs(run, "explore", {"explore.py": script}, context.seconds, None, urgent=True)
            if not (problem := ran.problem):
                return clip(ran.log.strip(), ANALYSIS_CHARACTERS)
            rejected = Attempt(script, f"{problem}\n{ran.log.strip()[-2000:]}")
    except GaveUp as error:
        problem = str(error)
    await run.notice(f"The search goes on without an analysis of the data. {problem}")
    return ""


async def _families(run: Run, context: Context) -> list[str]:
    try:
        listed = await run.asker.ask(ListFamilies(context), reading.record(FamilyList))
    except GaveUp as error:
        await run.notice(f"The search goes on without a list of model families. {error}")
        return [ANY_FAMILY]
    return [gist(family) for family in listed.families[:MAX_FAMILIES]]
