"""The folder of an author's commands: what passes from one to the next, and back to the solution."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from mars_ray.execution.job import Job
from mars_ray.execution.outputs import clear_of, read_output
from mars_ray.execution.runner import SCRATCH, JobResult, Shell
from mars_ray.solution.edits import MAX_CHARACTERS
from mars_ray.solution.files import Files

MAX_ADDED = 200  # new source files from one command


def carry_over(previous: JobResult, job: Job, folder: Path) -> None:
    """Move the previous command's outputs to a new folder, less any that the job's own files replace.

    The old folder is not used again, since writing to it could follow a link that a command has left.
    """
    if previous.folder is None or not previous.folder.is_dir():
        return
    for path in clear_of([*job.files, *job.links, *job.symlinks], previous.outputs):
        if path not in previous.source:
            with suppress(OSError):  # such as a path that is too long, or a folder made read-only
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (previous.folder / path).rename(folder / path)


def changed_source(
    folder: Path, files: Files, shell: Shell, outputs: Mapping[str, int]
) -> dict[str, str | None]:
    """Return the text of each source file that a command changed, added or renamed, and None for one removed."""
    room = 4 * MAX_CHARACTERS  # bytes

    def read(names: Iterable[str]) -> Iterator[tuple[str, str | None]]:
        nonlocal room
        for name in names:
            with suppress(ValueError):  # too large, or no text
                content = read_output(folder, name, room)
                text = None if content is None else content.decode()
                if text != files.get(name):
                    room -= len(content or b"")
                    yield name, text

    new = [name for name in outputs if name not in files and not name.startswith(f"{SCRATCH}/")]
    added = [name for name in new if any(fnmatchcase(name, each) for each in shell.source)]
    added.sort(key=lambda name: name.count("/"))
    changed = dict(read([*files, *added[:MAX_ADDED]]))
    gone = {files[name] for name, text in changed.items() if text is None and files.get(name)}
    sizes = {len(text.encode()) for text in gone}
    renamed = read(name for name in new if outputs[name] in sizes and name not in changed)
    return changed | {name: text for name, text in renamed if text in gone}
