"""A run's private space on one machine."""

import tempfile
from collections.abc import Sequence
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
        """Create the scratch folder, and return a sandbox that hides it, runs and the user's files."""
        self.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        hidden = [*self.settings.task.paths, self.settings.run_dir, self.scratch]
        hidden += _other_runs(self.settings.execution.read)
        return Sandbox(self.settings.execution, hidden)


def _other_runs(read: Sequence[Path]) -> list[Path]:
    """Return the run folders near the top of these, which hold every label. One that is itself asked for is not."""
    patterns = ["*/" * depth + "solutions.git" for depth in (1, 2, 3)]
    runs = [found.parent.resolve() for path in read for pattern in patterns for found in path.glob(pattern)]
    return [run for run in runs if not any(path.resolve().is_relative_to(run) for path in read)]
