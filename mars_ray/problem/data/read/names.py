"""What the names of files and columns say, and how a message lists them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from mars_ray.errors import InputError, UnknownLayout

MAX_COLUMNS = 20_000
Part = Literal["train", "validation", "test"]
PART_WORDS: dict[str, Part] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "holdout"), "validation"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
SUFFIX = re.compile(r"\.((csv|tsv)(\.gz|\.bz2)?|parquet|pq|jsonl|ndjson|json|xlsx)$", re.IGNORECASE)
DOCUMENT = re.compile(r"(^|/)(description|readme|licen[sc]e)(\.(md|txt|rst))?$", re.IGNORECASE)


def column_names(header: Sequence[str], table: str) -> list[str]:
    """Return a header's names, with those that pandas gives to blank ones."""
    if len(header) > MAX_COLUMNS:
        raise UnknownLayout(f"{table} has more than {MAX_COLUMNS:,} columns")
    names = [" ".join(cell.split()) or f"Unnamed: {index}" for index, cell in enumerate(header)]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            hint = " (is its header missing?)" if re.fullmatch(r"[-\d.]+", name) else ""
            raise InputError(f"{table} has two columns named {name!r}{hint}")
    return names


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@lru_cache(maxsize=4096)
def part_of(name: str) -> Part | None:
    """The part of the data that a path names. Its innermost unambiguous component decides."""
    for component in reversed(name.split("/")):
        if len(parts := {PART_WORDS[word] for word in words(component) if word in PART_WORDS}) == 1:
            return parts.pop()
    return None


def is_table(name: str) -> bool:
    return SUFFIX.search(name) is not None


def is_document(name: str) -> bool:
    return DOCUMENT.search(name) is not None


def stem(name: str) -> str:
    return SUFFIX.sub("", name.rpartition("/")[2])


def listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(repr(name[:60]) for name in names[:limit]) + more


def name_key(name: str) -> str:
    """Normalise a column name, so that case, spaces and underscores do not count."""
    return re.sub(r"[\s_]+", "", name.casefold())


def find_name(name: str, names: Sequence[str]) -> str | None:
    if name in names:
        return name
    return next((other for other in names if name_key(other) == name_key(name)), None)
