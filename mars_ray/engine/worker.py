"""The Ray tasks: what runs on the machines that execute solutions."""

import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import ray

from mars_ray.engine.cluster import restore_home, this_machine
from mars_ray.engine.machines import Share
from mars_ray.errors import InputError
from mars_ray.execution import hub
from mars_ray.execution.job import Job, Machine, Outcome
from mars_ray.execution.outputs import list_outputs, read_output, remove
from mars_ray.execution.probe import probe
from mars_ray.execution.sandbox import Sandbox
from mars_ray.settings import Settings
from mars_ray.solution.files import Files
from mars_ray.store.best import RESERVED

MAX_SUBMISSION = 2 * 10**9
CHUNK = 16 * 2**20


@dataclass(frozen=True)
class Site:
    """What every machine must know of a run."""

    run: str
    settings: Settings

    @property
    def scratch(self) -> Path:
        """Named after the run, so that a resume finds, and in the end removes, what a kill left."""
        return (self.settings.execution.scratch or Path(tempfile.gettempdir())) / f"mars-ray-{self.run}"

    @property
    def inputs(self) -> list[Path]:
        return [path for path in (self.settings.task.data, self.settings.task.repo) if path]

    def open(self) -> Sandbox:
        self.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Sandbox(self.settings.execution, [*self.inputs, self.settings.run_dir, self.scratch])


@dataclass(frozen=True)
class Order:
    """A solution to run, once on each view. The first run that fails ends it."""

    files: Files
    command: tuple[str, ...]
    seconds: float  # for each run
    views: Sequence[str | None] = (None,)
    submits: bool = False
    protected: Sequence[str] = ()
    keep: bool = False  # whether the files that it leaves may be wanted


@dataclass(frozen=True)
class Receipt:
    outcome: Outcome  # of the last run
    started: float
    seconds: float
    machine: str
    machine_id: str
    gpu_ids: tuple[str, ...]
    submissions: list[bytes]
    problem: str | None  # with what it wrote
    folder: Path | None = None  # still on that machine, where it holds `outputs`
    outputs: list[str] = field(default_factory=list)


class Station:
    """A worker process's part in a run."""

    def __init__(self, site: Site) -> None:
        restore_home()
        self.site, self.sandbox = site, site.open()
        self._built: dict[str, Any] = {}

    def build(self, name: str, inputs: Mapping[str, Any]) -> Any:
        """A view's folder, or the assets of the user's repository."""
        if name not in self._built:
            self._built[name] = ray.get(inputs[name]).build(self.site.scratch)
        return self._built[name]


_stations: dict[str, Station] = {}


def _station(site: Site) -> Station:
    if site.run not in _stations:
        _stations[site.run] = Station(site)
    return _stations[site.run]


def _gpu_ids() -> tuple[str, ...]:
    return tuple(map(str, ray.get_gpu_ids()))


def inspect(site: Site) -> Machine:
    for path in site.inputs:
        if not os.access(path, os.R_OK):
            raise InputError(
                f"{path} cannot be read on {socket.gethostname()}. Every machine needs it there."
            )
    return probe(_station(site).sandbox, site.scratch, _gpu_ids())


def build(site: Site, inputs: Mapping[str, Any]) -> None:
    for name in inputs:
        _station(site).build(name, inputs)


def fetch_models(site: Site, names: list[str]) -> str | None:
    """Returns why one of them cannot be had."""
    _station(site)
    try:
        hub.fetch(names, site.scratch / "hub")
    except ValueError as error:
        return str(error)
    return None


def execute(site: Site, order: Order, inputs: Mapping[str, Any], shares: Mapping[str, Share]) -> Receipt:
    station, machine_id = _station(site), this_machine()
    share = shares.get(machine_id) or min(shares.values(), key=lambda share: share.memory)
    job = Job(order.files, order.command, order.seconds, threads=share.threads, memory=share.memory)
    job = replace(job, gpu_ids=_gpu_ids())
    if "repository" in inputs:
        job = station.build("repository", inputs).add_to(job)
    if site.settings.execution.hub and (models := hub.named_models(order.files)):
        hub.fetch(models, site.scratch / "hub")  # already there, unless this machine has only just joined
        job = replace(job, hub_cache=site.scratch / "hub")
    outcomes: list[Outcome] = []
    submissions: list[bytes] = []
    problem, outputs = None, []
    for view in order.views:
        folder = site.scratch / "jobs" / secrets.token_hex(8)
        links = {**job.links, "input": station.build(view, inputs)} if view else job.links
        try:
            outcomes.append(station.sandbox.execute(replace(job, links=links), folder))
            if outcomes[-1].end != "exited" or outcomes[-1].exit_code:
                break
            if order.submits and (problem := _collect(folder, submissions)):
                break
            if problem := _tampering(folder, job, order.protected):
                break
            if order.keep:
                outputs = _trained_files(folder, job, order)
        finally:
            if not outputs:
                remove(folder)
    return Receipt(
        outcome=outcomes[-1],
        started=outcomes[0].started,
        seconds=sum(outcome.ended - outcome.started for outcome in outcomes),
        machine=socket.gethostname(),
        machine_id=machine_id,
        gpu_ids=job.gpu_ids,
        submissions=submissions,
        problem=problem,
        folder=folder if outputs else None,
        outputs=outputs,
    )


def _collect(folder: Path, submissions: list[bytes]) -> str | None:
    try:
        submission = read_output(folder, "submission.csv", MAX_SUBMISSION)
    except ValueError as error:
        return str(error)
    if submission is None:
        return "It ended without writing submission.csv as a regular file in its working folder."
    submissions.append(submission)
    return None


def _tampering(folder: Path, job: Job, protected: Sequence[str]) -> str | None:
    """No edit may touch a protected file, and neither may the running code."""
    for name, content in job.files.items():
        if any(PurePosixPath(name).is_relative_to(path) for path in protected):
            expected = content.encode() if isinstance(content, str) else content
            with suppress(ValueError):  # it grew
                if read_output(folder, name, len(expected)) == expected:
                    continue
            return f"It changed {name} while it ran, and that file is protected."
    return None


def _trained_files(folder: Path, job: Job, order: Order) -> list[str]:
    """What it left, less anything that would stand in the way of its own code in best/."""
    code = {PurePosixPath(name) for name in order.files}
    taken = code | {parent for path in code for parent in path.parents}
    paths = [PurePosixPath(name) for name in list_outputs(folder, job)]
    return [
        str(path)
        for path in paths
        if path not in taken
        and code.isdisjoint(path.parents)
        and not (order.submits and path.parts[0] in RESERVED)
    ]


def stream(folder: Path, names: list[str]) -> Iterator[tuple[str, bytes]]:
    for name in names:
        with (folder / name).open("rb") as file:
            yield name, file.read(CHUNK)
            while chunk := file.read(CHUNK):
                yield name, chunk


def idle() -> None:
    """Stands in Ray's queue for an execution that waits in ours, so that an autoscaler sees the demand."""
