"""Preparation, once: the metric and the split, an analysis of the data, and the candidate model families."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from mars_ray.agents import reading
from mars_ray.agents.prompting import clip, gist
from mars_ray.engine.control import GaveUp, in_thread
from mars_ray.engine.executor import Executor
from mars_ray.engine.inputs import Inputs
from mars_ray.engine.measuring import failure
from mars_ray.engine.models import Models
from mars_ray.engine.run import Run
from mars_ray.engine.worker import Order, Site
from mars_ray.errors import InputError
from mars_ray.execution.job import Machine
from mars_ray.llm import requests
from mars_ray.llm.replies import FamilyList
from mars_ray.llm.requests import Attempt, Context
from mars_ray.problem.data.metrics import METRICS
from mars_ray.problem.data.prepare import needs_scorer, prepare, settle
from mars_ray.problem.data.scripts import SCORER_CONTRACT, SPLITTER_CONTRACT, ScriptRejected
from mars_ray.problem.data.survey import Survey, unknown_layout
from mars_ray.problem.data.task import Task
from mars_ray.problem.facts import Decisions, TaskFacts
from mars_ray.store.events import Explored

SCRIPT_TRIES = 4
EXPLORE_TRIES, EXPLORE_SECONDS, ANALYSIS_CHARACTERS = 2, 300, 4000
MAX_FAMILIES = 12
MODEL_RUNTIMES = {"torch", "tensorflow", "tensorflow-cpu", "jax", "onnxruntime", "onnxruntime-gpu"}
ANY_FAMILY = "whichever suits the task best, and has not been tried"
NEW_APPROACH = "a method that differs in kind from the present one"


async def decide(
    survey: Survey, models: Models, notice: Callable[[str], Awaitable[None]]
) -> tuple[Survey, Decisions]:
    """The rules' reading of the task, reviewed by the model unless the user has left nothing to decide."""
    settings, disputed = survey.settings, False
    knows_direction = settings.higher_is_better is not None or not needs_scorer(survey, survey.guess)
    if settings.metric and settings.split and knows_direction:
        return survey, survey.guess

    def read(reply: str) -> tuple[Survey, Decisions]:
        nonlocal disputed
        proposed, reviewed = reading.record(Decisions)(reply), survey
        disputed = disputed or proposed.metric != survey.guess.metric
        if proposed.misread and not settings.target:
            reviewed = unknown_layout(settings, survey.goal, survey.files, proposed.reason)
        return reviewed, settle(reviewed, proposed)

    request = requests.Decide(
        survey.goal, survey.preview, survey.guess, list(METRICS), not survey.needs_splitter
    )
    try:
        return await models.ask(request, read)
    except GaveUp as error:
        if disputed and not settings.metric:  # a day's search on the wrong metric is worse than none
            raise InputError(
                f"The task's metric is in doubt: set task.metric or task.target. {error}"
            ) from None
        await notice(f"The metric and the split are chosen by rule alone. {error}")
        return survey, survey.guess


async def prepare_task(
    site: Site, inputs: Inputs, decisions: Decisions, models: Models, machine: Machine
) -> Task:
    """Split the data. A splitter or scorer that the model must write is checked, and sent back if it fails."""
    survey = inputs.survey
    assert survey is not None
    writers = {
        "splitter": (requests.WriteSplitter, SPLITTER_CONTRACT, "split.py", survey.needs_splitter),
        "scorer": (requests.WriteScorer, SCORER_CONTRACT, "score.py", needs_scorer(survey, decisions)),
    }
    scripts: dict[str, str] = {}

    async def write(role: str, reason: str | None) -> None:
        request, contract, path, _ = writers[role]
        if role == "scorer" and "splitter" in scripts:
            contract += f"\nThe answers come from this script:\n{scripts['splitter']}"
        rejected = Attempt(scripts.get(role, ""), reason) if reason else None
        asked = request(survey.goal, survey.preview, decisions, machine, contract, rejected)
        scripts[role] = await models.ask(asked, reading.script(path, machine))

    try:
        for role, (*_, needed) in writers.items():
            if needed:
                await write(role, None)
        for tries in range(1, SCRIPT_TRIES + 1):
            try:
                seconds = site.settings.budget.node_seconds
                return await in_thread(
                    prepare, survey, decisions, inputs.sandbox, site.scratch, node_seconds=seconds, **scripts
                )
            except ScriptRejected as rejected:
                if tries == SCRIPT_TRIES:
                    raise
                await write(rejected.role, rejected.reason)
    except (GaveUp, ScriptRejected) as error:
        raise InputError(
            f"The model could not set this task up: {error}\nGive task.metric or task.scorer, or lay the data "
            "out as train.csv, test.csv and sample_submission.csv."
        ) from None
    raise AssertionError("the last try returns or raises")


async def provide_inputs(executor: Executor, inputs: Inputs) -> None:
    named: dict[str, Any] = {"repository": inputs.repository} if inputs.repository else {}
    if task := inputs.task:
        named |= {view.name: view for view in [*task.views, task.trial] if view}
    # The full view is built as late as the rerun: most machines never need it.
    await executor.provide(named | ({task.full.name: task.full} if task else {}), ahead=list(named))


def context_for(facts: TaskFacts, executor: Executor) -> Context:
    """Where machines differ, solutions are written for the smallest share."""
    settings, shares = executor.site.settings, executor.shares.values()
    return Context(
        task=facts,
        machine=executor.machine,
        threads=min(share.threads for share in shares),
        memory=min(share.memory for share in shares),
        gpus=executor.shape.gpus,
        seconds=settings.budget.node_seconds / facts.folds,
        network=settings.execution.network,
        hub=settings.execution.hub and not MODEL_RUNTIMES.isdisjoint(executor.machine.packages),
    )


async def explore(run: Run) -> Explored:
    """Neither half is needed for a search, so a run goes on without one that fails."""
    if run.task is None:
        return Explored(analysis="", families=[NEW_APPROACH])
    analysis = await _analyse(run, run.task)
    return Explored(analysis=analysis, families=await _families(run, replace(run.context, analysis=analysis)))


async def _analyse(run: Run, task: Task) -> str:
    """The script sees what solutions see, so no withheld label can reach a prompt through it."""
    context = replace(run.context, seconds=min(EXPLORE_SECONDS, run.settings.budget.node_seconds))
    rejected = None
    try:
        for _ in range(EXPLORE_TRIES):
            script = await run.models.ask(
                requests.Explore(context, rejected), reading.script("explore.py", context.machine)
            )
            order = Order(
                {"explore.py": script}, ("python", "explore.py"), context.seconds, [task.views[0].name]
            )
            receipt = await run.executor.run(order, "explore", None, urgent=True)
            log = run.redact(receipt.outcome.log).strip()
            if not (problem := failure(receipt, order.seconds, run.settings)):
                return clip(log, ANALYSIS_CHARACTERS)
            rejected = Attempt(script, f"{problem}\n{log[-2000:]}")
    except GaveUp as error:
        problem = str(error)
    await run.notice(f"The search goes on without an analysis of the data. {problem}")
    return ""


async def _families(run: Run, context: Context) -> list[str]:
    try:
        listed = await run.models.ask(requests.ListFamilies(context), reading.record(FamilyList))
    except GaveUp as error:
        await run.notice(f"The search goes on without a list of model families. {error}")
        return [ANY_FAMILY]
    return [gist(family) for family in listed.families[:MAX_FAMILIES]]
