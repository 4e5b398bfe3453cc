"""Runs a job in its own folder, contained and within its limits. docs/safety.md says what is promised."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

from mars_ray.errors import InputError
from mars_ray.execution import gpus, kernel, landlock, missing_weights
from mars_ray.execution.access import Access
from mars_ray.execution.containment import CONTAINMENTS, Containment
from mars_ray.execution.installer import Installer
from mars_ray.execution.interpreter import inspect
from mars_ray.execution.job import Job, Outcome, Progress, SandboxError, link_text
from mars_ray.execution.launcher import Launcher
from mars_ray.execution.log import Log
from mars_ray.execution.outputs import PRIVATE
from mars_ray.execution.variables import variables_of
from mars_ray.execution.watchdog import Watchdog
from mars_ray.settings import ExecutionSettings

LOADS_WEIGHTS = r"pretrained|torchvision|huggingface_hub|sentence_transformers|torch\.hub"
# A Unix socket's path has at most 107 bytes, and multiprocessing adds about 35 to TMPDIR.
LONGEST_TMPDIR = 60
KEYS_ARE_CLOSED = """
try:
    open("/proc/{}/environ")
except OSError:
    pass
else:
    raise SystemExit("it can read the engine's variables")
"""


class Sandbox:
    """Runs jobs in the strongest containment that works here. Build one per process, and use it from any thread.

    Nothing below `hidden` is readable, but for a job's own folder, links, packages and model cache, and the
    interpreter's environment.
    """

    containment: Containment

    def __init__(self, settings: ExecutionSettings, hidden: Sequence[Path] = ()) -> None:
        self.settings = settings
        self.interpreter = inspect(settings.python)
        self.landlock_version = landlock.version()
        self.installer = Installer(self.interpreter)
        self._bwrap = shutil.which("bwrap")
        self._idle: list[Launcher] = []
        self._hidden = hidden
        if problems := self._choose(settings):
            listed = "; ".join(f"{kind}: {problem}" for kind, problem in problems.items())
            raise InputError(f"No sandbox works on this machine ({listed}). {self._way_out(settings)}")

    @property
    def kind(self) -> str:
        return self.containment.kind

    def execute(
        self,
        job: Job,
        folder: Path,
        keep_going: Callable[[Progress], bool] | None = None,
        asked_to_end: Callable[[], bool] | None = None,
    ) -> Outcome:
        """Run the job in `folder`, which is created and left for the caller. No process outlives the call.

        `keep_going` is called about ten times a second, and stops the job by returning False. No limit on
        memory or disk is checked during that call, so it must be quick. Once `asked_to_end` is true,
        the job gets SIGTERM and some time to save its work.
        """
        folder = folder.resolve()
        job = replace(job, memory=job.memory or self.settings.memory)
        try:
            with ExitStack() as stack:
                request = self._request(job, folder, self._lay_out(job, folder), stack)
                launcher = self._launcher()
                disk, wrappers = job.disk or self.settings.disk, self.containment.wrappers
                watchdog = Watchdog(launcher.pid, wrappers, folder, job.seconds, job.memory, disk)
                log = Log(self.settings.log)
                try:
                    outcome = launcher.run(request, watchdog, log, keep_going, asked_to_end)
                except BaseException:
                    launcher.close()
                    raise
                self._idle.append(launcher)
        except OSError as error:
            raise SandboxError(f"could not run a job in {folder}: {error}") from error
        if outcome.end == "exited" and outcome.exit_code and watchdog.disk_was_full:
            raise SandboxError(f"the disk that holds {folder.parent} is full")
        return outcome

    def _choose(self, settings: ExecutionSettings) -> dict[str, str]:
        """Take the strongest containment that works with these settings. If none does, return each kind's problem."""
        self.settings, problems = settings, dict[str, str]()
        kinds = ("bubblewrap", "landlock") if settings.sandbox == "auto" else (settings.sandbox,)
        accesses = cache(partial(Access, self.interpreter, settings.read, self._hidden))
        for containment in (each for each in CONTAINMENTS if each.kind in kinds):
            self.containment = containment
            self._access = accesses(settings.network or self.kind != "bubblewrap")
            if not (problem := self._problem()):
                return {}
            problems.setdefault(self.kind, problem)
        return problems

    def _way_out(self, settings: ExecutionSettings) -> str:
        """Name the smallest change that lets jobs run here."""
        automatic = settings.model_copy(update={"sandbox": "auto"})
        if not self._choose(automatic):
            return f"Set execution.sandbox=auto, which finds {self.containment}."
        flags = kernel.NEW_USER | kernel.NEW_MOUNTS
        unshare = f"import ctypes, os; os._exit(ctypes.CDLL(None).unshare({flags}))"
        if not self._bwrap and not subprocess.call([sys.executable, "-I", "-S", "-c", unshare]):
            return "Install bubblewrap, from your system's packages or from conda-forge."
        if not self._choose(automatic.model_copy(update={"network": True})):
            return "It works with execution.network=true, which opens the network but not your files or keys."
        return (
            "Use a kernel with Landlock or a container that allows user namespaces, or set execution.sandbox=none "
            "to run generated code with all of your own access, to your keys and the withheld labels too."
        )

    def _problem(self) -> str | None:
        """Why the present containment does not work here. Only a trial tells, as in a container."""
        if self.kind == "none":
            return None
        if self.kind == "bubblewrap" and not self._bwrap:
            return "bwrap is not installed"
        if self.kind == "landlock" and not self.landlock_version:
            return "the kernel lacks it"
        shares_memory = self.settings.network and not self.containment.gated
        if shares_memory and any(Path(path).is_relative_to("/dev/shm") for path in self._access.hidden):
            return "it cannot hide data, runs or scratch space in /dev/shm"
        code = "" if self.containment.own_processes else KEYS_ARE_CLOSED.format(os.getpid())
        try:
            with tempfile.TemporaryDirectory() as scratch:
                outcome = self.execute(Job({}, ("python", "-S", "-c", code), 60), Path(scratch, "trial"))
        except (SandboxError, OSError) as error:
            return str(error)
        return f"Python does not start in it: {outcome.log.strip()[-500:]}" if outcome.exit_code else None

    def _launcher(self) -> Launcher:
        with suppress(IndexError):
            while not (launcher := self._idle.pop()).is_alive():
                launcher.close()
            return launcher
        return Launcher()

    def _lay_out(self, job: Job, folder: Path) -> set[str]:
        """Fill the folder, and return the real paths of the job's inputs."""
        _check_names([*job.files, *job.links, *job.symlinks])
        folder.mkdir(parents=True, exist_ok=True)
        private = folder / PRIVATE
        (private / "tmp").mkdir(parents=True)
        files = dict(job.files)
        links = {name: os.path.realpath(path, strict=True) for name, path in job.links.items()}
        inputs = {*links.values(), *map(os.path.realpath, filter(None, [job.hub_cache, job.site]))}
        links |= {name: link_text(name, target) for name, target in job.symlinks.items()}
        # Landlock could not list a project's folder without showing all that is below it.
        links |= {f"{PRIVATE}/modules/{name}": str(path) for name, path in self.interpreter.editable.items()}
        if self._may_lack_weights(job):
            files[f"{PRIVATE}/modules/sitecustomize.py"] = Path(missing_weights.__file__).read_text()
        python = self.interpreter.executable
        if python.with_name("python").resolve() != python.resolve():
            files[f"{PRIVATE}/bin/python"] = f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n'
        for parent in {os.path.dirname(name) for name in (*files, *links)}:
            (folder / parent).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
            if name in job.executable or name not in job.files:
                (folder / name).chmod(0o755)
        for name, target in links.items():
            os.symlink(target, os.path.join(folder, name))
        return set(filter(os.path.exists, inputs))

    def _request(self, job: Job, folder: Path, inputs: set[str], stack: ExitStack) -> dict[str, Any]:
        """Return the message that has a supervisor start this job."""
        visible, devices = ",".join(job.gpu_ids), list[str]()
        if job.gpu_ids and self.kind != "none":
            visible, devices = gpus.grant(job.gpu_ids, gpus.installed())
        tmp = str(folder / PRIVATE / "tmp")
        wrapper, restriction, alias = [], None, None
        if self.kind == "bubblewrap":
            wrapper = [self._bwrap, *self.containment.bubblewrap(self.settings.network)]
            # TMPDIR is not /tmp, which is another mount: a file could not be renamed from it into the folder.
            wrapper += ["--symlink", tmp, "/.tmp"]
            wrapper += [*self._access.bubblewrap(str(folder), tmp, inputs, devices), "--chdir", str(folder)]
            tmp = "/.tmp"
        elif len(os.fsencode(tmp)) > LONGEST_TMPDIR:
            alias = Path(f"/tmp/mars-ray-{uuid.uuid4().hex[:12]}")
            with suppress(OSError):
                alias.symlink_to(tmp)
                stack.callback(alias.unlink, missing_ok=True)
                tmp = str(alias)
        if self.kind == "landlock":
            restriction = {
                "rules": self._access.landlock(str(folder), inputs, devices),
                "network": self.settings.network,
                "cuda": bool(job.gpu_ids),
                "version": self.landlock_version,
                "gated": self.containment.gated,
            }
        variables = variables_of(job, self.settings, self.interpreter, folder / PRIVATE, tmp)
        return {
            "command": job.command,
            "folder": str(folder),
            "seconds": job.seconds,
            # Stops one allocation from filling the disk at a stroke. Shared memory is a file too.
            "file_size": 1 + max(job.disk or self.settings.disk, job.memory or 0),
            "environment": variables | {"CUDA_VISIBLE_DEVICES": visible},
            "wrapper": wrapper,
            "alias": alias and str(alias),
            "landlock": restriction,
            "network": None if self.settings.network else self.containment.network,
        }

    def _may_lack_weights(self, job: Job) -> bool:
        code = (text for name, text in job.files.items() if name.endswith(".py") and isinstance(text, str))
        return not self.settings.network and any(re.search(LOADS_WEIGHTS, text) for text in code)


def _check_names(names: list[str]) -> None:
    """Raise ValueError if a job's folder cannot hold these names. They come from a solution, which is to blame."""
    taken = {os.path.dirname(name) for name in names}
    taken |= {str(above) for name in taken for above in PurePosixPath(name).parents}
    for name in names:
        parts = name.split("/")
        is_invalid = any(part in ("", ".", "..") or len(os.fsencode(part)) > 255 for part in parts)
        if is_invalid or parts[0] == PRIVATE:
            raise ValueError(f"{name!r} is not a name that a job's folder can hold")
        if name in taken:
            raise ValueError(f"{name!r} is used twice: as a file, and as a folder or an input")
        taken.add(name)
