"""A backend without Ray: the tree actor, the model and the worker all live in this process."""

import threading
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from mars_ray.execution.job import SandboxError
from mars_ray.execution.outputs import take
from mars_ray.execution.runner import Hardware, Input, JobLost, JobResult, JobSpec, Monitor, Owner
from mars_ray.execution.worker import Worker, share_of
from mars_ray.execution.workspace import Workspace
from mars_ray.llm.model import Model, load_model
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.search.policy import ExtendedPolicy, Policy
from mars_ray.search.schedule import Scheduler
from mars_ray.settings import LlmSettings
from mars_ray.store.storage import Storage
from mars_ray.threads import in_thread

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class InProcess:
    make_model: Callable[[LlmSettings], Model] = load_model
    make_policy: Callable[[Scheduler], Policy] = ExtendedPolicy

    def connected(self, workspace: Workspace) -> AbstractContextManager[object]:
        return nullcontext()

    def tree(self, open_storage: Callable[[], Storage], clock: Callable[[], float]) -> "DirectHandle":
        return DirectHandle(TreeActor(open_storage, clock, self.make_policy))

    def model(self, settings: LlmSettings) -> Model:
        return self.make_model(settings)

    def runner(self, workspace: Workspace) -> "LocalRunner":
        return LocalRunner(workspace)


class DirectHandle:
    """Calls the tree actor at once."""

    def __init__(self, actor: TreeActor) -> None:
        self.actor = actor

    def __call__(
        self, method: Callable[Concatenate[TreeActor, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        return _Ready(method(self.actor, *args, **kwargs))

    def close(self) -> None:
        self.actor.close()


@dataclass(slots=True, eq=False)
class _Ready:
    """A result that may be awaited or not."""

    value: Any

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return self.value


class LocalRunner:
    """Runs jobs in this machine's sandbox, from threads, on resources.slots slots with no GPU."""

    def __init__(self, workspace: Workspace) -> None:
        self._settings, self._worker = workspace.settings, Worker(workspace, lambda folder: folder)
        self._inputs: dict[str, Input] = {}

    async def start(self, paths: Sequence[Path], owner: Owner) -> Hardware:
        machine, slots = await in_thread(self._worker.inspect, paths, ()), self._settings.resources.slots or 1
        self._share = share_of(self._settings, machine.cpus, machine.memory, slots)
        owner.resize(slots)
        return Hardware(machine, self._share.threads, self._share.memory, gpus=0)

    async def provide(self, inputs: Mapping[str, Input], ahead: Sequence[str]) -> None:
        self._inputs |= inputs
        for name in ahead:
            await in_thread(self._worker.build, name, self._inputs.__getitem__)

    async def fetch_models(self, names: Sequence[str]) -> str | None:
        return await in_thread(self._worker.fetch_models, names)

    async def install(self, requirements: Sequence[str]) -> list[str]:
        return await in_thread(self._worker.install, requirements)

    async def run(self, job: JobSpec, monitor: Monitor) -> JobResult:
        stop, gone = threading.Event(), threading.Event()
        updates = self._worker.run(job, self._inputs.__getitem__, self._share, (), stop.is_set, gone)
        try:
            while not isinstance(update := await in_thread(updates.__next__), JobResult):
                if await monitor(update):
                    stop.set()
        except SandboxError as error:
            raise JobLost(str(error)) from None
        finally:
            gone.set()
        return update

    async def collect(self, result: JobResult, destination: Path | None) -> None:
        if result.folder:
            await in_thread(take, result.folder, result.outputs, destination)

    async def close(self) -> None:
        """Do nothing: the run's scratch folder on this machine is removed by its owner."""
