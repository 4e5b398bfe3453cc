"""A target's labels: which rows have none, and which spellings are one class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.problem.data.read.cells import MISSING, all_match, present, texts

MAX_RESPELLED = 50  # classes
MAY_BE_CLASSES = ("NA", "?")
SHORT_WORDS = {"no", "ok", "on", "off", "up"}


def read_labels(
    cells: pa.Array, name: str, missing: list[str] | None, classes: Collection[str]
) -> tuple[pa.Array, list[str]]:
    """Return the labels, with null for none, and a note of respellings. `classes` are surely classes."""
    words = ["", *(set(MISSING).difference(classes) if missing is None else missing)]
    is_absent = pc.is_in(cells, pa.array(words))
    absent = pc.unique(cells.filter(is_absent)).to_pylist()
    for word in MAY_BE_CLASSES:
        if missing is None and word in absent and _may_be_a_class(word, cells):
            raise InputError(
                f"the target {name!r} holds {word!r}, which could be a class or a missing label. Set "
                f"task.missing_labels=[] to keep it as a class, or task.missing_labels={word} to leave its rows out"
            )
    labels = pc.if_else(is_absent, None, cells) if absent else cells
    if pc.count_distinct(labels[:1000]).as_py() > MAX_RESPELLED:
        return labels, []
    encoded = labels.dictionary_encode()
    if len(names := encoded.dictionary.to_pylist()) > MAX_RESPELLED:
        return labels, []
    counts = np.bincount(encoded.indices.drop_null().to_numpy(), minlength=len(names))
    alike = defaultdict(list)
    for index in np.argsort(-counts, kind="stable"):  # each class takes its commonest spelling
        alike[class_key(names[index])].append(names[index])
    groups = [group for group in alike.values() if len(group) > 1]
    if not groups or not all(map(_is_one_word, groups)) or any(len({*g} & {*classes}) > 1 for g in groups):
        return labels, []
    note = "; ".join(f"{', '.join(map(repr, group[1:]))} as {group[0]!r}" for group in groups[:5])
    respelled = texts(alike[class_key(name)][0] for name in names).take(encoded.indices)
    return respelled, [f"In the target {name!r}, spellings of one class are joined: {note}."]


def _may_be_a_class(word: str, cells: pa.Array) -> bool:
    """Whether a word such as NA could be a class: it is common, or stands beside codes such as EU.

    It never is among numbers, or beside yes and no.
    """
    others = pc.unique(present(cells))
    if all_match(others, r"(?i)^([^\pL]*\d[^\pL]*(e[-+]?\d+)?|yes|no|y|n|true|false)$"):
        return False
    has_codes = pc.match_substring_regex(others, r"^[^\p{Ll}]{1,5}$").true_count > len(others) / 2
    return bool(has_codes or pc.equal(cells, word).true_count >= len(cells) / 20)


def class_key(name: str) -> str:
    """Return the key that `Yes` and `yes` share, or 1 and 1.0. 01 and 1, or 1.1 and 1.10, may be different codes."""
    return unicodedata.normalize("NFC", re.sub(r"^(-?[1-9]\d*|0)\.0+$", r"\1", name).lower())


def _is_one_word(spellings: list[str]) -> bool:
    """Whether these differ only as people type a word. In codes such as AA, Aa and aa, case has a meaning."""
    typed = {unicodedata.normalize("NFC", name) for name in spellings}
    word = class_key(spellings[0])
    if len(typed) == 1 or not any(map(str.isalpha, word)):
        return True
    is_typed = typed <= {word, word.upper(), word.title(), word.capitalize()}
    return is_typed and (word in SHORT_WORDS or len(set(filter(str.isalpha, word))) > 2)
