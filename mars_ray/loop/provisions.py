"""What a solution needs on every machine before it takes a slot: packages and pretrained models."""

from dataclasses import replace

from mars_ray.execution.job import SandboxError
from mars_ray.execution.packages import REQUIREMENTS, allowed_names, lines_of, lock_file, locked, requested
from mars_ray.execution.runner import JobSpec
from mars_ray.loop.control import now
from mars_ray.loop.run import Run
from mars_ray.operators.reading import models_of
from mars_ray.solution.files import Files
from mars_ray.store.folder import write_atomically


def provided(run: Run, job: JobSpec) -> JobSpec:
    return replace(job, models=models_of(run.context, job.files), packages=locked(run.folder.path, job.files))


async def provide(run: Run, files: Files) -> str | None:
    """Get the models and the packages that these files name. Returns why that cannot be done."""
    given = run.problem.given
    if (lists := tuple(map(files.get, (REQUIREMENTS, *run.context.rules.model_lists)))) in run.provided:
        return None
    # The user's own requirements were tried for the first node, and the run goes on without any that failed.
    is_own = given is not None and files.get(REQUIREMENTS) == given.files.get(REQUIREMENTS)
    if not (problem := await fetch_models(run, files) or (None if is_own else await install(run, files))):
        run.provided.add(lists)
    return problem


async def fetch_models(run: Run, files: Files) -> str | None:
    """Fetch the Hugging Face models that these files name. Returns why that cannot be done."""
    try:
        models = models_of(run.context, files)
        return await run.executor.runner.fetch_models(models) if models else None
    except ValueError as error:
        return str(error)
    except SandboxError as error:
        return f"Hugging Face cannot be reached, so do without {run.context.rules.model_lists[0]}: {error}"


async def install(run: Run, files: Files) -> str | None:
    """Install a solution's requirements, and lock their versions for the run. Returns why that cannot be done."""
    if not run.settings.execution.install or REQUIREMENTS not in files:
        return None
    text, given, began = files[REQUIREMENTS], run.problem.given, now()
    lock, own = lock_file(run.folder.path, text), given.files.get(REQUIREMENTS, "") if given else ""
    is_new = not lock.exists()
    if is_new and given and text != own and not locked(run.folder.path, given.files):
        # The user's own lines needed nothing, or could not be installed.
        text = "\n".join(line for line in lines_of(text) if line not in lines_of(own))
    try:
        allowed = allowed_names([*run.settings.execution.packages, *run.context.hardware.machine.packages])
        wanted = requested(text, allowed, own) if is_new else locked(run.folder.path, files)
        pins = await run.executor.runner.install(wanted) if wanted else []
    except ValueError as error:
        return str(error)
    except SandboxError as error:
        return f"Packages cannot be installed now, so do with those that are there: {error}"
    if is_new and not lock.exists():
        lock.parent.mkdir(exist_ok=True)
        write_atomically(lock, "".join(f"{pin}\n" for pin in pins).encode())
        if pins:
            await run.notice(
                f"Installed for {', '.join(wanted)[:200]}: {len(pins)} packages, in {now() - began:.0f} s."
            )
    return None
