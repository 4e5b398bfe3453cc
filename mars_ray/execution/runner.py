"""The runner protocol: what the loop asks to have run, and what comes back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mars_ray.execution.job import Job, Outcome, Progress
from mars_ray.execution.machine import Machine
from mars_ray.solution.files import Files

MODEL = "model"  # the folder that a job hands to its later steps
SCRATCH = "_scratch"  # the folder for an author's experiments, which is no part of a solution

Fetch = Callable[[Path], Path]  # from a folder on the driver's machine to its copy on this one
Monitor = Callable[[Progress], Awaitable[str | None]]  # returns why the job should stop, or None


async def let_run(progress: Progress) -> None:
    """The monitor that never stops a job."""


class Input(Protocol):
    """Something that jobs read, such as a view of the data. It is sent to each machine once."""

    def build(self, scratch: Path, fetch: Fetch) -> Callable[[Job], Job]:
        """Put it on this machine, and return the function that adds it to a job."""


@dataclass(frozen=True)
class Step:
    """A command that follows a job's own, in a new folder. Of the job's outputs, it gets only model/."""

    command: tuple[str, ...]
    inputs: Sequence[str]
    returns: str
    name: str  # in the log, and in the reason for a failure
    quiet: bool = False  # its output joins the log only if it fails


@dataclass(frozen=True)
class Shell:
    """What makes a job one of an author's commands."""

    in_slot: bool  # otherwise it has no GPU, and half of a slot's memory
    source: Sequence[str]  # patterns of the new files that join the solution
    after: "JobResult | None"  # the previous command, whose outputs it takes over


@dataclass(frozen=True)
class JobSpec:
    """A job for any machine. The worker that takes it adds its inputs and its share of the hardware."""

    files: Files
    command: tuple[str, ...]
    seconds: float
    inputs: Sequence[str] = ()
    models: Sequence[str] = ()  # from Hugging Face
    returns: str | None = None  # a file that it must write, whose content comes back
    protected: Sequence[str] = ()  # files and folders that it may not change
    keep: bool = False  # whether the files that it writes may be collected
    reserved: Sequence[str] = ()  # top-level names that are never collected
    then: Sequence[Step] = ()  # they share the job's seconds
    model: Path | None = None  # a folder of the driver's machine, to be its read-only model/
    packages: Sequence[str] = ()  # to have beside the user's environment, as `name==version`
    shell: Shell | None = None

    @property
    def all_inputs(self) -> list[str]:
        return [*self.inputs, *(name for step in self.then for name in step.inputs)]


@dataclass(frozen=True)
class JobResult:
    outcome: Outcome  # of a stopped job, as far as it came
    problem: str | None  # why it did not end well, in words that tell its author what to change
    returned: bytes = b""
    machine: str = ""
    machine_id: str = ""
    gpu_ids: tuple[str, ...] = ()
    folder: Path | None = None  # on that machine, holding `outputs` until they are collected
    outputs: Sequence[str] = ()
    steps: Sequence["JobResult"] = ()  # of JobSpec.then. `outcome` and `problem` cover them too.
    saved: bool = False  # it was told to stop, and ended well in time
    model_bytes: int = 0  # that it wrote in model/
    source: Mapping[str, str | None] = field(default_factory=dict)  # that a command changed; None is deleted

    @property
    def seconds(self) -> float:
        return self.outcome.ended - self.outcome.started


@dataclass(frozen=True)
class Hardware:
    """What every job can count on. Where machines differ, it is the smallest share."""

    machine: Machine
    threads: int
    memory: int
    gpus: float


class JobLost(Exception):
    """A worker or its machine failed, through no fault of the job."""


class Owner(Protocol):
    """The holder of the queue for slots, as a runner sees it."""

    @property
    def waiting(self) -> int:
        """The jobs that wait for a slot. A cluster may grow for them."""

    def resize(self, slots: int) -> None: ...

    def notice(self, text: str) -> None: ...


class Runner(Protocol):
    async def start(self, paths: Sequence[Path], owner: Owner) -> Hardware:
        """Find machines that can read `paths`, and keep the owner informed of them from then on."""

    async def provide(self, inputs: Mapping[str, Input], ahead: Sequence[str]) -> None:
        """Make inputs available by name, and build those in `ahead` now, before any slot is held."""

    async def fetch_models(self, names: Sequence[str]) -> str | None:
        """Fetch Hugging Face models to every machine. Returns why one of them cannot be had."""

    async def install(self, requirements: Sequence[str]) -> list[str]:
        """Install packages on every machine, and return their versions. Raises as Installer.install does."""

    async def run(self, job: JobSpec, monitor: Monitor) -> JobResult:
        """Run a job, telling `monitor` how it is doing. Cancelling kills it. Raises JobLost."""

    async def collect(self, result: JobResult, destination: Path | None) -> None:
        """Move a job's outputs to a folder on this machine, or discard them. Raises JobLost."""

    async def close(self) -> None:
        """Remove what the run left on other machines."""
