"""The worker: runs job specs in the sandbox of the machine that it is on."""

import os
import secrets
import socket
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from queue import Empty, SimpleQueue

from mars_ray.errors import InputError
from mars_ray.execution import hub
from mars_ray.execution.job import Job, Outcome, Progress
from mars_ray.execution.machine import Machine
from mars_ray.execution.outputs import clear_of, list_outputs, read_output, remove, remove_links
from mars_ray.execution.probe import probe
from mars_ray.execution.runner import MODEL, Fetch, Input, JobResult, JobSpec, Step
from mars_ray.execution.shell import carry_over, changed_source
from mars_ray.execution.workspace import Workspace
from mars_ray.settings import Settings
from mars_ray.solution.files import Files

MAX_RETURNED = 2 * 10**9
SOLUTIONS_MEMORY = 0.8  # of a machine's; the rest is for the engine and the system
# Seconds. A job reports after the first, then each time that it has run a tenth longer, up to the second.
SHORTEST_PAUSE, LONGEST_PAUSE = 1, 60


@dataclass(frozen=True)
class Share:
    """One slot's part of its machine."""

    threads: int
    memory: int


def share_of(settings: Settings, cpus: float, memory: int, slots: int) -> Share:
    """Divide a machine among its slots."""
    threads = settings.resources.cpus or max(1, int(cpus // slots))
    return Share(threads, int(settings.execution.memory or memory * SOLUTIONS_MEMORY / slots))


class Worker:
    def __init__(self, workspace: Workspace, fetch: Fetch) -> None:
        self._settings, self._scratch, self._fetch = workspace.settings, workspace.scratch, fetch
        self._sandbox = workspace.open()
        self._built: dict[str, Callable[[Job], Job]] = {}

    def inspect(self, paths: Sequence[Path], gpu_ids: tuple[str, ...]) -> Machine:
        """Return what a solution finds on this machine. Raises InputError if one of `paths` is not here."""
        for path in paths:
            if not os.access(path, os.R_OK):
                raise InputError(
                    f"{path} cannot be read on {socket.gethostname()}. Every machine needs it there."
                )
        installs = self._settings.execution.install and not self._settings.is_rule_written
        return probe(self._sandbox, self._scratch, gpu_ids, installs, paths)

    def build(self, name: str, load: Callable[[str], Input]) -> Callable[[Job], Job]:
        """Build an input unless this worker has it, and return the function that adds it to a job."""
        if name not in self._built:
            self._built[name] = load(name).build(self._scratch, self._fetch)
        return self._built[name]

    def fetch_models(self, names: Sequence[str]) -> str | None:
        """Fetch Hugging Face models. Returns why one of them cannot be had."""
        try:
            hub.fetch(names, self._scratch / "hub")
        except ValueError as error:
            return str(error)
        return None

    def install(self, requirements: Sequence[str]) -> list[str]:
        return self._sandbox.installer.pins(self._sandbox.installer.install(requirements))

    def run(
        self,
        spec: JobSpec,
        load: Callable[[str], Input],
        share: Share,
        gpu_ids: tuple[str, ...],
        should_stop: Callable[[], bool],
        cancelled: threading.Event | None = None,
    ) -> Iterator[Progress | JobResult]:
        """Run a job, yielding its progress and then its result. Closing the iterator kills it, as does `cancelled`.

        One that `should_stop` gets time to save its work.
        """

        def start(
            spec: JobSpec, model: Path | None, folder: Path, used: float, should_stop: Callable[[], bool]
        ) -> Generator[Progress, None, JobResult]:
            job = Job(spec.files, spec.command, spec.seconds - used, _model_links(model, spec.files))
            job = replace(job, threads=share.threads, memory=share.memory, gpu_ids=gpu_ids)
            for name in spec.inputs:
                job = self.build(name, load)(job)
            # Packages and models are already there, unless this machine has just joined.
            job = replace(job, site=self._sandbox.installer.provide(spec.packages))
            if spec.models:
                hub.fetch(spec.models, self._scratch / "hub")
                job = replace(job, hub_cache=self._scratch / "hub")
            if spec.shell and not spec.shell.in_slot:
                job = replace(job, memory=share.memory // 2)
            if spec.shell and spec.shell.after:
                carry_over(spec.shell.after, job, folder)
            outcome = yield from self._execute(job, folder, should_stop, cancelled)
            return self._result(spec, job, folder, outcome)

        folder, later = (self._scratch / "jobs" / secrets.token_hex(8) for _ in range(2))
        is_kept = False
        try:
            result = yield from start(spec, spec.model and self._fetch(spec.model), folder, 0, should_stop)
            model = folder / MODEL if any(name.startswith(f"{MODEL}/") for name in result.outputs) else None
            links = remove_links(model) if model and spec.then else []  # so steps get what would be shipped
            for step in spec.then:
                if result.problem:
                    break
                own = replace(
                    spec, command=step.command, inputs=step.inputs, returns=step.returns, keep=False, then=()
                )
                stops = (lambda: False) if result.saved else should_stop
                step_result = yield from start(own, model, later, result.seconds, stops)
                result = _with_step(result, step, step_result, links)
                remove(later)
            may_keep = not result.problem or result.outcome.end == "stopped"
            if spec.shell:  # what filled the disk would have every later command killed
                may_keep = result.outcome.end != "disk"
            is_kept = spec.keep and bool(result.outputs) and may_keep
        finally:
            for path in [later] if is_kept else [later, folder]:
                remove(path)
        yield replace(result, folder=folder) if is_kept else replace(result, outputs=[])

    def _execute(
        self, job: Job, folder: Path, should_stop: Callable[[], bool], cancelled: threading.Event | None
    ) -> Generator[Progress, None, Outcome]:
        """Run the sandbox in a thread, so that its limits are watched while a report is on its way."""
        updates: SimpleQueue[Progress | Future[Outcome]] = SimpleQueue()
        abandoned, due = threading.Event(), float(SHORTEST_PAUSE)

        def keep_going(progress: Progress) -> bool:
            nonlocal due
            if progress.seconds >= due:
                due = progress.seconds + min(max(SHORTEST_PAUSE, progress.seconds / 10), LONGEST_PAUSE)
                updates.put(progress)
            return not (abandoned.is_set() or (cancelled and cancelled.is_set()))

        with ThreadPoolExecutor(1) as thread:
            try:
                running = thread.submit(self._sandbox.execute, job, folder, keep_going, should_stop)
                running.add_done_callback(updates.put)
                while True:
                    try:
                        update = updates.get(timeout=0.1)  # ray.cancel cannot interrupt a longer wait
                    except Empty:
                        continue
                    if isinstance(update, Future):
                        break
                    yield update
            finally:
                abandoned.set()
        return update.result()

    def _result(self, spec: JobSpec, job: Job, folder: Path, outcome: Outcome) -> JobResult:
        outputs = _outputs(folder, job, spec) if spec.keep or spec.then else {}
        model_bytes = sum(size for name, size in outputs.items() if name.startswith(f"{MODEL}/"))
        saved = outcome.end == "stopped" and not outcome.exit_code and bool(spec.then and model_bytes)
        problem = None if saved else self._failure(outcome, spec.seconds)
        returned = b""
        if not problem and spec.returns:
            try:
                returned = _required(folder, spec.returns)
            except ValueError as error:
                problem = str(error)
        problem = problem or _tampering(folder, job, spec.protected)
        return JobResult(
            outcome=outcome,
            problem=problem,
            returned=returned,
            machine=socket.gethostname(),
            gpu_ids=job.gpu_ids,
            outputs=list(outputs),
            saved=saved,
            model_bytes=model_bytes,
            source=changed_source(folder, spec.files, spec.shell, outputs) if spec.shell else {},
        )

    def _failure(self, outcome: Outcome, seconds: float) -> str | None:
        """Say why a process did not end well."""
        match outcome.end:
            case "time":
                limit = f"{round(seconds, 1 if seconds < 10 else None):g}"
                killed = f"It was killed at the time limit of {limit} seconds."
                if outcome.hung:
                    return f"{killed} It had hung: its processes were all waiting, and not computing."
                return killed
            case "memory":
                return "It was killed for using more than its share of memory."
            case "disk":
                limit = self._settings.execution.disk.human_readable(True)
                return f"It was killed for writing more than {limit}."
            case "stopped":
                return f"It was stopped after {outcome.ended - outcome.started:.0f} seconds."
        if outcome.exit_code:
            last = outcome.log.strip().rpartition("\n")[2][:300]
            return f"It exited with status {outcome.exit_code}" + (f": {last}" if last else ".")
        return None


def _model_links(model: Path | None, files: Files) -> dict[str, Path]:
    """Link a trained model/ whole or, where the solution keeps code there too, file by file."""
    if model is None:
        return {}
    if not any(name.startswith(f"{MODEL}/") for name in files):
        return {MODEL: model}
    return {
        f"{MODEL}/{name}": model / name
        for name in list_outputs(model, Job({}, (), 0))
        if f"{MODEL}/{name}" not in files
    }


def _with_step(result: JobResult, step: Step, later: JobResult, links: Sequence[str]) -> JobResult:
    """Return a job's result with that of one more step. `links` were removed from its model/."""
    before, log = result.outcome, result.outcome.log
    if later.outcome.log and (later.problem or not step.quiet):
        log += f"\n[{step.name}]\n{later.outcome.log}"
    outcome = replace(later.outcome, log=log, started=before.started)
    problem = later.problem and f"{step.name} did not end well. {later.problem}"
    if problem and links:
        problem += f" A model keeps only regular files, so it lacked the link {MODEL}/{links[0]}."
    return replace(result, outcome=outcome, problem=problem, steps=[*result.steps, later])


def _required(folder: Path, name: str) -> bytes:
    if (content := read_output(folder, name, MAX_RETURNED)) is None:
        raise ValueError(f"It ended without writing {name} as a regular file in its working folder.")
    return content


def _tampering(folder: Path, job: Job, protected: Sequence[str]) -> str | None:
    """Say which protected file the running code changed, if any."""
    for name, content in job.files.items():
        if any(PurePosixPath(name).is_relative_to(path) for path in protected):
            expected = content.encode() if isinstance(content, str) else content
            with suppress(ValueError):  # it grew
                if read_output(folder, name, len(expected)) == expected:
                    continue
            return f"It changed {name} while it ran, and that file is protected."
    return None


def _outputs(folder: Path, job: Job, spec: JobSpec) -> dict[str, int]:
    """Return the size of each file that a job wrote, less any that would stand in the way of its code in best/."""
    sizes = list_outputs(folder, job)
    return {
        name: sizes[name]
        for name in clear_of(spec.files, sizes)
        if name.partition("/")[0] not in spec.reserved
    }
