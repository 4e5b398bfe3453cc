"""The machines that a run uses: probing them, following them as they join and leave, and their slots."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from mars_ray.cluster import tasks
from mars_ray.cluster.connection import cluster_address, on_machine, this_machine
from mars_ray.cluster.machines import (
    HEAD,
    Resources,
    Shape,
    choose_shape,
    judge,
    launchable_machines,
    live_machines,
    probe_shapes,
    slot_share,
    slots_on,
)
from mars_ray.cluster.reminders import Reminders
from mars_ray.cluster.tasks import Deployment
from mars_ray.errors import InputError
from mars_ray.execution.job import SandboxError
from mars_ray.execution.machine import Machine, in_common
from mars_ray.execution.outputs import remove
from mars_ray.execution.runner import Owner
from mars_ray.execution.worker import Share
from mars_ray.execution.workspace import Workspace
from mars_ray.loop.control import Group
from mars_ray.threads import in_thread

TRIES = 4  # for a probe whose worker or machine fails
LOOK_EVERY = 2  # seconds between looks at the cluster


class Fleet:
    shape: Shape
    launchable: list[Resources] | None  # the kinds of machine that the autoscaler may add

    def __init__(self, workspace: Workspace, paths: Sequence[Path], owner: Owner) -> None:
        """Only machines that can read `paths` are used."""
        self.deployment, self._settings = Deployment(workspace, this_machine()), workspace.settings
        self._paths, self._owner = paths, owner
        self.slots = 0
        self.local = cluster_address(workspace.settings.resources) is None
        self._reminders = Reminders(owner.notice)
        self.machines: dict[str, Machine] = {}  # by Ray's id; those that have passed the probe
        self.shares: dict[str, Share] = {}
        self._fits: dict[str, int] = {}  # how many slots each has room for
        self._probes: Counter[str] = Counter()  # how many each machine has been sent
        self._barred: set[str] = set()  # those that joined later and failed the probe
        self._tasks: dict[object, Any] = {}
        self._joining: set[str] = set()
        self._demand: list[Any] = []

    async def start(self) -> None:
        """Probe every machine, and wait for one where an autoscaler has yet to add it."""
        live = live_machines()
        launchable = [] if self.local else launchable_machines()
        if launchable is None:  # the driver may not be on the head
            head = next(id for id, has in live.items() if HEAD in has)
            launchable = await self.task(launchable_machines, head).remote()
        self.shape = choose_shape(self._settings, list(live.values()), launchable, self.local)
        self.launchable = launchable
        while not self.machines:
            fitting = {id: has for id, has in live_machines().items() if self.shape.fit(has)}
            probes = asyncio.gather(*map(self._admit, fitting, fitting.values()), return_exceptions=True)
            try:
                while not probes.done():
                    self._reminders.untried(self.shape)
                    await asyncio.wait([probes], timeout=LOOK_EVERY)
            finally:
                probes.cancel()
            for result in probes.result():
                if result is not None:
                    cause = cause_of(result)
                    raise InputError(str(cause)) if isinstance(cause, InputError | SandboxError) else result
            if not self.machines:
                if not fitting:
                    self._reminders.no_machine(self.shape, launchable)
                self._show_demand(1)
                await asyncio.sleep(LOOK_EVERY)

    async def follow_cluster(self) -> None:
        """Add and remove slots as machines join and leave, for as long as the run lasts."""
        async with Group() as joining:
            while True:
                await joining.wait(LOOK_EVERY)
                live = await in_thread(live_machines)
                for machine_id in self.machines.keys() - live.keys():
                    self._owner.notice(f"The machine {self.machines[machine_id].name} has left the cluster.")
                    self._remove(machine_id)
                for machine_id in live.keys() - self.machines.keys() - self._barred - self._joining:
                    if self.shape.fit(live[machine_id]):
                        self._joining.add(machine_id)
                        joining.start(self._join(machine_id, live[machine_id]))
                if self.machines or not self._owner.waiting:
                    self._reminders.reset()
                elif self._joining:
                    self._reminders.untried(self.shape)
                else:
                    self._reminders.no_machine(self.shape, self.launchable)
                full = self.slots == self._settings.resources.slots
                self._show_demand(0 if full else self._owner.waiting)

    async def clean(self) -> None:
        """Start removing the scratch folder of every machine of a cluster that the run has probed."""
        if not self.local:
            cleaner: Any = ray.remote(Cleaner)
            sent = [
                cleaner.options(num_cpus=0, lifetime="detached", scheduling_strategy=on_machine(machine_id))
                .remote(self.deployment.workspace)
                .__ray_ready__.remote()
                for machine_id in self._probes
            ]
            await asyncio.gather(*sent, return_exceptions=True)

    async def _admit(self, machine_id: str, resources: Resources) -> None:
        """Probe a machine, and add its slots. After a probe that is lost, the next look sends another."""
        self._probes[machine_id] += 1
        slots = slots_on(self._settings, resources, self.shape)
        probes = [
            self.task(tasks.inspect, machine_id, shape).remote(self.deployment, () if number else self._paths)
            for number, shape in enumerate(probe_shapes(self.shape, slots))
        ]
        try:
            machine = in_common(await asyncio.gather(*probes))
        except RayError as error:
            if not is_lost(error):
                raise
            if self._probes[machine_id] >= TRIES:
                raise InputError(f"Ray lost a machine's probe {TRIES} times: {summary_of(error)}") from None
            return
        machine = machine.model_copy(update={"name": self.name(machine.name, machine_id)})
        for warning in judge(self._settings, machine, self.shape, self.local) + machine.warnings(slots):
            self._owner.notice(warning if self.local else f"On {machine.name}: {warning}")
        self.machines[machine_id], self._fits[machine_id] = machine, self.shape.fit(resources)
        self.shares[machine_id] = slot_share(self._settings, machine, resources, self.shape)
        self._resize()

    async def _join(self, machine_id: str, resources: Resources) -> None:
        try:
            await self._admit(machine_id, resources)
        except (RayError, InputError) as error:
            self._barred.add(machine_id)
            self._owner.notice(f"A machine that joined will not be used: {cause_of(error)}")
        finally:
            self._joining.discard(machine_id)

    def _remove(self, machine_id: str) -> None:
        del self.machines[machine_id], self._fits[machine_id]
        self._resize()

    def _resize(self) -> None:
        fit = sum(self._fits.values())
        slots = min(fit, self._settings.resources.slots or fit)
        if slots != self.slots:
            self.slots = slots
            self._owner.resize(slots)

    def _show_demand(self, waiting: int) -> None:
        """Keep this many idle tasks pending for the autoscaler. Unlike a request, they go with a killed driver."""
        if self.launchable is None or any(map(self.shape.fit, self.launchable)):
            pending: list[Any] = []
            if self._demand:
                _, pending = ray.wait(self._demand, num_returns=len(self._demand), timeout=0)
            for surplus in pending[waiting:]:
                ray.cancel(surplus)
            idle = self.task(tasks.idle, shape=self.shape)
            self._demand = pending[:waiting] + [idle.remote() for _ in range(waiting - len(pending))]

    def task(
        self, function: Any, machine_id: str | None = None, shape: Shape | None = None, **options: Any
    ) -> Any:
        """Return a function as a Ray task: on one machine or any, with these resources or none."""
        if function not in self._tasks:
            # Ray's own retries would repeat an out-of-memory kill for ever.
            self._tasks[function] = ray.remote(max_retries=0)(function)
        if machine_id:
            options["scheduling_strategy"] = on_machine(machine_id)
        elif self._barred:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(self._barred)})"}
        # Asked for here and not in ray.remote, where GPUs would cost a fresh worker for every task.
        cpus, gpus = (shape.cpus, shape.gpus) if shape else (0, 0)
        return self._tasks[function].options(num_cpus=cpus, num_gpus=gpus, **options)

    def name(self, host: str, machine_id: str) -> str:
        """Return a machine's unique name. Containers share host names, and clouds reuse them."""
        return host if self.local else f"{host}/{machine_id[:8]}"


class Cleaner:
    """Removes a machine's scratch folder. A task would die with the driver, which has no time to wait."""

    def __init__(self, workspace: Workspace) -> None:
        with suppress(OSError):  # moved first, since a resume may soon want the name
            remove(workspace.scratch.rename(workspace.scratch.with_suffix(f".{secrets.token_hex(4)}")))
        ray.kill(ray.get_runtime_context().current_actor)


def is_lost(error: BaseException) -> bool:
    """Whether the worker or its machine died, as opposed to the task raising an error."""
    return isinstance(error, RayError) and not isinstance(error, RayTaskError)


def cause_of(error: BaseException) -> BaseException:
    return error.cause if isinstance(error, RayTaskError) else error


def summary_of(error: BaseException) -> str:
    return str(cause_of(error)).strip().split("\n")[0][:300]
