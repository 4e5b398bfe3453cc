"""The user's files by name. An archive counts as a folder, so `train.zip/1.png` names a file."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.problem.cache import file_key, once
from mars_ray.problem.data.read.archives import MAX_FILES, is_archive, unpack

MADE = "<made>.zip"  # in a run of format 1, the tables that a script wrote, as one more archive
MAX_ARCHIVE_DEPTH = 2
MAX_FOLDER_DEPTH = 32
JUNK = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"}
NOT_DATA = {"journal.jsonl", "pyvenv.cfg"}  # these mark a run folder and a virtual environment


def link_or_copy(source: str, target: str) -> None:
    """Hard-link a file, or copy one that is on another file system."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


def link_missing(source: Path, destination: Path) -> None:
    """Link into `destination` each file of `source` that it lacks."""

    def link(file: str, target: str) -> None:
        if not os.path.lexists(target):
            link_or_copy(file, target)

    shutil.copytree(source, destination, copy_function=link, dirs_exist_ok=True)


class DataFiles:
    def __init__(self, data: Path, scratch: Path, made: bytes | None = None, encoding: str = "utf-8") -> None:
        self.data, self.scratch, self.made, self.encoding = data, scratch, made, encoding
        self._root = str(data if data.is_dir() else data.parent)
        self._folders = {"": self._root}

    @cached_property
    def names(self) -> list[str]:
        top = self._walk(self._root, "", 0) if self.data.is_dir() else self._expand(self.data.name, 0)
        names = []
        for name in top:
            if not name.isprintable() and re.search("[\ud800-\udfff]", name):
                raise InputError(f"the name of {name!r} is not UTF-8: rename it")
            names.append(name)
            if len(names) > MAX_FILES:
                raise InputError(f"task.data holds more than {MAX_FILES:,} files")
        if self.made:
            names += self._expand(MADE, 0)
        return sorted(names)

    def path(self, name: str) -> str:
        # Strings, because pathlib would cost more than linking the file does.
        folder, _, base = name.rpartition("/")
        return f"{self._folder(folder)}/{base}"

    def copy(self, name: str, target: str) -> None:
        shutil.copyfile(self.path(name), target)

    def encoding_of(self, name: str) -> str:
        return "utf-8" if name.startswith(MADE) else self.encoding

    def under(self, name: str) -> list[str]:
        """All the files in a folder."""
        return sorted(self._walk(self._folder(name), f"{name}/", 0))

    def is_unpacked(self, name: str) -> bool:
        return self.path(name) != f"{self._root}/{name}"

    def fingerprint(self, names: Iterable[str]) -> str:
        """Hash every name and size, and up to 8 MB of each of up to 200 files. Times and locations do not count."""
        listed = sorted(set(names))
        found = hashlib.sha256()
        for index, name in enumerate(listed):
            size = os.stat(self.path(name)).st_size
            found.update(f"{name!r}{size}".encode())
            if index % (len(listed) // 200 + 1) == 0:
                with open(self.path(name), "rb") as file:
                    for start in range(0, size, max(2**20, size // 8)):
                        file.seek(start)
                        found.update(file.read(2**20))
        return found.hexdigest()[:20]

    def _folder(self, name: str) -> str:
        if name not in self._folders:
            if name == MADE and (made := self.made):
                key = hashlib.sha256(made).hexdigest()[:20]
                path = str(once(self.scratch / "made" / key, lambda to: to.write_bytes(made)))
            else:
                path = self.path(name)
            if is_archive(name) and os.path.isfile(path):
                archive, folder = Path(path), self.scratch / "unpacked" / file_key(path)
                path = str(once(folder, lambda to: unpack(archive, name, to)))
            self._folders[name] = path
        return self._folders[name]

    def _expand(self, name: str, depth: int) -> Iterator[str]:
        if not is_archive(name):
            yield name
        elif depth >= MAX_ARCHIVE_DEPTH:
            raise InputError(f"{name}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
        else:
            yield from self._walk(self._folder(name), f"{name}/", depth + 1)

    def _walk(self, folder: str, prefix: str, depth: int) -> Iterator[str]:
        if prefix.count("/") > MAX_FOLDER_DEPTH:
            raise InputError(f"{prefix[:80]}...: folders are nested more than {MAX_FOLDER_DEPTH} deep")
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith((".", "~$"))]
        if prefix and any(entry.name in NOT_DATA for entry in entries):
            return
        for entry in entries:
            if entry.name in JUNK:
                continue
            if entry.is_file():
                yield from self._expand(prefix + entry.name, depth)
            elif entry.is_dir() and entry.path != str(self.scratch):
                if entry.is_symlink() and Path(folder).resolve().is_relative_to(Path(entry.path).resolve()):
                    continue  # a link back up the tree
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", depth)
