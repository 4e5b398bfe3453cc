"""Putting the user's files into a folder without copying them."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mars_ray.problem.cache import file_key
from mars_ray.problem.data.read.files import DataFiles

Link = Callable[[str, str], None]  # a name among the user's files, and where to put it


def linker(files: DataFiles) -> Link:
    """Make a function that hard-links files. One on another file system is first copied to scratch, once."""

    def link(name: str, target: str) -> None:
        source = files.path(name)
        try:
            os.link(os.path.realpath(source) if os.path.islink(source) else source, target)
        except OSError:
            copy = files.scratch / "copies" / file_key(source)
            with suppress(OSError):
                os.link(copy, target)
                return
            shutil.copyfile(source, target)
            with suppress(OSError):  # without hard links, each view has its own copy
                copy.parent.mkdir(exist_ok=True)
                os.link(target, copy)

    return link


def link_all(links: Iterable[tuple[str, str]], folder: Path, link: Link) -> None:
    made = set()
    for name, path in links:
        target = f"{folder}/{path}"
        if (parent := target.rpartition("/")[0]) not in made:
            os.makedirs(parent, exist_ok=True)
            made.add(parent)
        link(name, target)


@contextmanager
def exporting(destination: Path, files: DataFiles, saved: Path) -> Iterator[tuple[Path, Link]]:
    """Yield a path that then replaces `destination`, and a way to link that outlasts scratch and `saved`."""

    def link(name: str, target: str) -> None:
        source = os.path.realpath(files.path(name))
        try:
            os.link(source, target)
        except OSError:
            may_move = files.data.is_relative_to(saved) or files.is_unpacked(name)
            (shutil.copyfile if may_move else os.symlink)(source, target)

    destination.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=destination.parent, prefix=".export-") as temporary:
        yield Path(temporary, "input"), link
        if destination.exists():
            destination.rename(Path(temporary, "replaced"))
        Path(temporary, "input").rename(destination)
