"""Runs a job in its own folder, contained and within its limits. docs/safety.md says what is promised."""

import os
import re
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from mars_ray.errors import InputError
from mars_ray.execution import gpus, landlock, missing_weights
from mars_ray.execution.access import Access
from mars_ray.execution.installer import Installer
from mars_ray.execution.interpreter import inspect
from mars_ray.execution.job import Job, Outcome, Progress, SandboxError, link_text
from mars_ray.execution.launcher import Launcher
from mars_ray.execution.outputs import PRIVATE
from mars_ray.execution.watchdog import Log, Watchdog
from mars_ray.settings import ExecutionSettings

THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS", "OPENCV_FOR_THREADS_NUM", "PYTHON_CPU_COUNT",
)  # fmt: skip
INHERITED = ("LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER")
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin"
LOADS_WEIGHTS = r"pretrained|torchvision|huggingface_hub|sentence_transformers|torch\.hub"
# A Unix socket's path has at most 107 bytes, and multiprocessing adds about 35 to TMPDIR.
LONGEST_TMPDIR = 60


class Sandbox:
    """Build one per process and reuse it, from any thread. Nothing below `hidden` is readable, but for
    a job's own folder, links, packages and model cache, and the interpreter's environment."""

    kind: str

    def __init__(self, settings: ExecutionSettings, hidden: Sequence[Path] = ()) -> None:
        self.settings = settings
        self.interpreter = inspect(settings.python)
        self.landlock_version = landlock.version()
        self.installer = Installer(self.interpreter)
        self._bwrap = shutil.which("bwrap")
        self._idle: list[Launcher] = []
        problems = []
        for self.kind in ("bubblewrap", "landlock") if settings.sandbox == "auto" else (settings.sandbox,):
            whole = settings.network or self.kind != "bubblewrap"
            self._access = Access(self.interpreter, settings.read, hidden, whole)
            if not (problem := self._problem()):
                return
            problems.append(f"{self.kind}: {problem}")
        raise InputError(
            f"No sandbox works on this machine ({'; '.join(problems)}). Install bubblewrap, or set "
            "execution.sandbox=none to run generated code with all of your own access."
        )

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
                watchdog = Watchdog(launcher.pid, folder, job.memory, job.disk or self.settings.disk)
                try:
                    outcome = launcher.run(
                        request, watchdog, Log(self.settings.log), keep_going, asked_to_end
                    )
                except BaseException:
                    launcher.close()
                    raise
                self._idle.append(launcher)
        except OSError as error:
            raise SandboxError(f"could not run a job in {folder}: {error}") from error
        if outcome.end == "exited" and outcome.exit_code and watchdog.disk_was_full:
            raise SandboxError(f"the disk that holds {folder.parent} is full")
        return outcome

    def _problem(self) -> str | None:
        """Why this kind of sandbox does not work here. Only a trial tells, as in a container."""
        if self.kind == "none":
            return None
        if self.kind == "bubblewrap" and not self._bwrap:
            return "bwrap is not installed"
        if self.kind == "landlock" and not self.landlock_version:
            return "the kernel lacks it"
        if self.kind == "landlock" and any(
            Path(path).is_relative_to("/dev/shm") for path in self._access.hidden
        ):
            return "it cannot hide data, runs or scratch space in /dev/shm"
        try:
            with tempfile.TemporaryDirectory() as scratch:
                outcome = self.execute(Job({}, ("python", "-S", "-c", ""), 60), Path(scratch, "trial"))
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
        visible, devices = ",".join(job.gpu_ids), list[str]()
        if job.gpu_ids and self.kind != "none":
            visible, devices = gpus.grant(job.gpu_ids, gpus.installed())
        tmp = str(folder / PRIVATE / "tmp")
        wrapper, restriction, alias = [], None, None
        if self.kind == "bubblewrap":
            wrapper = [self._bwrap, "--die-with-parent", "--unshare-pid", "--unshare-ipc"]
            wrapper += ["--cap-drop", "ALL"]
            wrapper += [] if self.settings.network else ["--unshare-net"]
            # Root must still read an input that another user owns. Read-only mounts overrule this.
            wrapper += [] if os.geteuid() else ["--cap-add", "CAP_DAC_OVERRIDE"]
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
            }
        return {
            "command": job.command,
            "folder": str(folder),
            "seconds": job.seconds,
            # Stops one allocation from filling the disk at a stroke. Shared memory is a file too.
            "file_size": 1 + max(job.disk or self.settings.disk, job.memory or 0),
            "environment": self._environment(job, folder / PRIVATE, tmp) | {"CUDA_VISIBLE_DEVICES": visible},
            "wrapper": wrapper,
            "alias": alias and str(alias),
            "landlock": restriction,
        }

    def _environment(self, job: Job, private: Path, tmp: str) -> dict[str, str]:
        """Built from nothing, so that no key can be in it."""
        variables = {name: os.environ[name] for name in INHERITED if name in os.environ}
        variables |= dict.fromkeys(THREAD_VARIABLES, str(job.threads))
        variables |= {
            "PATH": f"{private / 'bin'}:{self.interpreter.executable.parent}:{PATH}",
            "HOME": str(private),
            "USER": "solution",  # getpass, and so torch, fails for a user that /etc/passwd lacks
            "TMPDIR": tmp,
            "JOBLIB_TEMP_FOLDER": tmp,
            "LANG": "C.UTF-8",
            "PYTHONUTF8": "1",
            "PYTHONUNBUFFERED": "1",
            "MPLBACKEND": "Agg",
            # Both would otherwise take most of a GPU that other jobs may share.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        }
        modules = [private / "modules"] * (private / "modules").exists()
        if job.site:
            modules.append(job.site)
            variables["PATH"] += f":{job.site / 'bin'}"
        if modules:
            variables["PYTHONPATH"] = ":".join(map(str, modules))
        if self.interpreter.user_base:
            variables["PYTHONUSERBASE"] = str(self.interpreter.user_base)
        if job.hub_cache:
            variables["HF_HUB_CACHE"] = os.path.realpath(job.hub_cache)
        if job.hub_cache or not self.settings.network:
            variables["HF_HUB_OFFLINE"] = "1"
        return variables | (self.settings.env or {})

    def _may_lack_weights(self, job: Job) -> bool:
        code = (text for name, text in job.files.items() if name.endswith(".py") and isinstance(text, str))
        return not self.settings.network and any(re.search(LOADS_WEIGHTS, text) for text in code)


def _check_names(names: list[str]) -> None:
    """ValueError, and not an error of the machine: these names come from a solution."""
    taken = {os.path.dirname(name) for name in names}
    taken |= {str(above) for name in taken for above in PurePosixPath(name).parents}
    for name in names:
        parts = name.split("/")
        if parts[0] == PRIVATE or any(
            part in ("", ".", "..") or len(os.fsencode(part)) > 255 for part in parts
        ):
            raise ValueError(f"{name!r} is not a name that a job's folder can hold")
        if name in taken:
            raise ValueError(f"{name!r} is used twice: as a file, and as a folder or an input")
        taken.add(name)
