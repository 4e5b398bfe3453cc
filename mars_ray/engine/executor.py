"""Running orders in slots, on whichever machines the cluster has."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from mars_ray.engine import worker
from mars_ray.engine.cluster import cluster_address, on_machine
from mars_ray.engine.control import GaveUp, Group, Stop, in_thread, is_disk_full
from mars_ray.engine.machines import (
    HEAD,
    Resources,
    Shape,
    Share,
    choose_shape,
    launchable_machines,
    live_machines,
    slot_share,
)
from mars_ray.engine.slots import Slots
from mars_ray.engine.worker import Order, Receipt, Site
from mars_ray.errors import InputError
from mars_ray.execution.job import Machine, SandboxError
from mars_ray.execution.outputs import remove
from mars_ray.store import events as e

TRIES = 4  # for an execution whose worker or machine fails
LOOK_EVERY = 2  # seconds between looks at the cluster


class Executor:
    shape: Shape
    machine: Machine  # the latest to pass the probe; prompts describe it

    def __init__(self, site: Site, record: Callable[[e.AnyEvent], object]) -> None:
        self.site, self._record = site, record
        self.slots = Slots()
        self.local = cluster_address(site.settings.resources) is None
        self._can_grow = False
        self.machines: dict[str, Machine] = {}  # by Ray's id; those that have passed the probe
        self.shares: dict[str, Share] = {}
        self._fits: dict[str, int] = {}
        self._visited: set[str] = set()
        self._barred: set[str] = set()
        self._inputs: dict[str, Any] = {}
        self._tasks: dict[object, Any] = {}
        self._joining: set[str] = set()
        self._demand: list[Any] = []

    async def start(self) -> None:
        """Probe every machine, and wait for one where an autoscaler has yet to add it."""
        live = live_machines()
        launchable = [] if self.local else launchable_machines()
        if launchable is None:  # the driver may not be on the head
            head = next(id for id, has in live.items() if HEAD in has)
            launchable = await self._task(launchable_machines, head).remote()
        self.shape = choose_shape(self.site.settings, list(live.values()), launchable, self.local)
        self._can_grow = launchable is None or any(map(self.shape.fit, launchable))
        told = False
        while not self.machines:
            fitting = {id: has for id, has in live_machines().items() if self.shape.fit(has)}
            for result in await asyncio.gather(
                *map(self._admit, fitting, fitting.values()), return_exceptions=True
            ):
                if isinstance(result, RayTaskError) and isinstance(result.cause, InputError | SandboxError):
                    raise InputError(str(result.cause))
                if isinstance(result, BaseException) and not _is_lost(result):
                    raise result
            if not self.machines:
                if not fitting and not told:
                    told = True
                    self._notice(f"Waiting for the autoscaler to add a machine with {self.shape}.")
                self._show_demand(1)
                await asyncio.sleep(LOOK_EVERY)

    async def follow_cluster(self) -> None:
        """For as long as the run lasts, slots follow machines as they join and leave."""
        async with Group() as joining:
            while True:
                await joining.wait(LOOK_EVERY)
                live = await in_thread(live_machines)
                for node_id in self.machines.keys() - live.keys():
                    self._notice(f"The machine {self.machines[node_id].name} has left the cluster.")
                    self._remove(node_id)
                for node_id in live.keys() - self.machines.keys() - self._barred - self._joining:
                    if self.shape.fit(live[node_id]):
                        self._joining.add(node_id)
                        joining.start(self._join(node_id, live[node_id]))
                full = self.slots.count == self.site.settings.resources.slots
                self._show_demand(0 if full else self.slots.waiting)

    async def provide(self, inputs: Mapping[str, Any], ahead: list[str]) -> None:
        """Make views available by name, and build some on every machine now, before any slot is held."""
        self._inputs |= {name: ray.put(value) for name, value in inputs.items()}
        await self._everywhere(worker.build, {name: self._inputs[name] for name in ahead})

    async def fetch_models(self, names: list[str]) -> str | None:
        return next(filter(None, await self._everywhere(worker.fetch_models, names)), None)

    async def run(self, order: Order, purpose: e.Purpose, expansion: int | None, urgent: bool) -> Receipt:
        """A failure of the worker or the machine is retried here, so that no solution is blamed for it."""
        failures: Counter[str] = Counter()
        for _ in range(TRIES):
            try:
                return await self._run_once(order, purpose, expansion, urgent or bool(failures))
            except RayError as error:
                cause = _cause(error)
                if self.local and is_disk_full(cause, self.site.scratch):
                    raise Stop("disk", f"The disk that holds {self.site.scratch} is full.") from None
                failures[reason := str(cause).strip().split("\n")[0][:300]] += 1
                self._notice(f"An execution was lost through no fault of its own: {reason}")
                await asyncio.sleep(0 if _is_lost(error) else 1)
        raise GaveUp(f"The machines failed to run it {TRIES} times: {failures.most_common(1)[0][0]}")

    async def _run_once(
        self, order: Order, purpose: e.Purpose, expansion: int | None, urgent: bool
    ) -> Receipt:
        inputs = {name: ref for name, ref in self._inputs.items() if name in (*order.views, "repository")}
        async with self.slots.hold(urgent) as slot:
            task = self._task(worker.execute, slot=True).remote(self.site, order, inputs, self.shares)
            self._record(started := e.ExecutionStarted(purpose=purpose, expansion=expansion, slot=slot))
            try:
                receipt: Receipt = await task
            except BaseException:
                ray.cancel(task)
                self._record(e.ExecutionEnded(execution=started.key))
                raise
        await asyncio.sleep(0)  # lets the slot's next execution go out first
        receipt = replace(receipt, machine=self._name(receipt.machine, receipt.node_id))
        self._record(
            e.ExecutionEnded(
                execution=started.key,
                start=receipt.started,
                end=receipt.outcome.ended,
                machine=receipt.machine,
            )
        )
        return receipt

    async def collect(self, receipt: Receipt, destination: Path | None) -> None:
        """Bring the files that an execution left to `destination`, if any; then free their space."""
        if receipt.folder is None:
            return
        try:
            if destination is not None:
                stream = self._task(worker.stream, receipt.node_id, _generator_backpressure_num_objects=4)
                async for part in stream.remote(receipt.folder, receipt.outputs):
                    await in_thread(_append, destination, *await part)
        except RayError as error:
            assert destination is not None
            for name in receipt.outputs:
                (destination / name).unlink(missing_ok=True)
            self._notice(
                f"best/ lacks its trained files, which were lost on {receipt.machine}: {_cause(error)}"
            )
        finally:
            self._task(worker.discard, receipt.node_id).remote(receipt.folder)

    async def clean(self) -> None:
        if not self.local:
            cleaner: Any = ray.remote(Cleaner)
            sent = [
                cleaner.options(num_cpus=0, lifetime="detached", scheduling_strategy=on_machine(node_id))
                .remote(self.site)
                .__ray_ready__.remote()
                for node_id in self._visited
            ]
            await asyncio.gather(*sent, return_exceptions=True)

    async def _admit(self, node_id: str, resources: Resources) -> None:
        self._visited.add(node_id)
        machine: Machine = await self._task(worker.inspect, node_id, slot=True).remote(self.site)
        machine = machine.model_copy(update={"name": self._name(machine.name, node_id)})
        if self.shape.gpus and not machine.gpu_packages:
            self._notice(f"Solutions cannot use the GPUs of {machine.name}. {machine.gpu_problem}")
        self.machine = machine
        self.machines[node_id], self._fits[node_id] = machine, self.shape.fit(resources)
        self.shares[node_id] = slot_share(self.site.settings, machine, resources, self.shape)
        self._resize()

    async def _join(self, node_id: str, resources: Resources) -> None:
        try:
            await self._admit(node_id, resources)
        except RayError as error:
            if not _is_lost(error):
                self._barred.add(node_id)
                self._notice(f"A machine that joined will not be used: {_cause(error)}")
        finally:
            self._joining.discard(node_id)

    def _remove(self, node_id: str) -> None:
        del self.machines[node_id], self._fits[node_id]
        self._resize()

    def _resize(self) -> None:
        fit = sum(self._fits.values())
        slots = min(fit, self.site.settings.resources.slots or fit)
        if slots != self.slots.count:
            self._record(e.SlotsChanged(slots=slots))
            self.slots.resize(slots)

    def _show_demand(self, waiting: int) -> None:
        """Pending tasks, unlike a standing request, vanish with a driver that is killed."""
        if self._can_grow:
            pending = (
                ray.wait(self._demand, num_returns=len(self._demand), timeout=0)[1] if self._demand else []
            )
            for surplus in pending[waiting:]:
                ray.cancel(surplus)
            idle = self._task(worker.idle, slot=True)
            self._demand = pending[:waiting] + [idle.remote() for _ in range(waiting - len(pending))]

    async def _everywhere(self, function: Callable[..., Any], *args: object) -> list[Any]:
        """A machine that is lost meanwhile is no error: its replacement does the work when it needs to."""
        sent = [self._task(function, node_id).remote(self.site, *args) for node_id in self.machines]
        results = await asyncio.gather(*sent, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException) and not _is_lost(result):
                raise _cause(result)
        return [result for result in results if not isinstance(result, BaseException)]

    def _task(self, function: Any, node_id: str | None = None, slot: bool = False, **options: Any) -> Any:
        if function not in self._tasks:
            # Ray's own retries would repeat an out-of-memory kill for ever.
            self._tasks[function] = ray.remote(max_retries=0)(function)
        if node_id:
            options["scheduling_strategy"] = on_machine(node_id)
        elif self._barred:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(self._barred)})"}
        # Asked for here and not in ray.remote, where GPUs would cost a fresh worker for every task.
        cpus, gpus = (self.shape.cpus, self.shape.gpus) if slot else (0, 0)
        return self._tasks[function].options(num_cpus=cpus, num_gpus=gpus, **options)

    def _name(self, host: str, node_id: str) -> str:
        """Containers share host names and clouds reuse them. Ray's id is unique, and its tools show it."""
        return host if self.local else f"{host}/{node_id[:8]}"

    def _notice(self, text: str) -> None:
        self._record(e.Notice(text=text))


class Cleaner:
    """Removes a machine's scratch folder. A task would die with the driver, which has no time to wait."""

    def __init__(self, site: Site) -> None:
        with suppress(OSError):  # moved first, since a resume may soon want the name
            remove(site.scratch.rename(site.scratch.with_suffix(f".{secrets.token_hex(4)}")))
        ray.kill(ray.get_runtime_context().current_actor)


def _is_lost(error: BaseException) -> bool:
    """The worker or its machine died, as opposed to the task raising an error."""
    return isinstance(error, RayError) and not isinstance(error, RayTaskError)


def _cause(error: BaseException) -> BaseException:
    return error.cause if isinstance(error, RayTaskError) else error


def _append(folder: Path, name: str, chunk: bytes) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(chunk)
