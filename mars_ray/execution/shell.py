"""The folder of an author's commands: what passes from one to the next, and back to the solution."""

from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from mars_ray.execution.job import Job
from mars_ray.execution.outputs import read_output
from mars_ray.execution.runner import SCRATCH, JobResult, Shell
from mars_ray.solution.edits import MAX_CHARACTERS
from mars_ray.solution.files import Files


def carry_over(previous: JobResult, job: Job, folder: Path) -> None:
    """Move the previous command's outputs to a new folder, less any that the job's own files replace.

    The old folder is not used again, since writing to it could follow a link that a command has left.
    """
    if previous.folder is None or not previous.folder.is_dir():
        return
    own = {PurePosixPath(name) for name in (*job.files, *job.links, *job.symlinks)}
    taken = own | {parent for path in own for parent in path.parents}
    for path in map(PurePosixPath, previous.outputs):
        if path not in taken and own.isdisjoint(path.parents) and str(path) not in previous.source:
            with suppress(OSError):  # such as a path that is too long, or a folder made read-only
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (previous.folder / path).rename(folder / path)


def changed_source(
    folder: Path, files: Files, shell: Shell, outputs: Collection[str]
) -> dict[str, str | None]:
    """Return the text of each source file that a command changed or added, and None for one that it removed."""
    added = [
        name
        for name in outputs
        if not name.startswith(f"{SCRATCH}/") and any(fnmatchcase(name, each) for each in shell.source)
    ]
    changed: dict[str, str | None] = {}
    room = 4 * MAX_CHARACTERS  # bytes
    for name in dict.fromkeys([*files, *added]):
        with suppress(ValueError):  # too large, or no text
            content = read_output(folder, name, room)
            if (text := None if content is None else content.decode()) != files.get(name):
                changed[name], room = text, room - len(content or b"")
    return changed
