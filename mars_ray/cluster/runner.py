"""The runner on Ray: each job is a task, on whichever machine has room."""

import asyncio
import random
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from mars_ray.cluster import tasks
from mars_ray.cluster.fleet import Fleet, cause_of, is_lost, summary_of
from mars_ray.errors import Stop
from mars_ray.execution.job import SandboxError
from mars_ray.execution.machine import in_common
from mars_ray.execution.outputs import remove, take
from mars_ray.execution.runner import Hardware, Input, JobLost, JobResult, JobSpec, Monitor, Owner
from mars_ray.execution.workspace import Workspace
from mars_ray.loop.control import is_disk_full
from mars_ray.threads import in_thread


class RayRunner:
    fleet: Fleet  # from the start on

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._inputs: dict[str, Any] = {}  # references into the object store
        self._following: asyncio.Future[None] | None = None

    async def start(self, paths: Sequence[Path], owner: Owner) -> Hardware:
        self.fleet = fleet = Fleet(self._workspace, paths, owner)
        await fleet.start()
        self._following = asyncio.ensure_future(self._follow(owner))
        shares = fleet.shares.values()
        threads, memory = min(share.threads for share in shares), min(share.memory for share in shares)
        return Hardware(in_common(list(fleet.machines.values())), threads, memory, fleet.shape.gpus)

    async def provide(self, inputs: Mapping[str, Input], ahead: Sequence[str]) -> None:
        self._inputs |= {name: ray.put(value) for name, value in inputs.items()}
        await self._everywhere(tasks.build, {name: self._inputs[name] for name in ahead})

    async def fetch_models(self, names: Sequence[str]) -> str | None:
        return next(filter(None, await self._everywhere(tasks.fetch_models, names)), None)

    async def install(self, requirements: Sequence[str]) -> list[str]:
        if not (found := await self._everywhere(tasks.install, requirements)):
            raise SandboxError("no machine is there to install on")
        return list(max(found, key=len))  # another machine may have some of them already

    async def run(self, job: JobSpec, monitor: Monitor) -> JobResult:
        fleet, name = self.fleet, secrets.token_hex(8)
        inputs = {each: self._inputs[each] for each in job.all_inputs}
        place = self._machine_for(job)
        updates = fleet.task(tasks.execute, place, None if place else fleet.shape).remote(
            fleet.deployment, name, job, inputs, fleet.shares
        )
        try:
            async for reference in updates:
                machine_id, update = await reference
                if isinstance(update, JobResult):
                    return replace(update, machine=fleet.name(update.machine, machine_id))
                if await monitor(update):
                    fleet.task(tasks.stop, machine_id).remote(fleet.deployment, name)
        except RayError as error:
            if fleet.local and is_disk_full(cause_of(error), self._workspace.scratch):
                raise Stop("disk", f"The disk that holds {self._workspace.scratch} is full.") from None
            raise JobLost(summary_of(error)) from None
        except BaseException:
            ray.cancel(updates)
            raise
        raise JobLost("Its task ended with no result.")

    async def collect(self, result: JobResult, destination: Path | None) -> None:
        if result.folder is None:
            return None
        if result.machine_id == self.fleet.deployment.driver:  # a task may wait seconds for a new worker
            return await in_thread(take, result.folder, result.outputs, destination)
        try:
            if destination is not None:
                stream = self.fleet.task(tasks.stream, result.machine_id, **tasks.STREAMING)
                async for part in stream.remote(result.folder, result.outputs):
                    await in_thread(tasks.append, destination, await part)
        except RayError as error:
            raise JobLost(f"{result.machine}: {summary_of(error)}") from None
        finally:
            self.fleet.task(remove, result.machine_id).remote(result.folder)

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
        await self.fleet.clean()

    def _machine_for(self, job: JobSpec) -> str | None:
        """Return the machine for an author's command that holds no slot: that of the previous one, if it is alive.

        Any other job gets None and goes wherever Ray has room, or a GPU would wait for it.
        """
        if not job.shell or job.shell.in_slot:
            return None
        if not self.fleet.machines:
            raise JobLost("The cluster has no machine now.")
        previous = job.shell.after.machine_id if job.shell.after else None
        return previous if previous in self.fleet.machines else random.choice(list(self.fleet.machines))

    async def _follow(self, owner: Owner) -> None:
        try:
            await self.fleet.follow_cluster()
        except Exception as error:
            owner.notice(f"Slots no longer follow the cluster's machines: {summary_of(error)}")

    async def _everywhere(self, function: Callable[..., Any], *args: object) -> list[Any]:
        """Run a task on every machine. One that is lost meanwhile is no error: its replacement catches up."""
        fleet = self.fleet
        sent = [
            fleet.task(function, machine_id).remote(fleet.deployment, *args) for machine_id in fleet.machines
        ]
        results = await asyncio.gather(*sent, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException) and not is_lost(result):
                raise cause_of(result)
        return [result for result in results if not isinstance(result, BaseException)]
