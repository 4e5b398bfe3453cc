"""`mars-ray predict`: the answer's predict.py, run in the sandbox."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from mars_ray.errors import InputError
from mars_ray.execution import gpus
from mars_ray.execution.job import Job, SandboxError
from mars_ray.execution.outputs import remove
from mars_ray.execution.runner import Fetch, JobResult, JobSpec
from mars_ray.execution.worker import Worker, share_of
from mars_ray.execution.workspace import Workspace
from mars_ray.problem.data.deploy.bundle import Bundle, Model
from mars_ray.problem.data.deploy.predicting import predict
from mars_ray.problem.data.scripted.sandboxed import Sandboxed
from mars_ray.problem.data.steps import PREDICT
from mars_ray.problem.protocol import Predicted

TIME_LIMIT = 86400  # seconds, for predict.py or the layout script


@dataclass(frozen=True)
class _Folder:
    """An input/ that is already on this machine."""

    path: Path

    def build(self, scratch: Path, fetch: Fetch) -> Callable[[Job], Job]:
        return lambda job: replace(job, links={**job.links, "input": self.path})


def predict_in_sandbox(workspace: Workspace, best: Path, data: Path, out: Path) -> Predicted:
    """Write the predictions of the answer in `best`."""
    best, settings = best.resolve(), workspace.settings
    bundle = Bundle.load(best)
    for model in bundle.models:
        for path in (*(f"{model.folder}/{name}" for name in model.code), *filter(None, model.trained)):
            if not (best / path).exists() or not (best / path).resolve().is_relative_to(best):
                raise InputError(f"{best} lacks {path}.")
    cpus = len(psutil.Process().cpu_affinity() or [0])
    share = share_of(settings, cpus, psutil.virtual_memory().total, 1)
    gpu_ids = tuple(gpus.visible()[:1])

    def run(model: Model, code: dict[str, str], trained: Path | None, inputs: Path) -> bytes:
        job = JobSpec(
            code,
            ("python", PREDICT),
            TIME_LIMIT,
            ["input"],
            model.hub_models,
            "submission.csv",
            model=trained,
            packages=model.packages,
        )
        *_, result = worker.run(job, lambda name: _Folder(inputs), share, gpu_ids, lambda: False)
        assert isinstance(result, JobResult)
        if result.problem:
            raise InputError(
                f"{PREDICT} failed on these rows. {result.problem}\n{result.outcome.log[-2000:].rstrip()}"
            )
        return result.returned

    try:
        worker = Worker(workspace, lambda folder: folder)
        sandbox = workspace.open()
        script = Sandboxed(sandbox, TIME_LIMIT, share.memory, bundle.script_packages)
        for pins in (bundle.script_packages, *(model.packages for model in bundle.models)):
            sandbox.installer.provide(pins)
        final = predict(best, data, out, workspace.scratch, run, script)
        return Predicted(
            final.count, [name not in bundle.form.outputs for name in final.sources], bundle.form.numeric
        )
    except SandboxError as error:
        raise InputError(f"The model cannot be run on this machine: {error}") from None
    finally:
        remove(workspace.scratch)
