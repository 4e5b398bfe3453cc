"""The user's own repository: the files that a model may edit, and the assets that only come along."""

import os
import shlex
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

import git
from pydantic import BaseModel

from mars_ray.errors import InputError
from mars_ray.execution.job import Job
from mars_ray.problem.cache import once
from mars_ray.problem.facts import TaskFacts
from mars_ray.settings import TaskSettings

MAX_FILES = 200_000
MAX_FILE_TEXT, MAX_TEXT = 50_000, 200_000  # bytes of one file, and of all, that prompts may hold
MAX_COPIED_FILES, MAX_COPIED = 200, 20 * 10**6  # assets beyond these are linked read-only, not copied
MAX_SEARCHED_FILES, MAX_SEARCHED_BYTES = 1000, 10**6  # for keys, nearest the root first
DATA_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".lock", ".log", ".ipynb", ".svg"}
LEFT_OUT = (".git", "__pycache__", "node_modules", ".*_cache", ".tox")
SECRETS = (
    ".env",
    ".env.*",
    ".envrc",
    ".netrc",
    ".ssh",
    ".aws",
    "id_rsa*",
    "id_ed25519*",
    "*.pem",
    "kaggle.json",
)


class Repository(BaseModel):
    """A snapshot. The checkout itself is only ever read."""

    root: Path
    files: dict[str, str]
    copied: list[str]  # small assets: each execution gets its own, and may overwrite them
    linked: dict[str, list[str]]  # a large asset, or a folder of them -> its files
    executable: list[str]
    protected: list[str]

    @property
    def assets(self) -> list[str]:
        return [*self.copied, *self.linked]

    def facts(self, settings: TaskSettings) -> TaskFacts:
        assert settings.higher_is_better is not None
        return TaskFacts(
            goal=settings.goal or f"Improve the score that `{settings.evaluate}` prints for this repository.",
            metric=settings.metric or "score",
            higher_is_better=settings.higher_is_better,
            measured=f"It is the last line that `{settings.evaluate}` prints.",
            contents="\n".join(self.assets[:100]),
            command=settings.evaluate,
            protected=self.protected + self.assets,
        )

    def build(self, scratch: Path) -> "Assets":
        """Take this machine's copy of the assets, once."""

        def make(folder: Path) -> None:
            folder.mkdir()
            for name in [*self.copied, *(name for names in self.linked.values() for name in names)]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link((self.root / name).resolve(), folder / name)
                except OSError:
                    shutil.copy(self.root / name, folder / name)

        return self.assets_in(once(scratch / "repository", make))

    def assets_in(self, folder: Path) -> "Assets":
        copies = {name: (folder / name).read_bytes() for name in self.copied}
        return Assets(copies, {name: folder / name for name in self.linked}, frozenset(self.executable))


@dataclass(frozen=True)
class Assets:
    copies: dict[str, bytes]
    links: dict[str, Path]
    executable: frozenset[str]

    def add_to(self, job: Job) -> Job:
        files: dict[str, str | bytes] = {**self.copies, **job.files}
        return replace(job, files=files, links=self.links, executable=self.executable.intersection(files))


def snapshot(settings: TaskSettings, reserved: tuple[str, ...], redact: Callable[[str], str]) -> Repository:
    """`reserved` names what the engine itself puts in a solution's folder when it does the scoring."""
    root = settings.repo
    assert root is not None
    if not root.is_dir():
        raise InputError(f"task.repo: there is no folder {root}.")
    sizes = dict(_walk(root))
    ignored = _ignored(root)
    if not settings.evaluate:
        sizes = {name: size for name, size in sizes.items() if name.split("/")[0] not in reserved}
    files: dict[str, str] = {}
    room = MAX_TEXT
    for name in sorted(
        sizes, key=lambda name: (not name.endswith(".py"), name.count("/"), sizes[name], name)
    ):
        path = PurePosixPath(name)
        hidden = path.suffix.lower() in DATA_SUFFIXES or not ignored.isdisjoint([path, *path.parents])
        is_data = settings.data and not name.endswith(".py") and _inside(root / name, settings.data)
        small = sizes[name] <= min(room, MAX_FILE_TEXT)
        if small and not (hidden or is_data) and (text := _text(root / name)) is not None:
            files[name], room = text, room - sizes[name] - 100
    if not settings.evaluate:
        # Any other file may be a copy of the labelled data, or a model fitted to it, and give validation away.
        sizes = {name: sizes[name] for name in files}
    for name in {*files, *_searched(sizes)}:
        text = (root / name).read_bytes().decode(errors="replace")
        if redact(text) != text:  # it holds one of the engine's keys
            del sizes[name]
            files.pop(name, None)
    protected = _protected(settings, list(sizes))
    if all(any(PurePosixPath(name).is_relative_to(path) for path in protected) for name in files):
        raise InputError(
            f"task.repo: {root} has no text file that may be edited. Files named in task.evaluate or "
            "task.protect may not: keep the code to improve in a file of its own."
        )
    copied, linked = _divide({name: size for name, size in sizes.items() if name not in files}, files)
    return Repository(
        root=root,
        files=dict(sorted(files.items())),
        copied=copied,
        linked=linked,
        executable=[name for name in [*files, *copied] if (root / name).stat().st_mode & 0o100],
        protected=protected,
    )


def _searched(sizes: dict[str, int]) -> list[str]:
    """Where a key may be besides the code, such as a notebook or settings that git ignores."""
    small = [name for name, size in sizes.items() if size <= MAX_SEARCHED_BYTES]
    return sorted(small, key=lambda name: (name.count("/"), name))[:MAX_SEARCHED_FILES]


def _walk(root: Path) -> Iterator[tuple[str, int]]:
    seen, count = set(), 0
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        is_run = "journal.jsonl" in names and "solutions.git" in folders
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        if real in seen or is_run or (is_environment and folder != str(root)):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_wanted, folders))
        for path in (Path(folder, name) for name in filter(_wanted, names)):
            if path.is_file():
                if (count := count + 1) > MAX_FILES:
                    raise InputError(f"task.repo: {root} holds more than {MAX_FILES:,} files.")
                yield path.relative_to(root).as_posix(), path.stat().st_size


def _wanted(name: str) -> bool:
    return name.isprintable() and not any(fnmatch(name, pattern) for pattern in LEFT_OUT + SECRETS)


def _ignored(root: Path) -> set[PurePosixPath]:
    """What git ignores is often data that the command needs, but it is not the user's code."""
    try:
        listed = git.Git(root).ls_files("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    except git.GitCommandError:
        return set()  # not a git repository
    return {PurePosixPath(name) for name in listed.split("\0") if name} - {PurePosixPath(".")}


def _inside(path: Path, other: Path) -> bool:
    return path.resolve().is_relative_to(other.resolve())


def _text(path: Path) -> str | None:
    """None for a binary file, and for one behind a link, which a patch could not change."""
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text or path.is_symlink() else text


def _protected(settings: TaskSettings, names: list[str]) -> list[str]:
    try:
        lexer = shlex.shlex(settings.evaluate or "", posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = [os.path.normpath(word.rpartition("=")[2]) for word in lexer]
    except ValueError as error:
        raise InputError(f"task.evaluate: {error}.") from None
    modules = [word.replace(".", "/") + end for word in words for end in (".py", "/__main__.py")]
    named = {word.split("::")[0] for word in words} | set(modules)
    protected = {name for name in names if any(name == word or name.endswith(f"/{word}") for word in named)}
    for pattern in map(os.path.normpath, settings.protect):
        matches = [name for name in names if fnmatch(name, pattern) or name.startswith(f"{pattern}/")]
        if not matches:
            raise InputError(f"task.protect: nothing in {settings.repo} matches {pattern}.")
        protected.update([pattern] if matches[0].startswith(f"{pattern}/") else matches)
    return sorted(protected)


def _divide(assets: dict[str, int], files: dict[str, str]) -> tuple[list[str], dict[str, list[str]]]:
    """Group assets by their highest folder that holds no editable file. Copy the small groups, link the rest."""
    editable = {parent for name in files for parent in PurePosixPath(name).parents}
    groups: dict[str, list[str]] = defaultdict(list)
    for name in assets:
        path = PurePosixPath(name)
        groups[
            str(next((parent for parent in reversed(path.parents) if parent not in editable), path))
        ].append(name)
    copied: list[str] = []
    room = MAX_COPIED
    for top, names in sorted(groups.items(), key=lambda group: sum(assets[name] for name in group[1])):
        size = sum(assets[name] for name in names)
        if size <= room and len(copied) + len(names) <= MAX_COPIED_FILES:
            copied, room = copied + groups.pop(top), room - size
    return copied, dict(groups)
