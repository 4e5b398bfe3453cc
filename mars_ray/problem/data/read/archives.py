"""Unpacking zip, tar and 7z archives: plain files only, inside the destination, within limits."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from mars_ray.errors import InputError

SUFFIXES = (".zip", ".7z", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_FILES = 5_000_000
# Deflate cannot pass about 1,030 to 1, and real data stays far below it.
MAX_RATIO = 500
ALWAYS_ALLOWED_BYTES = 10**9
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unpacked(name: str) -> str:
    """Return the path that a file has once archives are unpacked by hand: test/1.png for test.zip/test/1.png."""
    endings = "|".join(map(re.escape, SUFFIXES))
    return re.sub(rf"(?i)(?<![^/])([^/]*?)(?:{endings})(?:/\1(?![^/]))?(?![^/])", r"\1", name)


def unpack(archive: Path, name: str, destination: Path) -> None:
    destination.mkdir()
    room = min(
        max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * archive.stat().st_size), shutil.disk_usage(destination).free
    )
    folders: set[Path] = set()
    try:
        if name.lower().endswith(".7z"):
            return _unpack_7z(archive, name, destination, room)
        for count, (member, size, source) in enumerate(_members(archive, name, room)):
            room -= size
            if room < 0 or count >= MAX_FILES:
                raise _too_large(name)
            target = destination / _inside(member, name)
            if target.parent not in folders:
                target.parent.mkdir(parents=True, exist_ok=True)
                folders.add(target.parent)
            with source, open(target, "wb") as file:
                shutil.copyfileobj(source, file)
    except DAMAGE as error:
        raise InputError(f"{name} is corrupt or cannot be unpacked: {error}") from None


def _members(archive: Path, name: str, room: int) -> Iterator[tuple[str, int, IO[bytes]]]:
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            if sum(entry.file_size for entry in zipped.infolist()) > room:
                raise _too_large(name)
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, zipped.open(entry)
        return
    with tarfile.open(archive, "r:*") as tar:
        for member in tar:
            if member.isfile() and (source := tar.extractfile(member)):
                yield member.name, member.size, source
            elif not member.isdir():
                raise _not_plain(name, member.name)


def _unpack_7z(archive: Path, name: str, destination: Path, room: int) -> None:
    """Check the listing, and then unpack all at once: a solid archive cannot be read member by member."""
    import py7zr  # late: it takes 0.1 s

    try:
        with py7zr.SevenZipFile(archive) as packed:
            members = packed.list()
            for member in members:
                _inside(member.filename, name)
                if not (member.is_file or member.is_directory):
                    raise _not_plain(name, member.filename)
            if len(members) > MAX_FILES or sum(member.uncompressed for member in members) > room:
                raise _too_large(name)
            packed.extractall(destination)
    except (py7zr.exceptions.ArchiveError, py7zr.PasswordRequired) as error:
        raise OSError(error) from None


def _inside(member: str, name: str) -> PurePosixPath:
    path = PurePosixPath(member.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"{name} holds a path outside itself: {member!r}")
    return path


def _not_plain(name: str, member: str) -> InputError:
    return InputError(f"{name} holds a link or device, {member!r}: unpack it yourself")


def _too_large(name: str) -> InputError:
    return InputError(
        f"{name} unpacks to more than {MAX_RATIO} times its size, {MAX_FILES:,} files or the free space "
        "in execution.scratch: unpack it yourself"
    )
