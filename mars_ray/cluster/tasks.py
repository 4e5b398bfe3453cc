"""The Ray tasks: thin shells around the worker, on the machines that run jobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from mars_ray.cluster.connection import on_machine, restore_home, this_machine
from mars_ray.execution.machine import Machine
from mars_ray.execution.runner import JobResult, JobSpec
from mars_ray.execution.worker import Share, Worker
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.cache import digest, once

CHUNK = 16 * 2**20
STREAMING: dict[str, Any] = {"_generator_backpressure_num_objects": 4}  # the options of a `stream` task

Part = tuple[str, int, bytes]  # a file's name, its mode, and some of its content


@dataclass(frozen=True)
class Deployment:
    """What every machine must know of a run."""

    workspace: Workspace
    driver: str  # the id of the machine that has the run folder

    def fetch(self, folder: Path) -> Path:
        """Return a folder of the driver's machine. Any other machine takes a copy, once."""

        def copy(destination: Path) -> None:
            destination.mkdir()
            remote: Any = ray.remote(stream)
            there = remote.options(num_cpus=0, scheduling_strategy=on_machine(self.driver), **STREAMING)
            for part in there.remote(folder):
                append(destination, ray.get(part))

        if this_machine() == self.driver:
            return folder
        return once(self.workspace.scratch / "fetched" / digest(folder), copy)

    def stop_file(self, job: str) -> Path:
        """Return the file whose existence stops a job. Cancelling its task would lose the partial result."""
        return self.workspace.scratch / f"stop-{job}"


_workers: dict[str, Worker] = {}  # by run


def _worker(deployment: Deployment) -> Worker:
    if (run := deployment.workspace.run) not in _workers:
        restore_home()
        _workers[run] = Worker(deployment.workspace, deployment.fetch)
    return _workers[run]


def _gpu_ids() -> tuple[str, ...]:
    return tuple(map(str, ray.get_gpu_ids()))


def inspect(deployment: Deployment, paths: Sequence[Path]) -> Machine:
    return _worker(deployment).inspect(paths, _gpu_ids())


def build(deployment: Deployment, inputs: Mapping[str, Any]) -> None:
    for name in inputs:
        _worker(deployment).build(name, lambda name: ray.get(inputs[name]))


def fetch_models(deployment: Deployment, names: Sequence[str]) -> str | None:
    return _worker(deployment).fetch_models(names)


def install(deployment: Deployment, requirements: Sequence[str]) -> list[str]:
    return _worker(deployment).install(requirements)


def execute(
    deployment: Deployment, name: str, job: JobSpec, inputs: Mapping[str, Any], shares: Mapping[str, Share]
) -> Iterator[tuple[str, Any]]:
    """Run a job, yielding its progress and then its result, each with this machine's id."""
    here, stop = this_machine(), deployment.stop_file(name)
    share = shares.get(here) or min(shares.values(), key=lambda share: share.memory)
    worker = _worker(deployment)
    for update in worker.run(job, lambda name: ray.get(inputs[name]), share, _gpu_ids(), stop.exists):
        yield here, replace(update, machine_id=here) if isinstance(update, JobResult) else update


def stop(deployment: Deployment, name: str) -> None:
    deployment.stop_file(name).touch()


def stream(folder: Path, names: Sequence[str] | None = None) -> Iterator[Part]:
    """Yield these files of a folder, or all of them, in pieces."""
    paths = filter(Path.is_file, folder.rglob("*")) if names is None else map(folder.joinpath, names)
    for path in paths:
        name, mode = str(path.relative_to(folder)), path.stat().st_mode
        with path.open("rb") as file:
            yield name, mode, file.read(CHUNK)
            while chunk := file.read(CHUNK):
                yield name, mode, chunk


def append(folder: Path, part: Part) -> None:
    """Write one piece from `stream`."""
    name, mode, chunk = part
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(chunk)
    if mode & 0o100:
        (folder / name).chmod(0o755)


def idle() -> None:
    """Stand in Ray's queue for a job that waits in ours, so that an autoscaler sees the demand."""
