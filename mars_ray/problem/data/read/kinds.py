"""Sorting any tree of files into a few kinds, such as train/*/scan_*.png."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from os.path import splitext

MAX_SHAPES = 30  # among siblings. With more, their names are words, and only their suffixes tell kinds apart.


def shape_of(name: str) -> str:
    """Return a file's own name with `*` for each id in it: a run of words that have digits."""
    stem, suffix = splitext(name.rpartition("/")[2])
    return _starred(stem) + suffix.lower()


def _starred(stem: str) -> str:
    if re.fullmatch("[a-f]", stem):  # one digit of a hash
        return "*"
    words = ("*" if word.isalnum() and not word.isalpha() else word for word in re.split(r"([\W_]+)", stem))
    return re.sub(r"\*[\W_]*\*", "*", "".join(words))


def kinds_of(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the files of each kind, the shallowest kinds first."""
    found = dict(_kinds([(name, name) for name in sorted(names)], ""))
    return dict(sorted(found.items(), key=lambda pair: pair[0].count("/")))


def _kinds(entries: list[tuple[str, str]], prefix: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each kind with its files. An entry is a file's path below `prefix`, and its whole path."""
    files, folders = defaultdict(list), defaultdict(list)
    for rest, name in entries:
        top, is_deeper, below = rest.partition("/")
        if is_deeper:
            folders[top].append((below, name))
        else:
            files[top].append(name)
    for kind, tops in _alike(files, True).items():
        yield prefix + kind, [name for top in tops for name in files[top]]
    for kind, tops in _alike(folders, False).items():
        yield from _kinds([entry for top in tops for entry in folders[top]], f"{prefix}{kind}/")


def _alike(names: Collection[str], are_files: bool) -> dict[str, list[str]]:
    """Group sibling names by a shape that many share. With too many shapes, group the rest by suffix."""
    shapes = defaultdict(list)
    for name in names:
        shapes[shape_of(name) if are_files else _starred(name)].append(name)
    groups, are_words = defaultdict(list), len(shapes) > MAX_SHAPES
    usual = len(names) / 10 if are_words else 3 if are_files else 1
    for shape, own in shapes.items():
        is_common = len(own) > usual
        for name in own:
            if is_common:
                groups[shape].append(name)
            elif are_words:
                groups["*" + (splitext(name)[1].lower() if are_files else "")].append(name)
            else:
                groups[name].append(name)
    return groups
