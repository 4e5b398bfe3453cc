"""Describes a machine by running trial jobs in its sandbox."""

import json
import os
import re
import shlex
import shutil
import socket
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mars_ray.execution import gpus
from mars_ray.execution.capacity import capacity
from mars_ray.execution.gpu_trials import ALL_REDUCE, KERNELS, TORCHRUN, TRITON
from mars_ray.execution.job import Job, Outcome, SandboxError
from mars_ray.execution.machine import Machine, Trial
from mars_ray.execution.outputs import remove
from mars_ray.execution.sandbox import Sandbox

SECONDS = 120  # a first import of tensorflow from a network disk is that slow


def probe(
    sandbox: Sandbox, scratch: Path, gpu_ids: tuple[str, ...], installs: bool, data: Sequence[Path] = ()
) -> Machine:
    """Describe this machine as a job with these GPUs finds it. `installs` is whether solutions may add packages."""
    trials = _Trials(sandbox, scratch, gpu_ids)
    with ThreadPoolExecutor(1) as thread:
        index = thread.submit(sandbox.installer.index_problem) if installs else None
        found = trials.inventory()
    if index:
        found["trials"]["index"] = index.result()
    cpus, memory = capacity()
    free = shutil.disk_usage(scratch).free
    machine = Machine(
        name=socket.gethostname(),
        sandbox=str(sandbox.containment),
        executable=str(sandbox.interpreter.executable),
        cpus=cpus,
        memory=memory,
        scratch=free - sum(_copied_bytes(path, scratch) for path in data),
        has_gpus=gpus.present(),
        **found,
    )
    return trials.on_gpus(machine, found["modules"]) if gpu_ids else machine


@dataclass
class _Trials:
    sandbox: Sandbox
    scratch: Path
    gpu_ids: tuple[str, ...]
    site: Path | None = None

    def inventory(self) -> dict[str, Any]:
        code = Path(__file__).with_name("inventory.py").read_text()
        outcome = self._run(code, arguments=list(KERNELS))
        if outcome.exit_code:
            raise SandboxError(f"could not list the solutions' packages: {_cause(outcome)}")
        return dict(json.loads(outcome.last_line))

    def on_gpus(self, machine: Machine, modules: list[str]) -> Machine:
        faults = {name: self._kernel(name) for name in modules}
        # A GPU that only an install could use would otherwise be held on trust.
        if all(faults.values()) and machine.has_gpus and machine.works("index") and "torch" not in faults:
            try:
                self.site = self.sandbox.installer.install(["torch", "numpy"])
                faults["torch"] = self._kernel("torch")
            except (ValueError, SandboxError) as error:
                faults["torch"] = f"it could not be installed: {error}"
        trials: dict[Trial, str] = {}
        if faults.get("torch") == "":
            trials["Triton"] = _cause(self._run(TRITON))
        if len(self.gpu_ids) > 1 and "torch" in faults and not (faults["torch"] and machine.has_gpus):
            trials["all-reduce"] = _cause(self._run(ALL_REDUCE, f"{TORCHRUN} {len(self.gpu_ids)}"))
        working = [name for name, fault in faults.items() if not fault]
        found = {
            "gpus": [gpu.name for gpu in gpus.named(self.gpu_ids, gpus.installed())],
            "gpu_ids": list(self.gpu_ids),
            "gpu_packages": working,
            "gpu_problem": None if working else self._gpu_problem(faults),
            "trials": machine.trials | trials,
        }
        return machine.model_copy(update=found)

    def _kernel(self, package: str) -> str:
        """Run a package's kernel on each GPU alone, and return the first fault."""
        with ThreadPoolExecutor(len(self.gpu_ids)) as threads:
            outcomes = threads.map(
                lambda id: replace(self, gpu_ids=(id,))._run(KERNELS[package]), self.gpu_ids
            )
        faults = zip(self.gpu_ids, map(_cause, outcomes), strict=True)
        return next((f"on GPU {id}, {fault}" for id, fault in faults if fault), "")

    def _gpu_problem(self, faults: dict[str, str]) -> str:
        causes = "; ".join(map(": ".join, faults.items())) or "none is installed"
        mend = "Install a CUDA build of torch that suits the driver, name another execution.python"
        if gpus.present() and not gpus.installed():
            mend = "The sandbox takes NVIDIA's alone, and nvidia-smi lists none: mend the driver or the container"
        python = self.sandbox.interpreter.executable
        return f"No package of {python} could use a GPU ({causes}). {mend}, or set resources=cpu."

    def _run(self, code: str, start: str = "python", arguments: Sequence[str] = ()) -> Outcome:
        folder = self.scratch / f"probe-{uuid.uuid4().hex[:8]}"
        command = (*shlex.split(start), "probe.py", *arguments)
        try:
            job = Job({"probe.py": code}, command, SECONDS, gpu_ids=self.gpu_ids, site=self.site)
            return self.sandbox.execute(job, folder)
        finally:
            remove(folder)


def _copied_bytes(data: Path, scratch: Path) -> int:
    """Return the room that data will take in scratch: none where it can be hard-linked."""
    if data.stat().st_dev == scratch.stat().st_dev:
        return 0
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(data) for name in names)
    return sum(map(os.path.getsize, filter(os.path.isfile, paths)))


def _cause(outcome: Outcome) -> str:
    """Say why a trial failed, or nothing. torchrun's own error comes after its workers'."""
    if outcome.end != "exited":
        return f"past the {outcome.end} limit"
    if not outcome.exit_code:
        return ""
    own = outcome.log.partition("torch/distributed/elastic/multiprocessing/api.py")[0]
    errors = re.findall(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", own, re.MULTILINE)
    return str((errors or outcome.log.strip().split("\n"))[-1][:300]) or f"exit status {outcome.exit_code}"
