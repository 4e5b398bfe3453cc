"""A run's private space on one machine."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mars_ray.execution.sandbox import Sandbox
from mars_ray.settings import Settings


@dataclass(frozen=True)
class Workspace:
    run: str  # the run's id
    settings: Settings

    @property
    def scratch(self) -> Path:
        """The folder for views and jobs. It is named after the run, so a resume finds what a kill left."""
        return (self.settings.execution.scratch or Path(tempfile.gettempdir())) / f"mars-ray-{self.run}"

    def open(self) -> Sandbox:
        """Create the scratch folder, and return a sandbox that hides it, the run and the user's files."""
        self.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        hidden = [*self.settings.task.paths, self.settings.run_dir, self.scratch]
        return Sandbox(self.settings.execution, hidden)
