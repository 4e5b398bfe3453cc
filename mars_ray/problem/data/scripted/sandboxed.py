"""Running a layout script in the sandbox."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mars_ray.errors import ScriptRejected
from mars_ray.execution.job import Job
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.scripted.parts import COMMAND


@dataclass(frozen=True)
class Sandboxed:
    """A RunScript. What the script writes is limited by the disk alone."""

    sandbox: Sandbox
    seconds: float
    memory: int
    packages: Sequence[str] = ()

    def __call__(self, files: Mapping[str, str], data: Path, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder.parent).free
        job = Job(files, COMMAND, self.seconds, {"data": data}, memory=self.memory, disk=int(0.9 * free))
        job = replace(job, site=self.sandbox.installer.provide(self.packages))
        outcome = self.sandbox.execute(job, folder)
        reasons = {
            "exited": f"it exited with status {outcome.exit_code}",
            "time": f"it is too slow, and was killed after {self.seconds:.0f} seconds",
            "memory": f"it was killed for using over {self.memory / 1e9:.1f} GB of memory: stream the data",
            "disk": f"it was killed before it filled the free {free / 1e9:.1f} GB of disk: link, and do not copy",
        }
        if outcome.end != "exited" or outcome.exit_code:
            raise ScriptRejected(f"{reasons[outcome.end]}\n{outcome.log[-2500:]}".strip())
