"""Trying what a run would use: each machine from inside the sandbox, and each model."""

import asyncio
import secrets
from dataclasses import dataclass

from mars_ray.engine.cluster import connected
from mars_ray.engine.fleet import Fleet
from mars_ray.engine.machines import Shape, Share
from mars_ray.engine.worker import Site
from mars_ray.execution.job import Machine
from mars_ray.execution.outputs import remove
from mars_ray.llm.model import Fault, Price, Reply, load_model
from mars_ray.problem.data.survey import survey
from mars_ray.problem.facts import Decisions
from mars_ray.settings import ROLES, Settings


@dataclass(frozen=True)
class Checked:
    shape: Shape
    slots: int
    machines: list[tuple[Machine, Share]]
    models: dict[str, tuple[Reply | Fault, Price | None]]
    guess: Decisions | None  # where there is task.data

    def account(self) -> tuple[list[str], bool]:
        """Lines for a person, and whether everything works."""
        lines, works = [f"Slots: {self.slots}, each with {self.shape}"], True
        for machine, share in self.machines:
            gpus = f"{', '.join(machine.gpus)}, usable from {', '.join(machine.gpu_packages)}"
            lines += [
                f"Machine {machine.name}",
                f"  sandbox   {machine.sandbox}",
                f"  a slot    {share.threads} threads and {share.memory / 1e9:.1f} GB",
                f"  GPUs      {machine.gpu_problem or (gpus if self.shape.gpus else 'none asked for')}",
                f"  python    {machine.python}",
                f"  packages  {', '.join(map(' '.join, machine.packages.items())) or 'none for machine learning'}",
            ]
            works &= not machine.gpu_problem
        for name, (reply, price) in self.models.items():
            if isinstance(reply, Fault):
                lines.append(f"Model {name} does not answer: {reply.message}")
                works = False
            elif price:
                rates = 1e6 * price.usd_per_input_token, 1e6 * price.usd_per_output_token
                lines.append(
                    f"Model {name} answers, at ${rates[0]:g} in and ${rates[1]:g} out a million tokens"
                )
            else:
                lines.append(f"Model {name} answers. Its price is not known, so budget.tokens will limit it")
        if guess := self.guess:
            column = f" on {guess.split_column}" if guess.split_column else ""
            lines.append(f"Task: {guess.metric} and a {guess.split} split{column}, before the model's review")
        return lines, works


def check(settings: Settings) -> Checked:
    site, model = Site(secrets.token_hex(6), settings), load_model(settings.llm)

    async def try_all(guess: Decisions | None) -> Checked:
        fleet = Fleet(site, lambda event: None)
        await fleet.start()
        await fleet.clean()
        names = dict.fromkeys(map(settings.llm.model_for, ROLES))
        models = {name: (await model.ping(name), model.price(name)) for name in names}
        machines = [(machine, fleet.shares[id]) for id, machine in fleet.machines.items()]
        return Checked(fleet.shape, fleet.slots.count, machines, models, guess)

    try:
        site.open()
        guess = survey(settings.task, site.scratch).guess if settings.task.data else None
        with connected(settings.resources, site.run):
            return asyncio.run(try_all(guess))
    finally:
        remove(site.scratch)
