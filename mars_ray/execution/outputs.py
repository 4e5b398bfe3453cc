"""What a job leaves in its folder. None of it is trusted: no link is followed, no special file is opened."""

import os
import shutil
import stat
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from mars_ray.execution.job import Job

PRIVATE = ".sandbox"  # in the job's folder: its HOME and TMPDIR
MAX_DEPTH = 64


def read_output(folder: Path, name: str, limit: int) -> bytes | None:
    """The file's content, or None when it is missing, a link or special. ValueError past `limit` bytes."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        return None
    with ExitStack() as stack:
        try:
            parent = _open_folder(stack, str(folder), None)
            for part in path.parts[:-1]:
                parent = _open_folder(stack, part, parent)
            found = os.stat(path.name, dir_fd=parent, follow_symlinks=False)
            if not stat.S_ISREG(found.st_mode):
                return None
            if found.st_size > limit:
                raise ValueError(f"{name} has {found.st_size:,} bytes; the limit is {limit:,}")
            descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        with open(descriptor, "rb") as file:
            return file.read(found.st_size)


def list_outputs(folder: Path, job: Job) -> dict[str, int]:
    """The size of each regular file that the job created or changed."""
    return {
        name: found.st_size
        for name, found in sorted(walk(folder, skip=(PRIVATE, "__pycache__")))
        # A name that is not printable, such as one that is not UTF-8, could not be stored or shown.
        if stat.S_ISREG(found.st_mode) and name.isprintable() and not _unchanged(folder, name, found, job)
    }


def take(folder: Path, names: Iterable[str], destination: Path | None) -> None:
    """Copy these outputs of a job that has ended, if there is a destination, and remove its folder."""
    try:
        if destination:
            for name in names:
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, destination / name)
                if (folder / name).stat().st_mode & stat.S_IXUSR:
                    (destination / name).chmod(0o755)
    finally:
        remove(folder)


def remove(folder: Path) -> None:
    """Delete a folder, whatever modes or nesting it holds. A job that was just cancelled may still be changing it."""
    for tries_left in reversed(range(5)):
        with suppress(OSError, RecursionError):
            shutil.rmtree(folder)
        if folder.is_symlink() or not folder.exists():
            return
        try:
            _remove_by_force(folder)
        except OSError:
            if not tries_left:
                raise
            time.sleep(0.1)


def remove_links(folder: Path) -> list[str]:
    """Delete the symbolic links below the folder of a job that has ended, and return their names."""
    names = [name for name, found in walk(folder) if stat.S_ISLNK(found.st_mode)]
    for name in names:
        (folder / name).parent.chmod(0o755)
        (folder / name).unlink()
    return names


def _remove_by_force(folder: Path) -> None:
    folder.chmod(0o700)
    pending = [folder]
    while pending:  # Move every folder to the top, so that no path is long.
        for entry in list(os.scandir(pending.pop())):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o700)
                pending.append(Path(entry).rename(folder / uuid.uuid4().hex))
    shutil.rmtree(folder)


def walk(folder: Path, skip: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Every entry down to MAX_DEPTH, by relative name. The job may be changing them meanwhile."""

    def below(name: str, parent: int | None, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
        with ExitStack() as stack, suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            handle = _open_folder(stack, name, parent)
            for child in os.listdir(f"/proc/self/fd/{handle}"):
                if child in skip:
                    continue
                with suppress(FileNotFoundError):
                    found = os.stat(child, dir_fd=handle, follow_symlinks=False)
                    yield prefix + child, found
                    if stat.S_ISDIR(found.st_mode) and prefix.count("/") < MAX_DEPTH:
                        yield from below(child, handle, f"{prefix}{child}/")

    return below(str(folder), None, "")


def _open_folder(stack: ExitStack, name: str, parent: int | None) -> int:
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    stack.callback(os.close, handle)
    if (mode := os.fstat(handle).st_mode) & 0o500 != 0o500:  # or a job could hide files from the disk limit
        os.chmod(f"/proc/self/fd/{handle}", mode | 0o500)
    return handle


def _unchanged(folder: Path, name: str, found: os.stat_result, job: Job) -> bool:
    if (given := job.files.get(name)) is None:
        return False
    content = given.encode() if isinstance(given, str) else given
    return len(content) == found.st_size and read_output(folder, name, found.st_size) == content


def clear_of(files: Iterable[str], names: Iterable[str]) -> list[str]:
    """Return the names that do not collide with these files: as the same path, a folder of one, or below one."""
    own = set(map(PurePosixPath, files))
    taken = own | {parent for path in own for parent in path.parents}
    paths = ((name, PurePosixPath(name)) for name in names)
    return [name for name, path in paths if path not in taken and own.isdisjoint(path.parents)]
