"""`mars-ray check`: all that a run does before its first paid work, and an estimate of the rest."""

import asyncio
import secrets
from dataclasses import replace
from statistics import median
from typing import TypeVar

from mars_ray import offline
from mars_ray.cluster.check import Finding, machines
from mars_ray.cluster.connection import connected
from mars_ray.cluster.reminders import likely_cause
from mars_ray.cluster.runner import RayRunner
from mars_ray.errors import GaveUp, InputError
from mars_ray.estimate import estimate, measured_cost, usual_cost
from mars_ray.execution.machine import Machine
from mars_ray.execution.outputs import remove
from mars_ray.execution.runner import let_run
from mars_ray.execution.workspace import Workspace
from mars_ray.llm.model import Call, Fault, Model, load_model, ping
from mars_ray.llm.tariff import Tariff, choose_tariff
from mars_ray.loop.inheritance import inherit
from mars_ray.loop.measuring import given_fails
from mars_ray.loop.provisions import Provisions
from mars_ray.problem.protocol import Invalid, OverLimit, Problem, Source
from mars_ray.problem.sources import read_source
from mars_ray.prompts.request import Reader, Request
from mars_ray.redaction import Redactor
from mars_ray.report import text
from mars_ray.settings import LlmSettings, Settings
from mars_ray.store.folder import RunFolder

T = TypeVar("T")

LONGEST_WAIT = 30 * 60  # seconds, for a machine
LONGEST_RUN = 120  # seconds, for the user's own command


class _NeedsModel(Exception):
    """Preparing the task takes a script, which would have to be paid for."""


class _IdleOwner:
    """Stands in for the executor as a runner's owner. It queues no jobs, and prints notices."""

    waiting = 0

    def resize(self, slots: int) -> None:
        pass

    def notice(self, text: str) -> None:
        print(text, flush=True)


def check(settings: Settings) -> list[Finding]:
    """Try the machines, the task and the models. Raises InputError where a run would."""
    RunFolder(settings.run_dir).require_free()
    settings, _ = inherit(settings)
    tried = settings
    if not settings.task.paths:  # llm=offline then only stands for "no key", so probe as for a language model
        llm = settings.llm.model_copy(update={"client": LlmSettings.model_fields["client"].default})
        tried = settings.model_copy(update={"llm": llm})
    workspace, model = Workspace(secrets.token_hex(6), tried), load_model(settings.llm)
    try:
        workspace.open()
        source = read_source(workspace) if settings.task.paths else None
        with connected(settings.resources, workspace.run):
            return asyncio.run(_try_all(settings, workspace, model, source))
    finally:
        remove(workspace.scratch)


async def _try_all(
    settings: Settings, workspace: Workspace, model: Model, source: Source | None
) -> list[Finding]:
    runner, tariffs, seconds = RayRunner(workspace), dict[str, Tariff | None](), None
    try:
        starting = runner.start(source.paths if source else [], _IdleOwner())
        hardware = await asyncio.wait_for(starting, min(LONGEST_WAIT, settings.budget.time))
    except TimeoutError:
        shape, launchable = runner.fleet.shape, runner.fleet.launchable
        findings = [(f"No machine with {shape} became ready. {likely_cause(shape, launchable)}", False)]
    else:
        findings = machines(runner.fleet)
        if source:
            problem, finding = await _prepare(workspace, model, source, hardware.machine)
            findings.append(finding)
            if problem and problem.facts.drafts_edit_given:
                seconds, said = await _try_given(workspace, runner, problem, hardware.machine)
                findings.append((said, True))
    finally:
        await runner.close()
    for name in settings.llm.models:
        said, tariff = await _try_model(model, settings, name)
        findings.append((said, tariff is not None))
        tariffs[name] = tariff
    if source and runner.fleet.slots and (tariff := tariffs.get(settings.llm.model_for("improve"))):
        earlier = RunFolder(settings.start_from).load() if settings.start_from else None
        if earlier and earlier.leaders and not seconds:
            seconds = median(node.seconds for node in earlier.leaders)
        node = (earlier and measured_cost(earlier)) or usual_cost(settings)
        findings.append(estimate(settings, tariff, node, runner.fleet.slots, seconds))
    return findings


async def _prepare(
    workspace: Workspace, model: Model, source: Source, machine: Machine
) -> tuple[Problem | None, Finding]:
    """Prepare the task as far as that costs nothing."""
    is_offline, folder = workspace.settings.llm.is_offline, workspace.scratch / "task"

    async def ask(request: Request, read: Reader[T]) -> T:
        if not is_offline:
            raise GaveUp if request.role == "decide" else _NeedsModel
        if isinstance(reply := await model.complete(Call("", [], request=request)), Fault):
            raise InputError(reply.message)
        return read(reply.text)

    try:
        source.snapshot(folder)
        problem = await source.prepare(folder, machine, ask, _ignore)
    except _NeedsModel:
        untried = f"Task: {source.summary}\n  Not tried: the script that the model would write for it."
        return None, (untried, True)
    if workspace.settings.is_rule_written and (fault := offline.cannot_draft(problem.facts)):
        raise InputError(fault.message)
    facts = problem.facts
    said = [facts.measured, *facts.notes, *(each for each in facts.warnings if each not in source.summary)]
    return problem, ("\n  ".join([f"Task: {source.summary}", *said]), True)


async def _ignore(notice: str) -> None:
    pass


async def _try_given(
    workspace: Workspace, runner: RayRunner, problem: Problem, machine: Machine
) -> tuple[float | None, str]:
    """Run the user's command on their own code. Returns its seconds if it ended, and what it did."""
    assert problem.given is not None
    settings, files, command = workspace.settings, problem.given.files, problem.rules.command
    provisions = Provisions(settings.execution, problem, machine, runner, workspace.scratch, _ignore)
    await provisions.provide_given(files)
    await runner.provide(problem.inputs, [])
    limit = settings.budget.node_seconds
    job = provisions.added_to(problem.jobs("solution", files, min(limit, LONGEST_RUN))[0])
    result = await runner.run(replace(job, keep=False), let_run)
    if result.outcome.end == "time" and job.seconds < limit:
        return None, f"  `{command}` was still running after {LONGEST_RUN} s, and was stopped."
    try:
        if result.problem:
            raise Invalid(result.problem)
        scored = problem.score("solution", [result])
    except OverLimit as error:
        return result.seconds, f"  Your code would be repaired first. {error}"
    except Invalid as error:
        message = given_fails(command, str(error), result.outcome.log)
        raise InputError(Redactor(settings.llm.key_variable)(message)) from None
    score = text.score(scored.score if scored else None)
    return result.seconds, f"  Your code scores {score} in {text.duration(result.seconds)}."


async def _try_model(model: Model, settings: Settings, name: str) -> tuple[str, Tariff | None]:
    """Say how a model answers, and return its tariff if a run could use it."""
    reply, price = await model.complete(ping(name)), await model.price(name)
    if isinstance(reply, Fault):
        return f"Model {name} does not answer: {reply.message}", None
    try:
        tariff = choose_tariff(settings, name, price, reply.usage)
    except InputError as error:
        return f"Model {name} answers, but a run would refuse it. {error}", None
    if price:
        rates = 1e6 * price.usd_per_input_token, 1e6 * price.usd_per_output_token
        return f"Model {name} answers, at ${rates[0]:g} in and ${rates[1]:g} out a million tokens", tariff
    if tariff.price:
        return f"Model {name} answers, and its provider reports the cost of each call", tariff
    return f"Model {name} answers. Its price is not known, so budget.tokens will limit it", tariff
