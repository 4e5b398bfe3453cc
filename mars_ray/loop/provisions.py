"""What a solution needs on every machine before it takes a slot: packages and pretrained models."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.execution import hub
from mars_ray.execution.job import SandboxError
from mars_ray.execution.machine import Machine
from mars_ray.execution.packages import REQUIREMENTS, allowed_names, lines_of, lock_file, locked, requested
from mars_ray.execution.runner import JobSpec, Runner
from mars_ray.loop.control import now
from mars_ray.problem.protocol import Problem
from mars_ray.settings import ExecutionSettings
from mars_ray.solution.files import Files
from mars_ray.store.folder import write_atomically


class Provisions:
    def __init__(
        self,
        settings: ExecutionSettings,
        problem: Problem,
        machine: Machine,
        runner: Runner,
        folder: Path,
        notice: Callable[[str], Awaitable[None]],
    ) -> None:
        """The versions that are installed are locked in `folder`."""
        self._settings, self._runner, self._folder, self._notice = settings, runner, folder, notice
        self._given = problem.given.files if problem.given else None
        self._model_lists = problem.rules.model_lists if hub.is_usable(settings, machine) else ()
        self._allowed = allowed_names([*settings.packages, *machine.packages])
        self._provided: set[tuple[str | None, ...]] = set()  # the texts of lists of packages and models

    def added_to(self, job: JobSpec) -> JobSpec:
        models = hub.named_models(job.files, self._model_lists)
        return replace(job, models=models, packages=locked(self._folder, job.files))

    async def provide_given(self, files: Files) -> None:
        """Provide for the user's own code. It runs without packages that fail, but not without its models."""
        if problem := await self._fetch_models(files):
            raise InputError(problem)
        if problem := await self._install(files):
            await self._notice(f"Your requirements.txt is not installed. {problem}")

    async def provide(self, files: Files) -> str | None:
        """Get the models and the packages that these files name. Returns why that cannot be done."""
        lists = tuple(map(files.get, (REQUIREMENTS, *self._model_lists)))
        if lists in self._provided:
            return None
        is_tried = self._given is not None and files.get(REQUIREMENTS) == self._given.get(REQUIREMENTS)
        problem = await self._fetch_models(files)
        if not problem and not is_tried:
            problem = await self._install(files)
        if not problem:
            self._provided.add(lists)
        return problem

    async def _fetch_models(self, files: Files) -> str | None:
        try:
            models = hub.named_models(files, self._model_lists)
            return await self._runner.fetch_models(models) if models else None
        except ValueError as error:
            return str(error)
        except SandboxError as error:
            return f"Hugging Face cannot be reached, so do without {self._model_lists[0]}: {error}"

    async def _install(self, files: Files) -> str | None:
        """Install a solution's requirements, and lock their versions. Returns why that cannot be done."""
        if not self._settings.install or REQUIREMENTS not in files:
            return None
        text, given, began = files[REQUIREMENTS], self._given or {}, now()
        lock, own = lock_file(self._folder, text), given.get(REQUIREMENTS, "")
        is_new = not lock.exists()
        if is_new and given and text != own and not locked(self._folder, given):
            # The user's own lines needed nothing, or could not be installed.
            text = "\n".join(line for line in lines_of(text) if line not in lines_of(own))
        try:
            wanted = requested(text, self._allowed, own) if is_new else locked(self._folder, files)
            pins = await self._runner.install(wanted) if wanted else []
        except ValueError as error:
            return str(error)
        except SandboxError as error:
            return f"Packages cannot be installed now, so do with those that are there: {error}"
        if is_new and not lock.exists():
            write_atomically(lock, "".join(f"{pin}\n" for pin in pins).encode())
            if pins:
                await self._notice(
                    f"Installed for {', '.join(wanted)[:200]}: {len(pins)} packages, in {now() - began:.0f} s."
                )
        return None
