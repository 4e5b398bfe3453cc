"""Running orders in slots, on whichever machines the cluster has."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from mars_ray.engine import worker
from mars_ray.engine.control import GaveUp, Stop, in_thread, is_disk_full
from mars_ray.engine.fleet import TRIES, Fleet, cause_of, is_lost, summary_of
from mars_ray.engine.worker import Order, Receipt, Site
from mars_ray.execution.outputs import remove
from mars_ray.store import events as e


class Executor(Fleet):
    def __init__(self, site: Site, record: Callable[[e.AnyEvent], object]) -> None:
        super().__init__(site, record)
        self._inputs: dict[str, Any] = {}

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
                if self._local and is_disk_full(cause_of(error), self.site.scratch):
                    raise Stop("disk", f"The disk that holds {self.site.scratch} is full.") from None
                failures[reason := summary_of(error)] += 1
                self._notice(f"An execution was lost through no fault of its own: {reason}")
                await asyncio.sleep(0 if is_lost(error) else 1)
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
        receipt = replace(receipt, machine=self._name(receipt.machine, receipt.machine_id))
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
                stream = self._task(worker.stream, receipt.machine_id, _generator_backpressure_num_objects=4)
                async for part in stream.remote(receipt.folder, receipt.outputs):
                    await in_thread(_append, destination, *await part)
        except RayError as error:
            assert destination is not None
            for name in receipt.outputs:
                (destination / name).unlink(missing_ok=True)
            self._notice(
                f"best/ lacks its trained files, which were lost on {receipt.machine}: {cause_of(error)}"
            )
        finally:
            self._task(remove, receipt.machine_id).remote(receipt.folder)

    async def _everywhere(self, function: Callable[..., Any], *args: object) -> list[Any]:
        """A machine that is lost meanwhile is no error: its replacement does the work when it needs to."""
        sent = [self._task(function, machine_id).remote(self.site, *args) for machine_id in self.machines]
        results = await asyncio.gather(*sent, return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException) and not is_lost(result):
                raise cause_of(result)
        return [result for result in results if not isinstance(result, BaseException)]


def _append(folder: Path, name: str, chunk: bytes) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(chunk)
