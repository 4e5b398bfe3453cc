"""Trying what a run would use: each machine from inside the sandbox, and each model."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mars_ray.cluster.connection import connected
from mars_ray.cluster.fleet import Fleet
from mars_ray.cluster.reminders import likely_cause
from mars_ray.errors import InputError
from mars_ray.execution.outputs import remove
from mars_ray.execution.workspace import Workspace
from mars_ray.llm.model import Fault, Model, load_model, ping
from mars_ray.llm.tariff import choose_tariff
from mars_ray.problem.sources import read_source
from mars_ray.settings import LlmSettings, Settings

Finding = tuple[str, bool]  # text for a person, and whether all is well
LONGEST_WAIT = 30 * 60  # seconds, for a machine


class _NoQueue:
    """The owner of a fleet that runs no jobs."""

    waiting = 0

    def resize(self, slots: int) -> None:
        pass

    def notice(self, text: str) -> None:
        print(text, flush=True)


def check(settings: Settings) -> list[Finding]:
    # llm=offline is how a machine is checked with no key, so it is tried as for a language model.
    llm = settings.llm.model_copy(update={"client": LlmSettings.model_fields["client"].default})
    workspace = Workspace(secrets.token_hex(6), settings.model_copy(update={"llm": llm}))
    model = load_model(settings.llm)

    async def try_all(paths: Sequence[Path]) -> list[Finding]:
        fleet = Fleet(workspace, paths, _NoQueue())
        try:
            await asyncio.wait_for(fleet.start(), min(LONGEST_WAIT, settings.budget.time))
            machines = _machines(fleet)
        except TimeoutError:
            machines = [
                (
                    f"No machine with {fleet.shape} became ready. {likely_cause(fleet.shape, fleet.launchable)}",
                    False,
                )
            ]
        finally:
            await fleet.clean()
        return [*machines, *[await _model(model, settings, name) for name in settings.llm.models]]

    try:
        workspace.open()
        source = read_source(workspace) if settings.task.paths else None
        with connected(settings.resources, workspace.run):
            findings = asyncio.run(try_all(source.paths if source else []))
        return findings + ([(f"Task: {source.summary}", True)] if source else [])
    finally:
        remove(workspace.scratch)


def _machines(fleet: Fleet) -> list[Finding]:
    findings = [(f"Slots: {fleet.slots}, each with {fleet.shape}", True)]
    for machine_id, machine in fleet.machines.items():
        share = fleet.shares[machine_id]
        names = ", ".join(f"{count} x {name}" for name, count in Counter(machine.gpus).items())
        gpus = (
            f"{names or len(machine.gpu_ids)}; a kernel ran on each, from {', '.join(machine.gpu_packages)}"
        )
        shared = (
            "within the slot's" if machine.shared_memory is None else f"{machine.shared_memory / 1e9:.2f} GB"
        )
        lines = [
            f"Machine {machine.name}",
            f"  sandbox   {machine.sandbox}",
            f"  a slot    {share.threads} threads and {share.memory / 1e9:.1f} GB",
            f"  room      {(machine.scratch or 0) / 1e9:.1f} GB of scratch space; shared memory {shared}",
            f"  GPUs      {'none usable' if machine.gpu_problem else gpus if fleet.shape.gpus else 'none asked for'}",
            f"  works     {', '.join(name for name in machine.trials if machine.works(name)) or 'none of the trials'}",
            f"  fails     {', '.join(name for name in machine.trials if machine.fails(name)) or 'nothing'}",
            f"  python    {machine.python}",
            f"  packages  {', '.join(map(' '.join, machine.packages.items())) or 'none for machine learning'}",
        ]
        is_well = not (machine.gpu_problem or machine.fails("all-reduce") or (machine.scratch or 0) <= 0)
        findings.append(("\n".join(lines), is_well))
    return findings


async def _model(model: Model, settings: Settings, name: str) -> Finding:
    reply, price = await model.complete(ping(name)), await model.price(name)
    if isinstance(reply, Fault):
        return f"Model {name} does not answer: {reply.message}", False
    if price:
        rates = 1e6 * price.usd_per_input_token, 1e6 * price.usd_per_output_token
        return f"Model {name} answers, at ${rates[0]:g} in and ${rates[1]:g} out a million tokens", True
    try:
        if choose_tariff(settings, name, None, reply.usage).price:
            return f"Model {name} answers, and its provider reports the cost of each call", True
    except InputError as error:
        return f"Model {name} answers, but a run would refuse it. {error}", False
    return f"Model {name} answers. Its price is not known, so budget.tokens will limit it", True
