"""Finding the file or folder that belongs to each row."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from mars_ray.errors import UnknownLayout
from mars_ray.problem.data.read.archives import is_archive
from mars_ray.problem.data.read.files import MADE, DataFiles
from mars_ray.problem.data.read.names import Part, is_document, listed, part_of

IMAGES = {"jpg", "jpeg", "bmp", "gif", "webp", "tif", "tiff"}


class FileIndex:
    """Rows name a file by its path, its name or its name less the suffix, or a folder by its name."""

    def __init__(self, files: DataFiles, skipped: Sequence[str]) -> None:
        self.names = [name for name in files.names if name not in skipped and not is_document(name)]

    @cached_property
    def known(self) -> set[str]:
        return set(self.names)

    @cached_property
    def folders(self) -> set[str]:
        nearest = {name.rpartition("/")[0] for name in self.names} - {""}
        return {folder.rsplit("/", up)[0] for folder in nearest for up in range(folder.count("/") + 1)}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.names:
            base = name.rpartition("/")[2]
            found[base].append(name)
            if bare := base.rpartition(".")[0]:
                found[bare].append(name)
        for folder in sorted(self.folders):
            found[folder.rpartition("/")[2] + "/"].append(folder)
        return dict(found)

    def matches(self, cell: str, part: Part) -> list[str]:
        if cell in self.known:
            return [cell]
        path = cell.replace("\\", "/").removeprefix("./").rstrip("/")
        folder, _, base = path.rpartition("/")
        found = self._by_name.get(base) or self._by_name.get(base + "/", [])
        if folder:
            within = [name for name in found if _is_in(name, folder)]
            # An absolute path from another machine still ends in the right place.
            within = [name for name in within if name == path] or within
            return within or [name for name in found if f"/{path}".endswith(f"/{name}")]
        parts = [part_of(name.rpartition("/")[0]) for name in found]
        own = [name for name, where in zip(found, parts, strict=True) if where == part]
        other = "train" if part == "test" else "test"
        return own or [name for name, where in zip(found, parts, strict=True) if where != other]

    def names_files(self, cells: Sequence[str], part: Part) -> bool:
        """Whether a column's first cells name files. Class names that are also folder names do not."""
        cells = [cell.strip() for cell in cells if cell.strip()]
        found = [self.matches(cell, part) for cell in cells]
        if sum(map(bool, found)) <= len(cells) / 2:
            return False
        is_folder = next(filter(None, found))[0] in self.folders
        return not is_folder or len(set(cells)) > len(cells) / 2

    def resolve(self, cell: str, part: Part) -> str:
        """The one file or folder, or "" where there is none."""
        found = self.matches(cell, part) if cell else []
        if len(found) > 1:
            # A folder beside the archive that it was unpacked from.
            found = [name for name in found if not any(map(is_archive, name.split("/")))] or found
        if len(found) > 1:
            raise UnknownLayout(f"{cell!r} could name any of {listed(found, 4)}")
        return found[0] if found else ""

    @cached_property
    def _kinds(self) -> dict[tuple[Part | None, str], list[str]]:
        kinds = defaultdict(list)
        for name in self.names:
            folder, _, base = name.rpartition("/")
            if folder:
                suffix = base.rpartition(".")[2].lower() if "." in base else ""
                kinds[part_of(folder), "png" if suffix in IMAGES else suffix].append(name)
        return dict(kinds)

    def of_part(self, *parts: Part | None) -> list[str]:
        """The files of the commonest kind among those in some parts' folders."""
        found: dict[str, list[str]] = defaultdict(list)
        for (part, kind), names in self._kinds.items():
            if part in parts:
                found[kind] += names
        return max(found.values(), key=len, default=[])


def _is_in(name: str, folder: str) -> bool:
    actual = "/" + name.rpartition("/")[0]
    if actual.endswith(f"/{folder}"):
        return True
    # train/1.png may be train.zip/1.png.
    plain = "/".join(
        part.partition(".")[0] if is_archive(part) and part != MADE else part for part in actual.split("/")
    )
    return plain.endswith(f"/{folder}")
