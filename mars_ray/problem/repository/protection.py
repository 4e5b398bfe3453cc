"""Which files a solution may not change: those that task.evaluate or task.protect names, by any link."""

import os
import shlex
from collections.abc import Collection, Mapping
from fnmatch import fnmatch
from pathlib import PurePosixPath

from mars_ray.errors import InputError
from mars_ray.settings import TaskSettings


def protected_paths(settings: TaskSettings, names: Collection[str], symlinks: Mapping[str, str]) -> list[str]:
    """The protected files and folders, each under its real name."""
    words = _words(settings.evaluate or "")
    # The command may change folder first, so a word can start anywhere.
    starts = {parent for link in symlinks for parent in PurePosixPath(link).parents}
    reached = {_resolve(os.path.normpath(start / word), symlinks) for start in starts for word in words}
    endings = tuple(f"/{word}" for word in words)
    protected = {name for name in names if name in reached or f"/{name}".endswith(endings)}
    for given in map(os.path.normpath, settings.protect):
        pattern = _resolve(given, symlinks)
        if any(name.startswith(f"{pattern}/") for name in (*names, *symlinks)):
            protected.add(pattern)
        elif matches := [name for name in (*names, *symlinks) if fnmatch(name, pattern)]:
            protected.update(matches)
        else:
            raise InputError(f"task.protect: nothing in {settings.repo} matches {given}.")
    # A link back to a folder above it is not followed: that would protect the code to improve too.
    onward = {link: to for link, to in symlinks.items() if not PurePosixPath(link).is_relative_to(to)}
    while more := {to for link, to in onward.items() if is_within(link, protected)} - protected:
        protected |= more
    return sorted(protected - symlinks.keys())


def is_within(name: str, paths: Collection[str]) -> bool:
    """Whether the name is one of the paths, or lies inside one."""
    return name in paths or any(str(parent) in paths for parent in PurePosixPath(name).parents)


def _words(command: str) -> set[str]:
    """The paths that a command may name: as an argument, an option's value, a module or a test."""
    try:
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = [os.path.normpath(word.rpartition("=")[2]) for word in lexer]
    except ValueError as error:
        raise InputError(f"task.evaluate: {error}.") from None
    paths = {word.split("::")[0] for word in words}
    paths |= {word.replace(".", "/") + end for word in words for end in (".py", "/__main__.py")}
    if "make" in words:
        paths |= {"Makefile", "makefile"}
    return paths


def _resolve(name: str, symlinks: Mapping[str, str]) -> str:
    """Replace each link in a path with its target."""
    path = PurePosixPath()
    for part in PurePosixPath(name).parts:
        path = PurePosixPath(symlinks.get(str(path / part), path / part))
    return str(path)
