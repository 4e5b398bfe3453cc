"""Copying assets: into the run folder, and from there into best/."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from mars_ray.errors import InputError
from mars_ray.execution.outputs import remove
from mars_ray.problem.repository.checkout import inode


def copy_assets(sources: Mapping[str, Path], assets: Path) -> None:
    """Fill the folder afresh with a copy of each source. The names of one file share one copy."""
    statuses = {}
    for name, source in sources.items():
        with _naming(source):
            statuses[name] = source.stat()
    remove(assets)
    assets.mkdir(parents=True)
    size = sum({inode(status): status.st_size for status in statuses.values()}.values())
    if size > (free := shutil.disk_usage(assets).free):
        raise InputError(
            f"task.repo: the run needs a copy of the repository's {size / 1e6:,.0f} MB of assets, but "
            f"{assets.parent} has {free / 1e6:,.0f} MB free. Move large data out of the repository, leave no "
            "link to it, and name it in execution.read; or put run_dir on a larger disk."
        )
    copies: dict[tuple[int, int], Path] = {}
    for name, status in statuses.items():
        target = assets / name
        with _naming(sources[name]):
            target.parent.mkdir(parents=True, exist_ok=True)
            if not _hard_link(copies.get(inode(status)), target):
                shutil.copyfile(sources[name], target)
                target.chmod(status.st_mode & 0o777)
                copies[inode(status)] = target


def make_room(folder: Path, name: str) -> bool:
    """Make the folders above a name. False if the name is taken, or a file or link stands in the way."""
    for parent in reversed(PurePosixPath(name).parents[:-1]):
        path = folder / parent
        if path.is_symlink() or path.is_file():
            return False
        path.mkdir(exist_ok=True)
    return not os.path.lexists(folder / name)


def make_executable(path: Path) -> None:
    """Set a regular file's x bits. A hard link is first replaced with a copy, to spare its other names."""
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) or status.st_mode & 0o100:
        return
    if status.st_nlink > 1:
        descriptor, copy = tempfile.mkstemp(dir=path.parent)
        os.close(descriptor)
        os.replace(shutil.copyfile(path, copy), path)
    path.chmod(status.st_mode & 0o777 | 0o111)


def _hard_link(copy: Path | None, target: Path) -> bool:
    if copy is None:
        return False
    try:
        target.hardlink_to(copy)
    except OSError:  # the file system has no hard links, or allows no more
        return False
    return True


@contextmanager
def _naming(source: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"task.repo: could not copy {source}: {error.strerror or error}.") from None
