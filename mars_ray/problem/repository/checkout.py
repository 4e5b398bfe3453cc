"""Listing the user's checkout: its files, where its links lead, and what git says about it."""

import fnmatch
import os
import re
import stat
import subprocess
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mars_ray.errors import InputError
from mars_ray.execution.access import hub_tokens

MAX_FILES = 200_000
MAX_HOPS = 40  # links in one chain, as Linux allows


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


LEFT_OUT = _any_of(".git", "__pycache__", "node_modules", ".*_cache", ".tox", ".venv", "venv")
SECRET = _any_of(
    ".env", ".env.*", ".envrc", ".netrc", ".ssh", ".aws", "id_rsa*", "id_ed25519*", "*.pem", "kaggle.json"
)


@dataclass(frozen=True)
class File:
    real_path: str
    inode: tuple[int, int]  # with its device: the same under each of the file's names
    size: int
    executable: bool
    behind_link: bool


def walk(root: Path, follow: bool) -> tuple[dict[str, File], dict[str, str]]:
    """List the files by name, and the links to folders as name -> the name that the folder is listed under.

    Links come last, so a folder is listed once, under its own name if it has one. With `follow`, a folder
    that has none is listed under the first link to it, unless it holds the user's home folder.
    """
    top, home = os.path.realpath(root), Path.home().resolve()
    files: dict[str, File] = {}
    symlinks: dict[str, str] = {}
    listed: dict[str, str] = {}  # a folder's real path -> its name
    secrets = {os.path.realpath(path) for path in hub_tokens()}
    pending = deque([(".", top, False, False)])
    while pending:
        name, path, is_link, behind_link = pending.popleft()
        if path in listed:
            symlinks[name] = listed[path]
            continue
        try:
            status = os.stat(path)
            entries = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else []
        except OSError:  # a link to nothing, a loop of links, or a folder that the user cannot read
            continue
        if stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
            files[name] = File(path, inode(status), status.st_size, bool(status.st_mode & 0o100), behind_link)
            if len(files) > MAX_FILES:
                raise InputError(f"task.repo: {root} holds more than {MAX_FILES:,} files.")
        if not entries or (is_link and (not follow or home.is_relative_to(path))):
            continue
        if not is_link and path != top and _is_run_or_environment(entries):
            continue
        listed[path] = name
        for entry in entries:
            child, inside = entry if name == "." else f"{name}/{entry}", os.path.join(path, entry)
            if SECRET.match(entry):
                secrets.add(os.path.realpath(inside))
            elif LEFT_OUT.match(entry) or not entry.isprintable():
                continue
            elif not os.path.islink(inside):
                pending.appendleft((child, inside, False, behind_link))
            elif not _leads_to_secret(inside, top):
                pending.append((child, os.path.realpath(inside), True, True))
    return _without(secrets, files), symlinks


def inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def ignored(root: Path) -> set[PurePosixPath]:
    """The files and folders that git ignores. They may be data that the command needs, but are not code."""
    listed = _git(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return {PurePosixPath(name) for name in listed.split("\0") if name} - {PurePosixPath(".")}


def patch_prefix(root: Path) -> str:
    """The folder's path in its git work tree, such as "models/". `git apply` skips a path that lacks it."""
    return _git(root, "rev-parse", "--show-prefix").removesuffix("\n")


def _git(root: Path, *arguments: str) -> str:
    """What git prints in the folder, or nothing where that is not in a git repository."""
    done = subprocess.run(["git", "-C", root, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    return "" if done.returncode else os.fsdecode(done.stdout)


def _is_run_or_environment(entries: list[str]) -> bool:
    is_run = "journal.jsonl" in entries and "solutions.git" in entries
    return is_run or "pyvenv.cfg" in entries or "conda-meta" in entries


def _leads_to_secret(link: str, top: str) -> bool:
    """Whether a secret's name is on the way, at any step of a chain of links."""
    steps = [os.path.realpath(link), link]
    while os.path.islink(steps[-1]) and len(steps) <= MAX_HOPS:
        steps.append(os.path.join(os.path.dirname(steps[-1]), os.readlink(steps[-1])))
    return any(SECRET.match(part) for step in steps for part in os.path.relpath(step, top).split("/"))


def _without(secrets: set[str], files: dict[str, File]) -> dict[str, File]:
    """Drop the files that are one of these secrets under another name, or lie inside one."""
    folders = tuple(f"{path}/" for path in secrets if os.path.isdir(path))
    inodes = set()
    for path in secrets:
        with suppress(OSError):
            inodes.add(inode(os.stat(path)))
    return {
        name: file
        for name, file in sorted(files.items())
        if file.inode not in inodes and not file.real_path.startswith(folders)
    }
