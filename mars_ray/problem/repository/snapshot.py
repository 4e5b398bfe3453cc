"""A snapshot of the user's repository: the files that a model may edit, and the assets that only come along."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import BaseModel

from mars_ray.errors import InputError
from mars_ray.execution.job import Job, link_text
from mars_ray.problem.repository import checkout
from mars_ray.problem.repository.checkout import File
from mars_ray.problem.repository.copying import copy_assets, make_executable, make_room
from mars_ray.problem.repository.protection import is_within, protected_paths
from mars_ray.problem.repository.scoring_code import scoring_code
from mars_ray.settings import TaskSettings

# In the folder that a snapshot is saved to:
MANIFEST, ASSETS, READING = "repository.json", "assets", "reading.json"
MAX_FILE_TEXT, MAX_TEXT = 50_000, 200_000  # bytes of one file, and of all, that prompts may hold
MAX_COPIED_FILES, MAX_COPIED = 200, 20 * 10**6  # assets beyond these are linked read-only, not copied
MAX_SEARCHED_FILES, MAX_SEARCHED_BYTES = 1000, 10**6  # for keys, nearest the root first
FEW_FILES, MOST_LINKS = 50, 500
DATA_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".lock", ".log", ".ipynb", ".svg"}


class Repository(BaseModel):
    """The user's repository as a run found it. Once it is saved, the checkout is never read again."""

    root: Path  # the checkout
    files: dict[str, str]
    copied: list[str]  # small assets: each job gets its own, and may overwrite them
    linked: dict[str, list[str]]  # a large asset, or a folder of them -> its files
    symlinks: dict[str, str]  # a link -> the folder or editable file that it leads to, named from the root
    executable: list[str]
    protected: list[str]
    protected_names: dict[str, list[str]] = {}  # by editable file
    patch_prefix: str  # the root's path in its git work tree, with a trailing slash, or ""

    @property
    def assets(self) -> list[str]:
        """The names that are not editable text. A folder of large assets stands for all that it holds."""
        return [*self.copied, *self.linked, *self.symlinks]

    @property
    def stored(self) -> list[str]:
        """Every file in the assets folder."""
        return [*self.copied, *(name for names in self.linked.values() for name in names)]

    def save(self, folder: Path) -> None:
        """Copy the assets into folder/assets/, then write the manifest, which marks them as complete."""
        (folder / MANIFEST).unlink(missing_ok=True)
        copy_assets({name: self.root / name for name in self.stored}, folder / ASSETS)
        self.write_manifest(folder)

    def write_manifest(self, folder: Path) -> None:
        """Write folder/repository.json, whole or not at all."""
        draft = folder / f"{MANIFEST}.partial"
        with draft.open("wb") as file:
            file.write(self.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / MANIFEST)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / MANIFEST).read_bytes())

    def add_to(self, job: Job, assets: Path) -> Job:
        """Give a job the small assets as files, the large ones as links into `assets`, and the symlinks."""
        files: dict[str, str | bytes] = {name: (assets / name).read_bytes() for name in self.copied}
        files.update(job.files)
        return replace(
            job,
            files=files,
            links={**{name: assets / name for name in self.linked}, **job.links},
            symlinks={**self.symlinks, **job.symlinks},
            executable=job.executable | (files.keys() & self.executable),
        )

    def export(self, stage: Path, assets: Path, link_root: Path) -> None:
        """Complete a best/ folder so that the user's command runs in it. What `stage` already holds wins.

        `link_root` is the relative path from best/ to the assets.
        """
        for name in self.copied:
            if make_room(stage, name):
                shutil.copyfile(assets / name, stage / name)
        links = {name: str(Path("../" * name.count("/"), link_root, name)) for name in self.linked}
        links |= {name: link_text(name, target) for name, target in self.symlinks.items()}
        for name, text in links.items():
            if make_room(stage, name):
                (stage / name).symlink_to(text)
        for name in self.executable:
            if (stage / name).is_file():
                make_executable(stage / name)


def snapshot(settings: TaskSettings, reserved: tuple[str, ...], redact: Callable[[str], str]) -> Repository:
    """Read the repository's text and list its assets. Nothing is written.

    `reserved` names what the engine itself puts in a solution's folder when it does the scoring.
    """
    root = settings.repo
    assert root is not None
    if not root.is_dir():
        raise InputError(f"task.repo: there is no folder {root}.")
    found, symlinks = checkout.walk(root, follow=bool(settings.evaluate))
    if not settings.evaluate:
        found = {name: file for name, file in found.items() if name.split("/")[0] not in reserved}
        symlinks = {name: to for name, to in symlinks.items() if name.split("/")[0] not in reserved}
    files = _editable(root, found, settings.data)
    real_names = {found[name].real_path: name for name in files}
    for name, file in found.items():
        if file.behind_link and file.real_path in real_names:
            symlinks[name] = real_names[file.real_path]
    # With task.data, any other file may be a copy of the labels, or a model fitted to them.
    found = {name: found[name] for name in (found if settings.evaluate else files) if name not in symlinks}
    found = _without_keys(found, files, redact)
    files = {name: files[name] for name in sorted(files) if name in found}
    symlinks = _reaching(symlinks, found)
    protected = protected_paths(settings, found, symlinks)
    scoring, names = scoring_code(files, [name for name in files if is_within(name, protected)])
    if not all(is_within(name, [*protected, *scoring]) for name in files if name.endswith(".py")):
        protected = sorted({*protected, *scoring})  # otherwise scoring.py is what there is to improve
    if all(is_within(name, protected) for name in files):
        raise InputError(
            f"task.repo: {root} has no text file that may be edited. Files named in task.evaluate or "
            "task.protect may not: keep the code to improve in a file of its own."
        )
    sizes = {name: file.size for name, file in found.items() if name not in files}
    copied, linked = _divide(sizes, _folders([*files, *symlinks]))
    for folder, held in sorted(linked.items(), key=lambda item: len(item[1])):
        if len(held) <= FEW_FILES and len(linked) < MOST_LINKS:  # so that a job can write beside a checkpoint
            del linked[folder]
            linked |= {name: [name] for name in held}
    return Repository(
        root=root,
        files=files,
        copied=copied,
        linked=linked,
        symlinks=symlinks,
        executable=[name for name in [*files, *copied] if found[name].executable],
        protected=protected,
        protected_names=names,
        patch_prefix=checkout.patch_prefix(root),
    )


def _editable(root: Path, found: dict[str, File], data: Path | None) -> dict[str, str]:
    """Read as much text as prompts can hold, Python first. A patch cannot change what is behind a link."""
    ignored, data = checkout.ignored(root), data and data.resolve()
    files: dict[str, str] = {}
    room = MAX_TEXT
    order = sorted(
        found, key=lambda name: (not name.endswith(".py"), name.count("/"), found[name].size, name)
    )
    for name in order:
        path, file = PurePosixPath(name), found[name]
        if file.behind_link or file.size > min(room, MAX_FILE_TEXT):
            continue
        hidden = path.suffix.lower() in DATA_SUFFIXES or not ignored.isdisjoint([path, *path.parents])
        is_data = data and path.suffix != ".py" and Path(file.real_path).is_relative_to(data)
        if not (hidden or is_data) and (text := _text(file)) is not None:
            files[name], room = text, room - file.size - 100
    return files


def _text(file: File) -> str | None:
    """The file's text, or None if it is binary."""
    try:
        text = _read(file).decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _read(file: File) -> bytes:
    try:
        return Path(file.real_path).read_bytes()
    except OSError as error:
        raise InputError(f"task.repo: could not read {file.real_path}: {error.strerror}.") from None


def _without_keys(
    found: dict[str, File], files: dict[str, str], redact: Callable[[str], str]
) -> dict[str, File]:
    """Drop each file that holds one of the engine's keys. Small assets, such as notebooks, are searched too."""
    small = [name for name, file in found.items() if file.size <= MAX_SEARCHED_BYTES]
    small.sort(key=lambda name: (name.count("/"), name))
    with_keys = set()
    for name in {*files, *small[:MAX_SEARCHED_FILES]}:
        text = files[name] if name in files else _read(found[name]).decode(errors="replace")
        if redact(text) != text:
            with_keys.add(found[name].inode)
    return {name: file for name, file in found.items() if file.inode not in with_keys}


def _reaching(symlinks: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    """Keep the links that lead to one of the files, or to a folder that holds a file or a kept link."""
    present = set(names)
    present |= _folders(present)
    while more := {link for link, target in symlinks.items() if target in present} - present:
        present |= more | _folders(more)
    return {link: target for link, target in sorted(symlinks.items()) if link in present}


def _folders(names: Iterable[str]) -> set[str]:
    """Every folder above one of the names. The root is "."."""
    nearest = map(PurePosixPath, set(map(os.path.dirname, names)))
    return {str(above) for folder in nearest for above in (folder, *folder.parents)}


def _divide(sizes: dict[str, int], own_folders: set[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Group assets by their highest folder that a job need not own. Copy the small groups, link the rest."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in sizes:
        above = map(str, reversed(PurePosixPath(name).parents))
        groups[next((folder for folder in above if folder not in own_folders), name)].append(name)
    copied: list[str] = []
    room = MAX_COPIED
    for top, names in sorted(groups.items(), key=lambda group: sum(sizes[name] for name in group[1])):
        size = sum(sizes[name] for name in names)
        if size <= room and len(copied) + len(names) <= MAX_COPIED_FILES:
            copied, room = copied + groups.pop(top), room - size
    return copied, dict(groups)
