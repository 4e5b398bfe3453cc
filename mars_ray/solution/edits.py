"""Applying edits: all of them, or none."""

import difflib
import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from mars_ray.solution.blocks import Delete, Edit, EditError, Replace, Write
from mars_ray.solution.files import Files

MAX_CHARACTERS = 1_000_000
# Not inside a word or a number: `n = 1` must not rewrite `min = 1`, `n = 100` or `n = 1.5`.
EDGE = r"(?!(?<=\w)\w|(?<=\d)\.\d|(?<=\d\.)\d)"


class NoChange(EditError):
    """There are no edits, or they leave the files as they were."""


def apply(files: Files, edits: Sequence[Edit], locked: Collection[str] = ()) -> dict[str, str]:
    """Return the edited files. `locked` names files and folders that no edit may touch."""
    if not edits:
        raise NoChange("The reply has no FILE, EDIT or DELETE block.")
    result = dict(files)
    for edit in edits:
        _check_path(edit.path, result, locked)
        if not isinstance(edit, Write) and edit.path not in result:
            raise EditError(f"There is no file {edit.path}. The files are: {', '.join(result) or 'none'}.")
        match edit:
            case Write(path, text):
                result[path] = _with_line_ends_of(result.get(path, ""), text)
            case Replace(path, find, text):
                edited = _replace(path, result[path].replace("\r\n", "\n"), find, text)
                result[path] = _with_line_ends_of(result[path], edited)
            case Delete(path):
                del result[path]
    if result == files:
        raise NoChange("The edits change nothing.")
    if sum(map(len, result.values())) > MAX_CHARACTERS:
        raise EditError(f"A solution may hold at most {MAX_CHARACTERS:,} characters.")
    return result


def _check_path(path: str, files: Files, locked: Collection[str]) -> None:
    parts = path.split("/")
    odd = not path.isprintable() or "\\" in path or len(parts) > 20
    if odd or any(part.lower() in ("", ".", "..", ".git") or len(part.encode()) > 200 for part in parts):
        raise EditError(f"{path[:200]!r} is not a plain relative path inside the repository.")
    place = PurePosixPath(path)
    for other in locked:
        if place.is_relative_to(other) or other.startswith(path + "/"):
            raise EditError(f"{other} may not be changed.")
    for other in files:
        if other.startswith(path + "/") or path.startswith(other + "/"):
            raise EditError(f"{path} and {other} cannot both exist: one needs the other as a folder.")


def _with_line_ends_of(old: str, new: str) -> str:
    if new == old.replace("\r\n", "\n"):
        return old  # evening out mixed line ends is no change worth running
    return new.replace("\n", "\r\n") if "\r\n" in old else new


def _replace(path: str, source: str, find: str, text: str) -> str:
    """Try whole lines, then whole lines at another indentation, then part of a line."""
    if not find.strip():
        raise EditError(f"The EDIT block for {path} has nothing to find. Use FILE to write a whole file.")
    lines, wanted, new = source.split("\n"), _lines(find), _lines(text)
    for form in (str.rstrip, str.strip):
        have, want = [form(line) for line in lines], [form(line) for line in wanted]
        starts = [i for i, line in enumerate(have) if line == want[0] and have[i : i + len(want)] == want]
        _refuse_several(path, len(starts))
        if starts:
            start, end = starts[0], starts[0] + len(want)
            return "\n".join(lines[:start] + _reindent(path, new, wanted, lines[start:end]) + lines[end:])
    part = find.strip()
    starts = [match.start() for match in re.finditer(f"(?={EDGE}{re.escape(part)}{EDGE})", source)]
    _refuse_several(path, len(starts))
    if starts:
        start = starts[0]
        starts_line = not source[source.rfind("\n", 0, start) + 1 : start].strip()
        if starts_line and "\n" not in part and "\n" in text.strip():
            line = lines[source.count("\n", 0, start)]
            text = "\n".join(_reindent(path, new, list(filter(str.strip, wanted)), [line]))
        return source[:start] + text.strip() + source[start + len(part) :]
    raise EditError(f"The lines to find are not in {path}. The nearest are:\n{_nearest(lines, wanted)}")


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _refuse_several(path: str, count: int) -> None:
    if count > 1:
        raise EditError(f"The lines to find occur {count} times in {path}. Include more, to match once.")


def _reindent(path: str, new: list[str], wanted: list[str], found: list[str]) -> list[str]:
    """Shift the new lines as far as the found lines are shifted from the wanted ones."""
    pairs = [(_indent(a), _indent(b)) for a, b in zip(wanted, found, strict=True) if a.strip()]
    if all(a == b for a, b in pairs):
        return new
    given, real = min(pairs, key=lambda pair: len(pair[0]))
    same_shift = all(real + a.removeprefix(given) == b for a, b in pairs)
    if not same_shift or not all(line.startswith(given) for line in new if line.strip()):
        raise EditError(f"Copy the indentation of {path} exactly:\n" + "\n".join(found))
    return [real + line.removeprefix(given) if line.strip() else line for line in new]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _nearest(lines: list[str], wanted: list[str]) -> str:
    # Anchoring on the longest line keeps this linear in the size of the file.
    offset = max(range(len(wanted)), key=lambda i: len(wanted[i].strip()))
    stripped = [line.strip()[:200] for line in lines]
    anchor = difflib.get_close_matches(wanted[offset].strip()[:200], stripped, n=1, cutoff=0)[0]
    start = max(0, stripped.index(anchor) - offset - 1)
    return "\n".join(lines[start : start + len(wanted) + 2])
